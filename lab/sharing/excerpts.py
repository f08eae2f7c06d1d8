"""Chooses the part of a run's logs that the comment and the page show."""

import re
from collections.abc import Sequence

from lab.failures.failure import Failure

LONGEST_EXCERPT = 12_000
# This is enough for what a test runner or a launcher prints after a failure.
_AFTER_THE_FAILURE = 3_000
_MOST_LINES, _LINES_AFTER_THE_FAILURE, _LONGEST_LINE = 16, 2, 160

# A frame as Python prints it, with the lines of code and the markers that are indented under it.
_FRAME = re.compile(r'^(?P<lead>[^"\n]{0,80}?)  File "(?P<file>[^"\n]*)", line [^\n]*\n(?:(?P=lead)    .*\n)*', re.M)
# The guest's folder on this machine and in Docker, and the module of Python's through which it starts a script.
_FILE_OF_THE_LAB = re.compile(r"/lab/guest/|<frozen runpy>|/runpy\.py\Z")
# pytest's short form of a frame, and its long form, which ends with the place.
_PYTEST_FRAME = re.compile(r"^\S*/lab/guest/\S+:\d+: in .*\n(?:    .*\n)*", re.M)
_PYTEST_SEPARATOR = re.compile(r"(^(?:_ ){10,}_? ?\n)", re.M)
_PYTEST_PLACE = re.compile(r"^\S*/lab/guest/\S+:\d+: ?\w*\n", re.M)
# A checker stops the script with an exception of the guest's, whose name tells a maintainer nothing.
_EXCEPTION_OF_THE_LAB = re.compile(r"\b_lab_guest\.[\w.]+: ")
_FOLDER_OF_PACKAGES = re.compile(r'(?<=  File ")[^"\n]{1,300}/(?=(?:site|dist)-packages/)')
_FILE_OF_TORCH = re.compile(r"-packages/torch/(?:_|autograd/|nn/modules/module\.py)")
_MARKERS = re.compile(r"^(?:\[rank\d+\]:)? *[~^]+ *\n", re.M)
_EMPTY_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?=\S)", re.M)


def telling_part(logs: Sequence[str], failure: Failure | None) -> str:
    """Excerpt the first log that shows the failure, up to a little past it, or else the first that has any text."""
    words = _words_of(failure)
    showing = [log for log in logs if words and words in log]
    log = next(iter(showing), None) or next(filter(str.strip, logs), "")
    if showing and log.find(words) < len(log) - LONGEST_EXCERPT // 2:
        end = log.find(words) + _AFTER_THE_FAILURE
        log = log[:end].rpartition("\n")[0] + "\n…" if "\n" in log[end - _AFTER_THE_FAILURE : end] else log[:end] + "…"
    log = _without_the_labs_frames(log[-LONGEST_EXCERPT * 4 :])
    return _FOLDER_OF_PACKAGES.sub("…/", _EXCEPTION_OF_THE_LAB.sub("gpu-repro-lab found: ", log))


def last_lines(excerpt: str, failure: Failure | None) -> str:
    """Shorten an excerpt to the few lines that end with the failure, without torch's own layers of dispatch."""
    excerpt = _FRAME.sub(lambda frame: "" if _FILE_OF_TORCH.search(frame["file"]) else frame[0], excerpt)
    lines, words = _MARKERS.sub("", excerpt).rstrip().splitlines(), _words_of(failure)
    showing = (place for place, line in enumerate(lines) if words and words in line and not line.startswith("    "))
    end = next(showing, len(lines)) + _LINES_AFTER_THE_FAILURE + 1
    return "\n".join(line[:_LONGEST_LINE] for line in lines[:end][-_MOST_LINES:])


def _words_of(failure: Failure | None) -> str:
    """Return the start of the message without the exception's type, which each test runner prints differently."""
    first_line = failure.message.strip().partition("\n")[0] if failure else ""
    return re.sub(r"^[\w.]+: ", "", first_line)[:60]


def _without_the_labs_frames(log: str) -> str:
    log = _FRAME.sub(lambda frame: "" if _FILE_OF_THE_LAB.search(frame["file"]) else frame[0], log)
    log = "".join(map(_without_long_pytest_frame, _PYTEST_SEPARATOR.split(_PYTEST_FRAME.sub("", log))))
    return _EMPTY_TRACEBACK.sub("", log)


def _without_long_pytest_frame(section: str) -> str:
    """Drop a frame of the guest's from pytest's long traceback, but keep the lines of the error."""
    place = _PYTEST_PLACE.search(section)
    if place is None:
        return section
    error = re.findall(r"^E .*\n", section[: place.start()], re.M)
    return "".join(error) + section[place.end() :]
