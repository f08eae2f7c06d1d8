"""A file of accepted findings. Each line names a finding or an unchecked test, as a run's own `findings.txt` does."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from lab.model.vocabulary import Kind
from lab.support.errors import UsageError
from lab.support.inputs import read_input, utf8_text

LARGEST_FILE = 10_000_000
UNCHECKED_TEST = "untestable"


@dataclass(frozen=True)
class Accepted:
    """The findings and the unchecked tests that do not fail a run."""

    lines: tuple[str, ...] = ()
    path: str = ""
    """The path is kept as the user typed it."""


def line_for_unchecked(test: str) -> str:
    return " ".join([UNCHECKED_TEST, *test.split()])


def read_accepted(file: str) -> Accepted:
    path = Path(file).expanduser()
    if not path.is_file():
        raise UsageError(f"--accept takes a file of findings, and there is no {file}.")
    text = utf8_text(read_input(path, LARGEST_FILE, "accepted findings"), file, "Save it as UTF-8.")
    lines = []
    for number, words in enumerate(map(str.split, text.splitlines()), 1):
        if not words or words[0].startswith("#"):
            continue
        if words[0] not in (*get_args(Kind), UNCHECKED_TEST) or len(words) == 1:
            raise UsageError(f"Line {number} of {file} names no finding. Copy lines from a result's findings.txt.")
        lines.append(" ".join(words))
    return Accepted(tuple(lines), file)
