"""The commands to try after a result. Each can be run as it is printed, with the options that the run needed."""

import shlex
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from lab.cli.terminal import short_path
from lab.environments.resolution import Resolver
from lab.environments.wanted import wanted_by
from lab.model.options import RunOptions, Variables, options_for_a_script
from lab.model.packages import group_of, installed_as, members, members_named_in, module_of
from lab.model.repro import Repro
from lab.model.vocabulary import DECISIVE
from lab.results.record import Result
from lab.results.searches import Bisection
from lab.search.suspects import may_be_the_kernels_fault, suspects_of
from lab.support.errors import LabError
from lab.support.secrets import Secrets

SHARE = "lab pack  # for an issue"
# Advice is not worth a wait for the index.
INDEX_SECONDS = 3
# A search goes this many releases back when the failing one is the newest.
RELEASES_BACK = 16


class Advisor:
    """Suggests commands for one repro, as the user named it and with the options that they gave."""

    def __init__(self, repro: Repro, typed_name: str | None, options: RunOptions) -> None:
        self._repro, self._name, self._options = repro, typed_name or repro.name, replace(options, grow=False)

    def after_run(self, result: Result) -> list[str]:
        if grown := next((each.script for each in result.findings if each.script and not each.accepted), None):
            script = short_path(str(Path(result.path, grown)))
            return [_command_line(["run", script], options_for_a_script(self._options)), SHARE]
        if result.verdict == "reproduced":
            return [*self._search_or_read(result), *self._shrink(result)]
        if result.verdict == "clean":
            if result.evidence == "cpu-check":
                return [f"{self._run(replace(self._options, device='cuda', card=None))}  # on a machine with a GPU"]
            return []
        return [*self._other_packages(result), _read_the_log(result)][:1]

    def after_bisection(self, search: Bisection) -> list[str]:
        package, first, last = search.package, search.versions[0], search.versions[-1]
        if search.of_commits or (search.outcome == "unknown" and search.confidence is not None):
            return [SHARE] if search.has_answer else []
        if search.changes:
            return [*self._commit_search(search), SHARE]
        steps = list(self._with_a_newer_dependent(search))
        if search.outcome == "unknown":
            silent = next(probe for probe in reversed(search.probes) if probe.verdict not in DECISIVE)
            options = self._without(package)
            options = replace(options, with_packages=(*options.with_packages, f"{package}=={silent.version}"))
            steps.append(f"{self._run(options)}  # why no verdict?")
        if not search.scanned:
            steps.append(f"{self._bisect(package, first, last, scan=True)}  # probe every release in between")
        if search.outcome == "unknown":
            return steps
        if search.failure is None:
            return [*steps, f"{self._run(self._without(package))}  # does it fail with its own versions?"]
        pinned = {
            group_of(members_named_in(text)[0]): text.partition("==")[2] for text in self._repro.header.dependencies
        }
        for other in map(group_of, self._repro.lab.suspects):
            if other != group_of(package) and (search_it := self._search_around(other, pinned.get(other))):
                steps.append(search_it)
        releases = self._releases(package)
        if releases is None or releases[-1:] > [Version(last)]:
            steps.append(f"{self._bisect(package, last, 'latest')}  # is it fixed in a newer release?")
        return steps

    def _search_or_read(self, result: Result) -> list[str]:
        failure, suspects = result.failure, suspects_of(result, self._repro)
        if failure is None or not suspects:
            return [_read_the_log(result)]
        # Where the indices may have been valid, the kernel's own package is the second choice.
        kernels = [name for name in suspects[1:] if module_of(name) == failure.site and failure.is_kernel_fault]
        chosen = [suspects[0], *(kernels if may_be_the_kernels_fault(failure) else ())]
        installed = filter(None, (installed_as(name, result.packages) for name in chosen))
        return [step for each in installed if (step := self._search_around(*each))] or [SHARE]

    def _shrink(self, result: Result) -> Iterator[str]:
        """Suggest a shrink after a fault, or a failure in a package with kernels. A script with `expect` needs none."""
        failure = result.failure
        if failure is None or failure.kind == "hang" or self._repro.lab.expect.is_given:
            return
        if failure.is_kernel_fault or (result.kernels and failure.site):
            words = ["shrink"] if self._repro.command else ["shrink", self._name]
            yield f"{_command_line(words, self._options)}  # a short script for a maintainer"

    def _search_around(self, package: str, installed: str | None) -> str | None:
        """Suggest a bisection towards the newest release, or back from it if that is the one that fails."""
        try:
            version = Version(Version(installed or "").public)
        except InvalidVersion:
            return None
        releases = self._releases(package)
        if releases is None:
            return f"{self._bisect(package, str(version), 'latest')}  # is it fixed, and where?"
        # A nightly or a local build may not be on the index.
        older = [release for release in releases if release <= version]
        if older and older[-1] < releases[-1]:
            return f"{self._bisect(package, str(older[-1]), 'latest')}  # is it fixed, and where?"
        if len(older) > 1:
            return f"{self._bisect(package, str(older[-RELEASES_BACK:][0]), 'latest')}  # did an older release work?"
        return None

    def _with_a_newer_dependent(self, search: Bisection) -> Iterator[str]:
        if (probe := search.blocked) and (other := probe.incompatible):
            options = self._without(other.package)
            options = replace(options, with_packages=(*options.with_packages, f"{other.package}==latest"))
            step = Advisor(self._repro, self._name, options)._bisect(search.package, search.versions[0], "latest")
            yield f"{step}  # does a newer {other.package} accept {probe.version}?"

    def _commit_search(self, search: Bisection) -> Iterator[str]:
        change = search.changes[-1]
        if change.repository and change.link:
            first, _, last = change.link.rpartition("/compare/")[2].partition("...")
            yield f"{self._bisect(search.package, first, last, git=change.repository)}  # which commit?"

    def _other_packages(self, result: Result) -> Iterator[str]:
        options, failure = self._options, result.failure
        is_about_packages = (
            not result.installed or result.verdict == "other-failure" or (failure and failure.during_import)
        )
        if is_about_packages and (options.with_packages or options.without) and self._repro.header.dependencies:
            yield f"{self._run(replace(options, with_packages=(), without=()))}  # with the repro's own versions"
        if failure and failure.exception == "ModuleNotFoundError" and not self._repro.command:
            if result.backend != "current":
                yield f"{self._run(replace(options, backend='current'))}  # with your own packages"
            elif self._repro.header.dependencies:
                yield f"{self._run(replace(options, backend='venv', python=None))}  # with the header's packages"

    def _releases(self, package: str) -> list[Version] | None:
        """List the releases that can be the end of a search. Returns None if the index does not answer in time."""
        answers = []

        def ask() -> None:
            with suppress(LabError):
                listed = Resolver().index_for(wanted_by(self._repro, self._options)).releases(members(package)[-1])
                usable = [release.version for release in listed if not release.yanked]
                answers.append([version for version in usable if not version.is_prerelease] or usable)

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(INDEX_SECONDS)
        return answers[0] if answers else None

    def _without(self, package: str) -> RunOptions:
        searched = set(members(group_of(package)))
        kept = tuple(text for text in self._options.with_packages if searched.isdisjoint(members_named_in(text)))
        return replace(self._options, with_packages=kept)

    def _run(self, options: RunOptions) -> str:
        return _command_line(["run"] if self._repro.command else ["run", self._name], options)

    def _bisect(self, package: str, first: str, last: str, *, git: str | None = None, scan: bool = False) -> str:
        words = ["bisect", package, first, last]
        words += ["--git", git] if git else []
        words += [] if self._repro.command else ["--repro", self._name]
        words += ["--all"] if scan else []
        return _command_line(words, self._without(package))


def _command_line(words: list[str], options: RunOptions) -> str:
    secrets = Secrets(options.env.given, command=options.command)
    # A secret is not printed, so it is passed through from the shell.
    private = {name: value for name, value in options.env.given.items() if secrets.are_in(f"{name}={value}")}
    given = {name: value for name, value in options.env.given.items() if name not in private}
    options = replace(options, env=Variables(given, {**options.env.passed_through, **private}))
    if options.backend == "current" and options.implies_own_python:
        options = replace(options, backend="auto")
    return shlex.join(["lab", *words, *map(secrets.hide, options.as_words())])


def _read_the_log(result: Result) -> str:
    """Suggest the log that shows the failure, or else the one most likely to explain the verdict."""
    folder, failure = Path(result.path), result.failure
    names = ["run/stderr.log", "run/stdout.log"] if result.passes else ["install.log"]
    if failure and failure.rank is not None:
        names[:0] = [f"run/{log}" for log, name in result.passes[0].processes.items() if name == f"rank {failure.rank}"]
    if failure and failure.kind in ("hang", "segfault"):
        names = ["run/stacks.log", *names, *(f"run/{log}" for log in result.passes[0].processes)]
    logs = [folder / name for name in names]
    if result.evidence == "sanitizer" or (result.verdict == "untestable" and len(result.passes) > 1):
        logs[:0] = sorted(folder.glob("sanitizer*/sanitizer.*.log"))
    logs = [log for log in logs if log.is_file() and log.stat().st_size]
    if failure and (failure.exception or failure.kind == "segfault"):
        words = failure.headline.partition(": ")[2][:40] or failure.exception or "Fatal Python error"
        logs.sort(key=lambda log: words not in log.read_text(errors="replace"))
    return f"less {shlex.quote(short_path(str(next(iter(logs), folder / 'result.json'))))}"
