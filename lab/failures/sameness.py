"""The one definition of "the same failure", for searches, replays and a run's list of findings.

Two failures are the same if they are of one kind, at one place, and say the same words. Numbers and paths are ignored,
and so are the lines of packages, since all of those change from one release or machine to the next.
"""

import re
from collections.abc import Hashable
from pathlib import PurePath

from lab.failures.failure import FRAMEWORKS, TEST_RUNNERS, Failure, Statement, is_own_code
from lab.guest.protocol import name_of_finding
from lab.model.vocabulary import GENERIC

_PATH = re.compile(r"(?:[\w.~-]*[/\\])+[\w.~-]*|\b[\w-]+\.(?:py|cc|cpp|cu|cuh|h|so)\b")
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|v?\d[\w.+]*|[0-9a-f]*\d[0-9a-f-]{7,}|nan|inf)\b")
_REDACTED = re.compile(r"\[(?:hidden|user|host)\]|private\.invalid")
# A later release often adds a hint to the end of a message. A shorter start than this says too little.
_FEWEST_SHARED_WORDS = 4


def is_same(one: Failure, other: Failure) -> bool:
    if one.kind != other.kind:
        return False
    if one.kind == "hang":
        # A hang is interrupted at a different place each time.
        return True
    if one.found_by != other.found_by or (one.exception is None) != (other.exception is None):
        # A checker, the sanitizer and CUDA itself each show one fault in their own way.
        return one.kind not in GENERIC and (one.site == other.site or None in (one.site, other.site))
    if _place(one) != _place(other):
        return False
    return one.kind not in GENERIC or (one.exception == other.exception and _say_the_same(one, other))


def identity(failure: Failure) -> Hashable:
    """Return a key that is equal for those failures of one run that are listed as one."""
    if failure.kernel_line:
        # Tests launch one kernel from many places.
        return failure.kind, failure.kernel, failure.kernel_line, failure.argument, failure.statement
    line = failure.frames[-1].line if failure.frames else None
    # A finding is accepted by its statement, so one at another statement must not be listed under it.
    statement = failure.statement if failure.is_finding else None
    return failure.kind, _place(failure), line, failure.argument, statement, tuple(_words(failure))


def stable_name(finding: Failure) -> str:
    """Name a finding for a file of accepted ones. The name survives edits around the faulty statement."""
    statement = finding.statement or _by_its_line(finding)
    # A kernel's own statement says what is wrong. A caller's statement may lead to many faults.
    words = "" if finding.statement and finding.kernel_line else f" - {' '.join(_words(finding))}"
    function = (finding.kernel_line and finding.kernel) or statement.function
    return name_of_finding(finding.kind, statement.file, function, finding.argument, statement.text + words)


def _by_its_line(finding: Failure) -> Statement:
    """A crash dump and the sanitizer's log show no source, so only the line's number tells two statements apart."""
    file, _, line = (finding.kernel_line or "").rpartition(":")
    function = finding.kernel or "?"
    callers = [frame for frame in finding.frames if is_own_code(frame) or frame.package not in (None, *FRAMEWORKS)]
    if callers and not line:
        file, line, function = callers[-1].file, str(callers[-1].line), callers[-1].function
    _, installed, inside = file.rpartition("-packages/")
    path = inside if installed else "/".join(PurePath(file).parts[-2:])
    return Statement(file=path, function=function, text=f"line {line or '?'}")


def _place(failure: Failure) -> tuple[object, ...]:
    """Locate a failure by its kernel, by the package's function, or by the line of the user's own code."""
    site = None if failure.site in TEST_RUNNERS else failure.site
    if failure.kernel:
        return site, failure.kernel
    for frame in reversed(failure.frames):
        if site and frame.package == site:
            return site, frame.function
        if not site and is_own_code(frame):
            return frame.function, frame.line
    return ()


def _words(failure: Failure) -> list[str]:
    text = _REDACTED.sub(" ", failure.headline).lower()
    if failure.exception:
        # The type is compared by itself, since its module may move.
        text = text.partition(":")[2]
    return re.findall(r"[^\W\d]\w*", _NUMBER.sub(" ", _PATH.sub(" ", text)))


def _say_the_same(one: Failure, other: Failure) -> bool:
    for redacted, whole in ((one, other), (other, one)):
        if _REDACTED.search(redacted.headline):
            remaining = iter(_words(whole))
            if all(word in remaining for word in _words(redacted)):
                return True
    short, long = sorted((_words(one), _words(other)), key=len)
    return short == long or (len(short) >= _FEWEST_SHARED_WORDS and long[: len(short)] == short)
