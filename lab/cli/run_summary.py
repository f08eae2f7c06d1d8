"""A run's result, for a tired person: the verdict, what, where, how sure, and what to try next."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from lab.cli.terminal import VERDICT_STYLES, short_path, show_report
from lab.environments.groups import members_named_in
from lab.environments.pins import name_of
from lab.failures.failure import FRAMEWORKS, Failure, Frame
from lab.repro import Repro
from lab.results.record import Result
from lab.results.searches import Search
from lab.vocabulary import EVIDENCE_MEANINGS

_STANDARD_LIBRARY = re.compile(r"^<|/lib(64)?/python3\.\d+/(?!(site|dist)-packages/)")


def show_run(result: Result, repro: Repro, typed_name: str) -> None:
    rows = [("repro", f"{result.repro}: {result.request.title}" if result.request.title else result.repro)]
    if result.failure:
        rows.append(("kind", _kind(result, result.failure)))
        rows += [("cause", result.failure.cause.splitlines()[0][:300])] if result.failure.cause else []
        rows += [("where", _place(frame)) for frame in _telling_frames(result.failure)]
    rows.append(("evidence", evidence_line(result, says_clean=result.verdict == "clean")))
    if result.python:
        rows.append(("packages", ", ".join([*_named_packages(result, repro), f"Python {result.python}"])))
    rows += [("note", note) for note in result.notes]
    rows.append(("result", short_path(result.path)))
    rows.append(("next", _next_step(result, repro, typed_name)))
    show_report(result.verdict, VERDICT_STYLES[result.verdict], result.reason, rows)


def evidence_line(result: Result | Search, *, says_clean: bool) -> str:
    if result.evidence is None:
        return f"none, {result.backend} backend" + ": the script was not started" * isinstance(result, Result)
    line = f"{result.evidence}, {result.backend} backend: {EVIDENCE_MEANINGS[result.evidence]}"
    if says_clean and result.evidence == "cpu-check":
        line += "; it cannot prove that a GPU run is safe"
    return line


def _kind(result: Result, failure: Failure) -> str:
    if result.verdict != "other-failure":
        return failure.kind
    expected = result.request.expect
    parts = (
        expected.kind,
        expected.site and f"in {expected.site}",
        expected.message and f"matching {expected.message}",
    )
    return f"{failure.kind}; expected {' '.join(filter(None, parts))}"


def _telling_frames(failure: Failure) -> list[Frame]:
    """The innermost frame of each package and of the script, innermost first."""
    innermost: dict[str, Frame] = {}
    for frame in reversed(failure.frames):
        if not _STANDARD_LIBRARY.search(frame.file) and (
            frame.package not in FRAMEWORKS or frame.package == failure.site
        ):
            innermost.setdefault(frame.package or frame.file, frame)
    frames = list(innermost.values())
    return frames if len(frames) <= 4 else [*frames[:3], frames[-1]]


def _place(frame: Frame) -> str:
    file = frame.file.rpartition("-packages/")[2] if frame.package else Path(frame.file).name
    return f"{file}:{frame.line}" + ("" if frame.function == "<module>" else f" in {frame.function}")


def _named_packages(result: Result, repro: Repro) -> Iterator[str]:
    texts = (*repro.header.dependencies, *result.request.with_packages, "torch")
    for name in dict.fromkeys(member for text in texts for member in members_named_in(text)):
        if name in result.packages:
            yield f"{name} {result.packages[name]}"


def _next_step(result: Result, repro: Repro, typed_name: str) -> str:
    command = f"lab run {shlex.quote(typed_name)}"
    changed = [f"--with {shlex.quote(text)}" for text in result.request.with_packages]
    changed += [f"--without {shlex.quote(text)}" for text in result.request.without]
    suspect = next(iter(repro.lab.suspects or [name_of(Requirement(d)) for d in repro.header.dependencies]), None)
    if result.verdict == "reproduced" and suspect:
        if version := result.packages.get(members_named_in(suspect)[0]):
            return f"lab bisect {suspect} {version} latest --repro {shlex.quote(typed_name)}  # is it fixed, and where?"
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
