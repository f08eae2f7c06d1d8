"""A report's text: all of a short one, and the parts that matter of a long log, in bounded memory."""

import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from lab.support.errors import UsageError
from lab.support.inputs import encoding_of, finite

# A file of this size takes about a minute to search. A pipe of this size is copied in about a second.
LARGEST_FILE, LARGEST_PIPE = 2_000_000_000, 250_000_000
# A text up to this size is read whole. It is far above anything that a person pastes.
BLOCK = 500_000
# This much of each end is kept, since a log starts with the environment and ends with the fatal error.
ENDS = 150_000
# A traceback stands before its error, and those of eight ranks may be mingled.
BEFORE, AFTER = 60_000, 12_000
# Lines that differ only in their numbers count as one. The first few distinct ones hold the first failure.
LINES_PER_LANDMARK = 8
LOOKS_PER_BLOCK = 400
# Each kind has words of its own here, so that a flood of harmless errors cannot crowd it out.
LANDMARKS = (
    *("Error:", "Exception:", "AssertionError", "Traceback (most", "Fatal Python error", "========= Invalid"),
    *("illegal memory", "illegal instruction", "misaligned address", "device-side assert", "launch failure"),
    *("out of memory", "no kernel image", "out of resource", "undefined symbol", "Watchdog caught", "Race reported"),
    *("Segmentation fault", "SIGSEGV", "are not close", "Not equal to tolerance"),
    *("Successfully installed", "PyTorch version", "torch==", "\ntorch  ", "platform linux"),
)
_NUMBERS = re.compile(r"\d+")
_NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
# About a tenth of compressed data is control characters, and a log has almost none.
MOST_CONTROL_CHARACTERS = 0.02


@dataclass(frozen=True)
class Excerpt:
    """A part of a report that is worth reading closely."""

    first_line: int
    text: str


def read_excerpts(file: str) -> list[Excerpt]:
    """The parts of a file that are worth reading closely. `-` is standard input, and an address is fetched."""
    name, path = "Standard input" if file == "-" else file, Path(file).expanduser()
    if file != "-" and (path.is_dir() or not path.exists()):
        if re.match(r"https?://", file):
            # requests takes a tenth of a second to import.
            from lab.triage.github import issue_text

            return excerpts_of(io.StringIO(issue_text(file), newline=None), name)
        why = f"{file} is a folder. Name one report or log." if path.exists() else f"There is no file {file}."
        raise UsageError(why)
    if file == "-" and sys.stdin is None:
        raise UsageError("Standard input is closed.")
    with (
        open(sys.stdin.fileno() if file == "-" else path, "rb", closefd=file != "-") as source,
        finite(source, name, "a report", of_a_file=LARGEST_FILE, of_a_pipe=LARGEST_PIPE) as stream,
    ):
        start = stream.read(4)
        stream.seek(-len(start), io.SEEK_CUR)
        with io.TextIOWrapper(stream, encoding_of(start), errors="replace") as text:
            return excerpts_of(text, name)


def excerpts_of(stream: TextIO, name: str) -> list[Excerpt]:
    first = stream.read(BLOCK)
    # A log that was truncated while in use has a hole of NULs.
    sample = re.sub("\0{64,}", "", first)[:20_000]
    is_all_nuls = first and not sample and len(first) < BLOCK
    if is_all_nuls or len(_NOT_TEXT.findall(sample)) > MOST_CONTROL_CHARACTERS * len(sample):
        raise UsageError(f"{name} is binary, not text. Unpack an archive first, and copy the text out of a screenshot.")
    excerpts = [Excerpt(1, first)] if len(first) < BLOCK else _joined(_kept_parts(first, stream))
    if not any(excerpt.text.strip() for excerpt in excerpts):
        raise UsageError(f"{name} is empty.")
    return excerpts


def _kept_parts(block: str, stream: TextIO) -> Iterator[tuple[int, int, str]]:
    """Yield the offset, line number and text of each part to keep. The parts may overlap."""
    seen: dict[str, set[str]] = defaultdict(set)
    earlier, offset, line = "", 0, 1
    while block:
        later = stream.read(BLOCK)
        text = earlier + block + later[:AFTER]
        spans = [(0, ENDS)] if not earlier else []
        landmarks = _new_landmarks(text, len(earlier), len(earlier + block), seen)
        spans += [(max(0, at - BEFORE), at + AFTER) for at in landmarks]
        spans += [] if later else [(max(0, len(text) - ENDS), len(text))]
        for start, end in spans:
            yield offset + start, line + text.count("\n", 0, start), text[start:end]
        dropped = max(0, len(earlier) + len(block) - ENDS)
        offset, line = offset + dropped, line + text.count("\n", 0, dropped)
        earlier, block = text[dropped : len(earlier) + len(block)], later


def _new_landmarks(text: str, start: int, end: int, seen: dict[str, set[str]]) -> Iterator[int]:
    """Yield the position of each landmark whose line differs from those seen before."""
    for landmark in LANDMARKS:
        at = start
        for _ in range(LOOKS_PER_BLOCK):
            if len(seen[landmark]) >= LINES_PER_LANDMARK or (at := text.find(landmark, at, end + len(landmark))) < 0:
                break
            words = text[max(0, at - 20) : at].rpartition("\n")[2] + text[at : at + 50].partition("\n")[0]
            if (shape := _NUMBERS.sub("0", words)) not in seen[landmark]:
                seen[landmark].add(shape)
                yield at
            at += len(landmark)


def _joined(parts: Iterator[tuple[int, int, str]]) -> list[Excerpt]:
    excerpts: list[Excerpt] = []
    end = -1
    for offset, line, text in sorted(parts):
        if offset > end:
            excerpts.append(Excerpt(line, text))
        else:
            excerpts[-1] = Excerpt(excerpts[-1].first_line, excerpts[-1].text + text[end - offset :])
        end = max(end, offset + len(text))
    return excerpts
