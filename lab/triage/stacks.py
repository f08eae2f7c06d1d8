"""Writes each traceback of a report back in Python's own form, for the reader that `lab run` uses."""

import re
from dataclasses import dataclass, field
from typing import Literal

from lab.triage.lines import Line, is_fence

UNNAMED = "<unnamed>"
CUT_OFF = "(the traceback is cut off)"
# This many lines that belong to no frame end a traceback.
LONGEST_GAP = 30
LONGEST_MESSAGE = 10

_PATH = r"(?P<file>(?:[A-Za-z]:)?[^\s:\"]{1,400}\.py)"
_FRAMES = tuple(
    re.compile(form)
    for form in (
        r'File "?(?P<file>[^"]+?)"?, line (?P<line>\d{1,9})(?:,? in ?(?P<function>\S*))?',  # Python
        r"File (?P<file>\S.*?):(?P<line>\d{1,9})(?:, in (?P<function>[\w.<>]+)|$)",  # IPython 8
        r"(?P<file>(?:Cell|Input) In ?\[\d*\])(?:, line (?P<line>\d{1,9})|, in )",
        r"(?P<file><ipython-input[\w-]*>) in ",
        rf"{_PATH}:(?P<line>\d{{1,9}}):? in ?(?P<function>\S*)$",  # rich, pytest --tb=short
        rf"{_PATH} in (?P<function>[\w<>]+)(?:\(|$)",  # IPython 7, Colab
    )
)
_MARKED_SOURCE = re.compile(r"(?:-*>|❱) *(?P<line>\d{1,9})(?: (?P<source>.*))?")
_CONTEXT = re.compile(r"\d+(?: |$)|[\^~ ]+$|\(?\.\.\.|[╭╰│┌└─]|\[Previous line")
_START = re.compile(r"Traceback \(most recent call last\)")
_LINK = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_TYPE = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,9}"
EXCEPTION = rf"{_TYPE}(?:[A-Z_]\w{{0,60}}(?:Error|Exception|ExceptionGroup)|Exception|OutOfResources|KeyboardInterrupt)"
_EXCEPTION = re.compile(rf"(?P<type>{EXCEPTION})(?:\(\w+\))?(?P<rest> ?:.*|)$")
# Any class may be raised, but only a traceback above it shows that it was.
_ANY_CLASS = re.compile(
    rf"(?P<type>(?=\w+\.|[A-Z][a-z]+[A-Z]|Failed:){_TYPE}(?:[A-Z]\w+|error|timeout))(?P<rest>:(?: .*)?|)$"
)
_VERSION_LINE = re.compile(r"[\w.]+: v?\d+\.\d\S*(?: \(.*\))?$")
_RAISES = re.compile(r"assert\b|raise ([A-Z][\w.]*)")
_PLACE_AFTER = re.compile(rf"(?P<message>.*) {_PATH}:(?P<line>\d{{1,9}})$")
_ENDS_MESSAGE = re.compile(
    r"[$#<]|PS \w:|\(\S+\) \S+[$#]|\S+@\S+[$#]|={5}|-{5}|\*\*|terminate called|Fatal Python|frame #"
)
_NUMBERS_FOLLOW = re.compile(r"Mismatched elements|Not equal to tolerance|Arrays are not|Expected .* but got")

_TEST = re.compile(r"_+ (?:ERROR (?:at \w+ of|collecting) )?(?P<name>[^\s_].*?) _+$")
_TEST_SUMMARY = re.compile(r"(?:FAILED|ERROR) (?P<name>\S+\.py(?:::.+?)?) - (?P<error>.+)")
_TEST_PLACE = re.compile(rf"{_PATH}:(?P<line>\d{{1,9}}):(?: (?P<type>[A-Z]\w+))?$")
_TEST_ERROR = re.compile(r"E(?: +(.*)|$)")
_TEST_END = re.compile(r"={3,} |-{3,} Captured")
_DEFINITION = re.compile(r"(?:async )?def (\w+)\(")

_DUMP = re.compile(r"Fatal Python error: |Windows fatal exception: |Timeout \(\d+:\d\d:[\d.]+\)!")
_WINDOWS_SEGFAULT = "Windows fatal exception: access violation"
_THREAD = re.compile(r"(?:Current thread|Thread|Stack) .*\(most recent call first\):")
_HARMLESS = re.compile(r"Exception ignored (?:in|on|while)|--- Logging error|Warning: .*Traceback of")
_CARRIES_ON = re.compile(r"fall(?:ing)? ?back|retry|ignor|skip|continu|disabl|:$", re.IGNORECASE)
_PROGRESS = re.compile(r"\b(?:step|iter(?:ation)?|epoch)\b\W{0,3}\d|\bloss\b\W{1,4}\d|\dit/s|\ds/it", re.IGNORECASE)


@dataclass
class _Frame:
    file: str
    line: str | None
    function: str
    source: str | None = None
    numbered: bool = False
    """Its source comes with numbered context, as in a notebook."""


@dataclass
class Passage:
    """One exception with its stack, or one dump of faulthandler."""

    line: Line
    form: Literal["traceback", "frames", "bare", "dump"]
    frames: list[_Frame] = field(default_factory=list)
    message: list[str] = field(default_factory=list)
    test: str | None = None
    ignored: bool = False
    """Python or a logger says that it did no harm."""
    handled_by: "Passage | None" = None
    steps_after: int = 0
    """Lines of training progress that its process printed next."""

    @property
    def text(self) -> str:
        if self.form == "dump":
            return "\n".join(self.message)
        lines = ["Traceback (most recent call last):"]
        for frame in self.frames:
            lines.append(f'  File "{frame.file}", line {frame.line or "???"}, in {frame.function or UNNAMED}')
            lines += [f"    {frame.source}"] if frame.source else []
        # Where the paste ends too soon, the last line of source may still show what was raised.
        raised = _RAISES.match(self.frames[-1].source or "") if self.frames else None
        guess = (raised[1] or "AssertionError") if raised else "Exception"
        return "\n".join([*lines, *(self.message or [f"{guess}: {CUT_OFF}"])])


def restore_passages(lines: list[Line]) -> tuple[list[Passage], list[Line]]:
    """Return the passages in the order of their errors, and the lines that are part of none."""
    passages: list[Passage] = []
    processes: dict[str, _Process] = {}
    others = []
    for line in lines:
        if line.prefix.process not in processes:
            processes[line.prefix.process] = _Process(passages)
        if not processes[line.prefix.process].take(line):
            others.append(line)
    return sorted((p for p in passages if p.frames or p.message), key=lambda passage: passage.line.number), others


class _Process:
    """Reads the lines of one process. Nothing here depends on indentation, which Markdown eats."""

    def __init__(self, passages: list[Passage]) -> None:
        self._passages = passages
        self._open: Passage | None = None
        self._last: Passage | None = None
        self._in_message = self._running = self._linked = self._handling = False
        self._gap = self._test_quotes = 0
        self._before: Line | None = None
        self._wrapped = ""
        self._test: str | None = None
        self._test_function = self._test_source = ""

    def take(self, line: Line) -> bool:
        text = self._unboxed(line.text)
        rules = (self._dump, self._start, self._pytest, self._frame, self._exception, self._source, self._message)
        taken = any(rule(line, text) for rule in rules)
        if not taken and text:
            self._in_message = False
            self._gap += 1
            if self._gap > LONGEST_GAP:
                self._open = None
            if is_fence(line):
                # A traceback that has not come to its error by the end of its block is cut off.
                self._running, self._open = False, self._open if line.fenced else None
            if self._last and self._running and _PROGRESS.search(text):
                self._last.steps_after += 1
        self._before = line if text else self._before
        return taken or (self._test is not None and line.text.startswith("    "))

    def _unboxed(self, text: str) -> str:
        """Strip the margins of rich, of exception groups and of inline code. rich wraps long paths anywhere."""
        inner = text.strip().strip("│").strip().lstrip("|+` ").rstrip("` ")
        if not text.lstrip().startswith("│"):
            return inner
        space = " " if self._wrapped and inner.startswith("in ") else ""
        inner, self._wrapped = self._wrapped + space + inner, ""
        inner = re.sub(r"(\.py:\d+) ?in(?=[\w<])", r"\1 in ", inner)
        if re.fullmatch(r"(?:/|\w:\\)\S{1,400}(?: in?)?", inner):
            self._wrapped = inner
        return inner

    def _begin(self, line: Line, form: Literal["traceback", "frames", "bare", "dump"]) -> Passage:
        before = self._before or line
        ignored = bool(_HARMLESS.search(before.text)) and form == "traceback"
        # A logger prints its level on every line, or on the one line above the traceback.
        introduced = form == "traceback" and not line.prefix.logged and _CARRIES_ON.search(before.text)
        level = line.prefix.level or (before.prefix.level if introduced else "")
        ignored |= level in ("W", "D") or bool(self._linked and self._last and self._last.ignored)
        self._open = Passage(line, form, test=self._test, ignored=ignored)
        if self._last and self._handling:
            self._last.handled_by = self._open
        self._passages.append(self._open)
        self._in_message = self._linked = self._handling = False
        self._gap = 0
        return self._open

    def _finish(self, line: Line, message: str) -> None:
        passage = self._open or self._begin(line, "bare")
        if not passage.frames and (place := _PLACE_AFTER.match(message)):
            message, passage.frames = place["message"], [_Frame(place["file"], place["line"], "")]
        passage.line, passage.message = line, [message]
        self._open, self._last, self._in_message, self._running = None, passage, True, True

    def _dump(self, line: Line, text: str) -> bool:
        if dump := _DUMP.search(text):
            fatal = text[dump.start() :].replace(_WINDOWS_SEGFAULT, "Fatal Python error: Segmentation fault")
            self._begin(line, "dump").message.append(fatal)
            return True
        if _THREAD.match(text) and not (self._open and self._open.form == "dump"):
            self._begin(line, "dump")
        if self._open and self._open.form == "dump":
            if _THREAD.match(text) or text.startswith("File "):
                self._open.message.append(re.sub(r" in$", f" in {UNNAMED}", text))
                self._gap = 0
                return True
            if _EXCEPTION.match(text) or text.startswith("Extension modules") or is_fence(line):
                self._open = None
        return False

    def _start(self, line: Line, text: str) -> bool:
        if _LINK.match(text):
            self._linked, self._handling, self._in_message = True, text.startswith("During"), False
            self._open = None
        elif _START.search(text):
            self._begin(line, "traceback")
        else:
            return False
        return True

    def _pytest(self, line: Line, text: str) -> bool:
        """In pytest's long form a frame's place comes last: after its source, and after the error."""
        if text.startswith("_") and (title := _TEST.match(text)):
            self._test, self._open, self._in_message = title["name"], None, False
            self._test_quotes, self._test_function = line.prefix.quotes, ""
        elif _TEST_END.match(text) or is_fence(line):
            self._test, self._test_function, self._in_message = None, "", False
            return False
        elif summary := _TEST_SUMMARY.match(text):
            self._open = None
            self._begin(line, "bare").test = summary["name"]
            self._finish(line, _as_exception(summary["error"]))
        elif place := _TEST_PLACE.match(text):
            owner = self._last if place["type"] else self._open or self._begin(line, "traceback")
            if owner:
                owner.frames.append(_Frame(place["file"], place["line"], self._test_function, self._test_source))
                owner.form = "traceback"
            self._test_function, self._test_source, self._in_message = "", "", False
        elif error := _TEST_ERROR.match(text):
            said = error[1] or ""
            if self._in_message and self._last:
                self._last.message += [said][: LONGEST_MESSAGE - len(self._last.message)]
            elif self._test or self._open or _EXCEPTION.match(said) or said.startswith("assert "):
                self._finish(line, _as_exception(said))
        elif self._test and line.prefix.quotes > self._test_quotes:
            self._test_source = text
        elif self._test and (definition := _DEFINITION.match(text)):
            self._test_function = self._test_function or definition[1]
        else:
            # A test's source may be long, and its docstring may name exceptions.
            self._gap *= not self._test_function
            return bool(self._test_function)
        return True

    def _frame(self, line: Line, text: str) -> bool:
        if not text.startswith(("File ", "Cell ", "Input ", "<ipython")) and ".py" not in text:
            return False
        form, found = next(((n, m) for n, m in enumerate(f.match(text) for f in _FRAMES) if m), (0, None))
        if found is None:
            return False
        parts = found.groupdict()
        function = (parts.get("function") or "").rpartition(".")[2] if "function" in parts else "<module>"
        numbered = form > 0 and ": in" not in text
        passage = self._open or self._begin(line, "frames")
        # faulthandler has no comma before `in`, and puts the innermost frame first.
        is_dumped = passage.form == "frames" and re.search(r'", line \d+ in ', text)
        frame = _Frame(parts["file"], parts.get("line"), function, "" if is_dumped else None, numbered)
        passage.frames.insert(0 if is_dumped else len(passage.frames), frame)
        self._gap = 0
        return True

    def _exception(self, line: Line, text: str) -> bool:
        frames = self._open.frames if self._open else []
        # `BackendCompilerFailed: backend='inductor' raised:` goes on with the error that it wraps.
        if self._in_message and self._last and self._last.message[-1].endswith(":") and self._last.frames:
            return False
        found = _EXCEPTION.match(text if frames else text.lstrip('#*•-"` ').rstrip('*"'))
        if found is None and frames and not line.text.startswith("  ") and (frames[-1].source or ": " in text):
            found = None if _VERSION_LINE.match(text) else _ANY_CLASS.match(text)
        if found is None or not (frames or found["rest"].strip(" :")):
            return False
        in_code_span = not frames and line.text.lstrip("#*•- ").startswith("`")
        rest = found["rest"].partition("`")[0] if in_code_span else found["rest"]
        self._finish(line, found["type"] + rest.lstrip())
        return True

    def _source(self, line: Line, text: str) -> bool:
        if not (self._open and self._open.frames and text) or is_fence(line):
            return False
        frame = self._open.frames[-1]
        if marked := _MARKED_SOURCE.match(text):
            frame.line, frame.source = marked["line"], (marked["source"] or "").strip("│ ")
        elif frame.source is None and not frame.numbered and not self._gap and not _CONTEXT.match(text):
            frame.source = text
        else:
            return bool(_CONTEXT.match(text)) or line.text.lstrip().startswith("│")
        return True

    def _message(self, line: Line, text: str) -> bool:
        if self._last is None or not text:
            self._in_message &= self._last is not None and self._last.message[-1].endswith(":")
            return False
        message = self._last.message
        numbers = self._open is None and len(message) < 3 and _NUMBERS_FOLLOW.match(text)
        goes_on = self._in_message and line.prefix == self._last.line.prefix and not _PROGRESS.search(text)
        if not (goes_on or numbers) or len(message) >= LONGEST_MESSAGE or is_fence(line) or _ENDS_MESSAGE.match(text):
            return False
        message.append(text)
        self._in_message = True
        # Outside a code block, the reporter's own words may follow with no gap.
        return line.fenced or line.prefix.logged


def _as_exception(said: str) -> str:
    """pytest leaves out the type of a failed `assert`."""
    if _EXCEPTION.match(said) or _ANY_CLASS.match(said):
        return said
    return f"{'AssertionError' if said.startswith('assert ') else 'Exception'}: {said}"
