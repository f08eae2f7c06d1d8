"""`lab triage`: the failure, where it lies, with which versions, and what to try next."""

import datetime
import shlex
from collections.abc import Iterator
from pathlib import PureWindowsPath

from packaging.version import Version

from lab.cli.known_secrets import known_secrets
from lab.cli.terminal import Row, short_path, show_report, shown_progress
from lab.failures.failure import FRAMEWORKS, Frame
from lab.model.packages import group_of, module_of
from lab.model.vocabulary import STICKY
from lab.support.paths import ANSWERS
from lab.triage.excerpts import read_excerpts
from lab.triage.findings import Finding, Standing
from lab.triage.fingerprint import Fingerprint
from lab.triage.package_names import is_known_module, path_in_package
from lab.triage.report import Triage, triage, with_fingerprints
from lab.triage.stacks import UNNAMED

# This much fits on a screen. --json has the rest.
MOST_ROWS, MOST_PACKAGES = 4, 12

_STANDINGS = {
    Standing.QUOTED: "quoted in the text",
    Standing.DESCRIBED: "described in words",
    Standing.SURVIVED: "caught, or only logged",
    Standing.ECHO: "it only says that another process failed",
    Standing.FRAGMENT: "cut off",
}


def read_report(file: str, date: datetime.date | None, *, fingerprint: bool) -> Triage:
    read = triage(read_excerpts(file), date)
    if not fingerprint:
        return read
    with shown_progress() as progress:
        return with_fingerprints(read, progress)


def show_triage(read: Triage, file: str, as_json: bool) -> None:
    if as_json:
        print(known_secrets().hide_in_json(read.as_json()))
        return
    first = read.findings.first
    if first is None:
        rows = [*_versions(read), ("next", "if it does fail, add the error's text or say what goes wrong")]
        show_report("no failure", "green", "the text has no error, and describes no hang or wrong result", rows)
        return
    rows = [*_failure(read, first), *_stack(read), *_versions(read), *_advice(read), *_next_steps(read, file)]
    show_report(first.failure.kind, "red", first.failure.headline, rows)


def _failure(read: Triage, first: Finding) -> Iterator[Row]:
    findings = read.findings
    processes, failed = ", ".join(findings.processes[:MOST_ROWS]), findings.failed_tests
    where = [f"line {first.line.number:,}", first.test, processes, _STANDINGS.get(first.standing)]
    yield "found", "; ".join(filter(None, where))
    if failed > 1 and first.failure.kind in STICKY:
        yield "cascade", f"one failure, not {failed:,}: it spoils the CUDA context, so the tests after it fail too"
    elif failed > 1:
        yield "tests", f"{failed:,} failed; this is the first"
    if names := dict.fromkeys(echo.failure.exception or echo.failure.kind for echo in findings.echoes):
        yield "noise", f"{', '.join(list(names)[: MOST_ROWS * 2])}: only its consequences"
    for other in findings.others[:MOST_ROWS]:
        remark = f"line {other.line.number:,}" + (f", {_STANDINGS[other.standing]}" if other.standing else "")
        yield "also", f"{other.failure.kind}: {other.failure.headline[:120]} ({remark})"
    if read.excerpted:
        yield "note", "the log is long: all of it was searched, and its ends and the lines around its errors were read"


def _stack(read: Triage) -> Iterator[Row]:
    """Show each package once, by its innermost frame, innermost first."""
    innermost: dict[str | None, Frame] = {}
    for frame in reversed(read.frames):
        if frame.package or not (frame.file.startswith("<frozen") or "/lib/python3" in frame.file):
            innermost.setdefault(frame.package, frame)
    width = max((len(package or "(own code)") for package in innermost), default=0)
    for package, frame in innermost.items():
        file = path_in_package(frame.file, package) if package else PureWindowsPath(frame.file).name
        place = file + (f":{frame.line}" if frame.line else "")
        function = "" if frame.function in ("<module>", UNNAMED) else f" in {frame.function}"
        yield "stack", f"{package or '(own code)':<{width}}  {place}{function}"
    if read.trust:
        yield "trust", f"{'yes' if read.trust[0] else 'no'}: {read.trust[1]}"


def _versions(read: Triage) -> Iterator[Row]:
    setup, modules = read.setup, [*read.stack_modules, "torch", "triton"]

    def relevance(name: str) -> int:
        module = module_of(name)
        return modules.index(module) if module in modules else len(modules) + (not is_known_module(module))

    names = sorted(setup.failing, key=relevance)
    stated = [f"{name} {' or '.join(setup.failing[name][:MOST_ROWS])}" for name in names[:MOST_PACKAGES]]
    if len(names) > MOST_PACKAGES:
        stated.append(f"and {len(names) - MOST_PACKAGES} more")
    if stated:
        yield "versions", ", ".join(stated)
    platform = (setup.python and f"Python {setup.python}", setup.cuda and f"CUDA {setup.cuda}", setup.gpu)
    if any(platform):
        yield "versions", ", ".join(filter(None, platform))
    if setup.working:
        yield "works", ", ".join(f"{name} {' and '.join(versions)}" for name, versions in setup.working.items())
    for each in read.fingerprints or ():
        yield "fits", _fit(each)
    if read.fingerprints == []:
        yield "fits", "nothing to compare: the stack shows no code of a package"
    for each in read.fingerprints or ():
        if misfits := " and ".join(each.misfits):
            yield "warning", f"the report states {each.package} {misfits}, which does not fit the stack"


def _fit(found: Fingerprint) -> str:
    versions = found.candidates
    listed = " or ".join(versions)
    if len(versions) > MOST_ROWS:
        listed = f"{versions[0]} to {versions[-1]}, {len(versions)} releases"
    text = f"{found.package} {listed}" if versions else f"{found.package}: no release"
    remarks = [f"{found.frames} frames" if found.frames > 1 else f"{found.frames} frame"]
    remarks += ["as stated"] if set(versions) & set(found.stated) else []
    remarks += ["a source checkout, or edited?"] if not versions and not found.unchecked else []
    remarks += found.unchecked[:1]
    remarks += [f"{len(found.unchecked) - 1} more unchecked"] if len(found.unchecked) > 1 else []
    return f"{text} ({'; '.join(remarks)})"


def _advice(read: Triage) -> Iterator[Row]:
    environment, setup = read.environment, read.setup
    offered = {**environment.pins, "Python": environment.python, "CUDA": environment.cuda}
    stated = {**setup.packages, "Python": setup.python, "CUDA": setup.cuda}
    differences = [
        f"{name} {version}, not {theirs}"
        for name, version in offered.items()
        if (theirs := stated.get(name)) and not f"{version}.".startswith(f"{theirs}.")
    ]
    guess = "" if stated.get("torch") else "; a guess, with no torch stated"
    yield "nearest", environment.name + (f"; it has {'; '.join(differences)}" if differences else guess)
    if missing := list(read.missing):
        yield "missing", "; ".join(missing)
    for known in read.known:
        label = "known" if known.sure else "similar"
        yield label, f"{known.repro.name}: {known.repro.lab.title} ({', '.join(known.because)})"
        if known.answer:
            page = ANSWERS.parents[1] / (known.page or "")
            yield "answer", known.answer + (f" See {short_path(str(page))}" if page.is_file() else "")


def _next_steps(read: Triage, file: str) -> Iterator[Row]:
    sure = [known for known in read.known if known.sure]
    yield from (("next", f"lab run {known.repro.name}") for known in sure)
    report = shlex.quote(file)
    unstated = [module for module in read.stack_modules if read.distribution(module) not in read.setup.failing]
    if read.fingerprints is None and set(unstated) - FRAMEWORKS:
        yield "next", f"lab triage {report} --fingerprint  # work out the versions that it does not state"
    if sure:
        return
    if read.code and not read.code.flaw:
        yield "next", f"lab triage {report} --run  # run its code, and look for the fix"
    yield "next", f"lab new repro.py --from {report}"
    failing = read.setup.packages
    at_site = read.distribution(read.site_package) if read.site_package else ""
    if name := next((name for name in read.setup.working if name in failing), None):
        ends = sorted((read.setup.working[name][0], failing[name]), key=Version)
        if not any(Version(end).is_devrelease for end in ends):
            yield "next", f"lab bisect {group_of(name)} {ends[0]} {ends[1]} --repro repro.py"
    elif at_site in failing:
        yield "next", f"lab run repro.py --with {group_of(at_site)}==latest  # is it fixed?"
