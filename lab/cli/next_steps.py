"""The command to try after a result."""

import shlex
from pathlib import Path

from packaging.requirements import Requirement

from lab.cli.terminal import short_path
from lab.environments.pins import name_of
from lab.model.options import RunOptions
from lab.model.packages import group_of, members_named_in
from lab.model.repro import Repro
from lab.model.vocabulary import DECISIVE
from lab.results.record import Result
from lab.results.searches import Bisection
from lab.support.secrets import Secrets

SHARE = "lab pack  # for an issue"


def as_typed(repro: Repro, name: str | None, options: RunOptions) -> str:
    """The words that name this repro to `lab run`."""
    words = ["--command", repro.command] if repro.command else [name or repro.name]
    words += ["--python", options.python] if options.python else []
    words += ["--patch", options.patch.path] if options.patch else []
    return shlex.join([*words, *(word for url in options.indexes for word in ("--index", Secrets().hide(url)))])


def repro_option(typed: str) -> str:
    return typed if typed.startswith("--command") else f"--repro {typed}"


def after_run(result: Result, repro: Repro, typed: str) -> str:
    command = f"lab run {typed}"
    changed = [f"--with {shlex.quote(text)}" for text in result.request.with_packages]
    changed += [f"--without {shlex.quote(text)}" for text in result.request.without]
    suspect = next(iter(repro.lab.suspects or [name_of(Requirement(d)) for d in repro.header.dependencies]), None)
    site = result.failure.site if result.failure else None
    suspect = suspect or next((name for name in result.packages if name.replace("-", "_") == site), None)
    if result.verdict == "reproduced" and suspect:
        if version := result.packages.get(members_named_in(suspect)[0]):
            return f"lab bisect {suspect} {version} latest {repro_option(typed)}  # is it fixed, and where?"
        return f"{command} --with {suspect}==latest  # is it fixed?"
    if result.verdict == "clean" and result.evidence == "cpu-check":
        return " ".join([command, *changed, "--device cuda  # on a machine with a GPU"])
    if result.verdict == "clean":
        return f"{command} --with {suspect or 'PACKAGE'}==VERSION  # try another release"
    if changed and result.verdict != "reproduced":
        return f"{command}  # with the repro's own versions"
    if result.failure and result.failure.exception == "ModuleNotFoundError":
        other = (
            "--backend venv  # with the header's"
            if result.backend == "current"
            else "--backend current  # with your own"
        )
        return f"{command} {other} packages"
    logs = ["*/sanitizer.*.log", "run/stacks.log", "run/stderr.log", "install.log", "result.json"]
    log = next(path for pattern in logs for path in Path(result.path).glob(pattern) if path.stat().st_size)
    return f"less {shlex.quote(short_path(str(log)))}"


def after_bisection(search: Bisection, repro: Repro, typed: str) -> list[str]:
    script, first, last = repro_option(typed), search.versions[0], search.versions[-1]
    this_search = f"lab bisect {search.package} {first} {last} {script}"
    if search.of_commits or (search.outcome == "unknown" and search.confidence is not None):
        return [SHARE] * search.has_answer
    if search.outcome == "unknown":
        silent = next(probe for probe in reversed(search.probes) if probe.verdict not in DECISIVE)
        steps = [f"lab run {typed} --with {search.package}=={silent.version}  # why no verdict?"]
        return steps + [f"{this_search} --all  # try the rest"] * (not search.scanned)
    if search.changes:
        change = search.changes[-1]
        tags = (change.link or f"v{change.before}...v{change.after}").rpartition("/compare/")[2].split("...")
        source = shlex.join([*tags, "--git", change.repository or "URL_OR_PATH"])
        return [f"lab bisect {search.package} {source} {script}  # which commit?", SHARE]
    steps = [f"{this_search} --all  # a change can come and go in between"] * (not search.scanned)
    if search.failure is None:
        return [*steps, f"lab run {typed}  # does it fail with its own versions?"]
    pinned = {group_of(members_named_in(text)[0]): text.partition("==")[2] for text in repro.header.dependencies}
    for other in map(group_of, repro.lab.suspects):
        if other != group_of(search.package):
            steps.append(f"lab bisect {other} {pinned.get(other) or 'FROM'} latest {script}  # another suspect")
    return [*steps, f"lab bisect {search.package} {last} latest {script}  # if there are newer releases"]
