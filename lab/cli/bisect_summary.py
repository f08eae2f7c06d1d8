"""A bisect's answer: one sentence, the strip, the pin, and what to try next."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from lab.cli.run_summary import evidence_line
from lab.cli.search_view import MARKS, strip
from lab.cli.terminal import VERDICT_STYLES, Row, plain, short_path, show_report
from lab.environments.groups import group_of, members_named_in
from lab.repro import Repro
from lab.results.searches import Bisection, Change
from lab.vocabulary import DECISIVE

_OUTCOME_STYLES = {"changed": "green", "unchanged": "cyan", "unknown": "yellow"}


def show_bisection(search: Bisection, next_steps: list[str]) -> None:
    rows: list[Row] = [("repro", f"{search.repro}: {search.request.title}" if search.request.title else search.repro)]
    rows.append(("range", strip(search.versions, {probe.version: probe.verdict for probe in search.probes})))
    rows += [("probes", line) for line in _probe_lines(search)]
    rows += [("failure", search.failure.headline)] if search.failure else []
    rows.append(("evidence", evidence_line(search, says_clean=any(p.verdict == "clean" for p in search.probes))))
    for change in search.changes:
        label = f"{change.after}: " if len(search.changes) > 1 else ""
        rows.append(("confirmed", label + confirmation_line(search.package, change)))
    rows += [("compare", change.link) for change in search.changes if change.link]
    if search.changes:
        rows.append(("pin", search.pin or "none: every clean release that was probed is yanked"))
    rows += [("note", note) for note in search.notes]
    rows += [("result", short_path(search.path))] if search.path else []
    rows += [("next", step) for step in next_steps]
    show_report(search.outcome, _OUTCOME_STYLES[search.outcome], search.answer, rows)


def _probe_lines(search: Bisection) -> Iterator[Text]:
    for verdict, probes in groupby(search.probes, lambda probe: probe.verdict):
        versions = ", ".join(probe.version + " (yanked)" * probe.yanked for probe in probes)
        yield Text.assemble((f"{MARKS[verdict]} {verdict:<13}", VERDICT_STYLES[verdict]), f" {plain(versions)}")


def confirmation_line(package: str, change: Change) -> str:
    moves = [f"{name} {old or 'none'} → {new or 'none'}" for name, (old, new) in change.moved.items()]
    if not moves:
        return "yes: no other package changed"
    if change.confirmed:
        return f"yes: swapping {package} alone changes the verdict"
    moved = ", ".join(moves[:8]) + (f" and {len(moves) - 8} more" if len(moves) > 8 else "")
    if change.confirmed is None:
        return f"not known: {package} cannot be swapped alone. These moved with it: {moved}"
    return f"no: swapping {package} alone changes nothing. Look at what moved with it: {moved}"


def next_steps(search: Bisection, repro: Repro, typed_name: str) -> list[str]:
    script, first, last = f"--repro {shlex.quote(typed_name)}", search.versions[0], search.versions[-1]
    this_search = f"lab bisect {search.package} {first} {last} {script}"
    if search.outcome == "unknown":
        silent = next(probe for probe in reversed(search.probes) if probe.verdict not in DECISIVE)
        steps = [f"lab run {shlex.quote(typed_name)} --with {search.package}=={silent.version}  # why no verdict?"]
        return steps + [f"{this_search} --all  # try the rest"] * (not search.scanned)
    if search.changes:
        return []
    steps = [f"{this_search} --all  # a change can come and go in between"] * (not search.scanned)
    if search.failure is None:
        return [*steps, f"lab run {shlex.quote(typed_name)}  # does it fail with its own versions?"]
    pinned = {group_of(members_named_in(text)[0]): text.partition("==")[2] for text in repro.header.dependencies}
    for other in map(group_of, repro.lab.suspects):
        if other != group_of(search.package):
            steps.append(f"lab bisect {other} {pinned.get(other) or 'FROM'} latest {script}  # another suspect")
    return [*steps, f"lab bisect {search.package} {last} latest {script}  # if there are newer releases"]
