"""Reads compute-sanitizer's log: its findings, or the lines that show why it has not checked the run."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from lab.failures.failure import Failure, Finding, site_of
from lab.failures.sameness import identity
from lab.failures.tracebacks import frames_in
from lab.model.vocabulary import Kind

NO_CUDA_CALL = "Error: Target application terminated before first instrumented API call"

_LINE = re.compile(r"^={9}(?: (.*?))?\r?$", re.MULTILINE)
_SUMMARY = re.compile(
    r"ERROR SUMMARY: (?P<total>[\d,]+) errors?$"
    r"|RACECHECK SUMMARY: [\d,]+ hazards? displayed \((?P<errors>[\d,]+) errors?, (?P<warnings>[\d,]+) warnings?\)$"
)
# Any other headline may mean that something went unchecked, so it rules out "clean".
_HARMLESS = re.compile(r"COMPUTE-SANITIZER$|LEAK SUMMARY: 0 bytes|ERROR SUMMARY: [\d,]+ errors? w(as|ere) not printed")
# Each pattern matches the start of a headline, in upper or lower case.
_FINDINGS: tuple[tuple[Kind, str], ...] = (
    (
        "illegal-address",
        r"Invalid __\w+__ [\w -]+ of size|Out-of-range |Invalid address space|Malloc/Free error"
        r"|(Lane|Warp|Device) illegal address|Tensor Memory column|Instruction tcgen05\S* of the warp",
    ),
    ("misaligned-address", r"(Lane )?Misaligned |tcgen05\.mma for matrix"),
    (
        "illegal-instruction",
        r"Illegal instruction|Invalid PC"
        r"|Illegal for a CTA|Invalid column allocation|Column mask is too large|Tensor Memory is not deallocated",
    ),
    ("launch-failure", r"(User |Hardware \w+ )?Stack overflow|Trace/breakpoint trap"),
    (
        "race",
        r"(Error|Warning): (Race reported|(\(Warp Level Programming\) )?Potential \w+ hazard)|Barrier error"
        r"|Potential invalid __shared__ ",
    ),
    ("hang", r"Deadlock detected"),
    ("uninitialised-read", r"Uninitialized __\w+__ memory read"),
)
_OWN_FAILURE = "Internal Sanitizer Error"
_ACCESS = re.compile(r"Invalid __(\w+)__ ([\w -]+) of size ([\d,]+)")
_DISTANCE = re.compile(r"is (?:([\d,]+) bytes? )?(after|before|inside) the nearest allocation at \S+ of size ([\d,]+)")
_INSIDE = re.compile(
    r"(0x[0-9a-f]+) is out of bounds and is inside the nearest allocation at (0x[0-9a-f]+) of size ([\d,]+)"
)
_LOCATIONS = (
    re.compile(r"0x[0-9a-f]+ in (?:(?P<place>[^:]+:\d+):)?(?P<function>.+)"),
    re.compile(r"(?P<function>.+?)[+:]0x[0-9a-f]+(?: in (?P<place>.+:\d+))?"),
)
_PYTHON_FRAME = re.compile(r"Host Frame: ?(?P<function>\S+) in (?P<file>.+\.py):(?P<line>\d{1,9})")


@dataclass(frozen=True)
class SanitizerLog:
    """What one or more of compute-sanitizer's logs say."""

    findings: tuple[Finding, ...]
    errors: int | None
    """The summary's total. It counts threads, and launches that were not checked."""
    why_unchecked: tuple[str, ...]
    """The reasons why the run counts as unchecked even if there is no finding."""
    mishaps: tuple[str, ...] = ()
    """The reasons among those for which the sanitizer may itself have ended the script's CUDA context."""

    @property
    def finding(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def outcome(self) -> Literal["errors", "clean", "unchecked"]:
        return "errors" if self.finding else "unchecked" if self.why_unchecked else "clean"


def read_sanitizer_log(text: str) -> SanitizerLog:
    records: dict[Hashable, list[Failure]] = {}
    errors, why_unchecked, mishaps = None, [], []
    for headline, details in _records(text):
        kind = next((kind for kind, sign in _FINDINGS if re.match(sign, headline, re.IGNORECASE)), None)
        if kind and _is_false_alarm(headline, details):
            mishaps.append(f"a false alarm, as expandable segments cause: {headline}, wholly inside its allocation")
        elif headline.startswith(_OWN_FAILURE):
            mishaps.append(headline)
        elif kind:
            finding = _finding(kind, headline, details)
            records.setdefault(identity(finding), []).append(finding)
        elif summary := _SUMMARY.match(headline):
            errors = (errors or 0) + _number(summary["total"] or summary["errors"])
            if errors or _number(summary["warnings"] or "0"):
                why_unchecked.append(headline)
        elif not _HARMLESS.match(headline):
            why_unchecked.append(headline)
    if errors is None and not (why_unchecked or mishaps):
        why_unchecked.append("its log has no summary" if text.strip() else "it wrote no log")
    findings = tuple(Finding.of(same[0], [None] * len(same)) for same in records.values())
    return SanitizerLog(findings, errors, (*mishaps, *why_unchecked), tuple(mishaps))


def _is_false_alarm(headline: str, details: list[str]) -> bool:
    """An access that only starts inside an allocation is a real overrun."""
    access, inside = _ACCESS.match(headline), _INSIDE.search(" ".join(details))
    if access is None or inside is None:
        return False
    return 0 <= int(inside[1], 16) - int(inside[2], 16) <= _number(inside[3]) - _number(access[3])


def _records(text: str) -> list[tuple[str, list[str]]]:
    """Split the log into unindented headlines, each with the indented lines below it."""
    records: list[tuple[str, list[str]]] = []
    for line in filter(str.strip, _LINE.findall(text)):
        if line.startswith(" ") and records and "SUMMARY" not in records[-1][0] and not _HARMLESS.match(records[-1][0]):
            records[-1][1].append(line.strip())
        else:
            records.append((line.strip(), []))
    return records


def _finding(kind: Kind, headline: str, details: list[str]) -> Failure:
    if any(line.endswith("is misaligned") for line in details):
        kind = "misaligned-address"
    is_race = " access at " in headline
    # A race and a deadlock have their place in the headline.
    places = [headline.partition(" access at ")[2]] if is_race else []
    if kind == "hang" and " at " in headline:
        headline, places = headline.partition(" called by ")[0], [headline.rpartition(" at ")[2]]
    places += [line.removeprefix("at ") for line in details if line.startswith("at ")]
    # With device frames, `at` names a device function, and the kernel comes last.
    places += [line.removeprefix("Device Frame:").strip() for line in details if line.startswith("Device Frame:")]
    kernel = _locate(places[-1])[0] if places else None
    source = _locate(places[0])[1] if places else None
    what = _race(headline, details) if is_race else _access(kind, headline, details)
    matches = filter(None, map(_PYTHON_FRAME.fullmatch, reversed(details)))
    frames = tuple(frame for match in matches for frame in frames_in(match, {}))
    message = (f"{kernel}: {what}" if kernel else what) + (f" ({source.rpartition('/')[2]})" if source else "")
    return Failure(
        kind=kind,
        message=message,
        kernel=kernel,
        kernel_line=source,
        found_by="sanitizer",
        frames=frames,
        site=site_of(frames),
    )


def _access(kind: Kind, headline: str, details: list[str]) -> str:
    access = _ACCESS.match(headline)
    if access is None:
        return headline
    space, operation, size = access.groups()
    what = f"{'misaligned' if kind == 'misaligned-address' else 'invalid'} {space} {operation} of {_bytes(size)}"
    if distance := next(filter(None, map(_DISTANCE.search, details)), None):
        gap, side, allocation = distance.groups()
        what += f", {f'{_bytes(gap)} ' if gap else ''}{side} the nearest allocation, of {_bytes(allocation)}"
    return what


def _race(headline: str, details: list[str]) -> str:
    operations = re.findall(r"(\w+) access at ", " ".join([headline, *details[:1]]))
    return f"a race between a {' and a '.join(operations).lower()} in shared memory"


def _locate(text: str) -> tuple[str, str | None]:
    """Return the function's bare name, and its file and line."""
    found = next(filter(None, (pattern.match(text) for pattern in _LOCATIONS)), None)
    function = (found["function"] if found else text).replace("(anonymous namespace)::", "")
    name = re.split(r"[<(]", function.replace("<unnamed>::", ""))[0].strip().rpartition(" ")[2]
    return name, found["place"] if found else None


def _bytes(count: str) -> str:
    return "1 byte" if count == "1" else f"{count} bytes"


def _number(text: str) -> int:
    return int(text.replace(",", "") or 0)
