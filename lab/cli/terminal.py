"""Progress on stderr, and the pieces that summaries are made of."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from lab.cli.known_secrets import known_secrets
from lab.results.summary import plain
from lab.support.progress import Progress

if TYPE_CHECKING:
    from rich.text import Text

Row = tuple[str, "str | Text"]

# The lines of a tool's output that show that a long step is moving.
MILESTONE = re.compile(r"\s*(Downloading|Building|Built|Installed|Step|Pulled|Waiting) ")

SECONDS_BETWEEN_LOGGED_COUNTS = 15

VERDICT_STYLES = {"reproduced": "red", "clean": "green", "untestable": "yellow", "other-failure": "magenta"}


def short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


class _Shown(Progress):
    def __init__(
        self, show_stage: Callable[[str], None], show_detail: Callable[[str], None], seconds_between_counts: float = 0
    ) -> None:
        self._show_stage, self._show_detail = show_stage, show_detail
        self._secrets = known_secrets()
        self._seconds_between_counts, self._next_count = seconds_between_counts, 0.0

    def stage(self, text: str) -> None:
        self._show_stage(plain(self._secrets.hide(text)))

    def detail(self, line: str) -> None:
        if MILESTONE.match(line):
            self._show_detail(plain(self._secrets.hide(line.strip())))

    def warn(self, text: str) -> None:
        print(plain(self._secrets.hide(text)), file=sys.stderr)

    def counted(self, text: str) -> None:
        if time.monotonic() >= self._next_count:
            self._next_count = time.monotonic() + self._seconds_between_counts
            self._show_detail(text)


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Show progress as one live line on a terminal, or as a line for each step in a log."""
    if not sys.stderr.isatty():
        write = partial(print, file=sys.stderr)
        yield _Shown(write, lambda line: write(f"  {line}"), SECONDS_BETWEEN_LOGGED_COUNTS)
        return
    from rich.console import Console
    from rich.progress import Progress as Display
    from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", style="dim", markup=False),
    )
    with Display(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("Starting", total=None, detail="")
        yield _Shown(
            lambda text: display.update(task, description=text, detail=""),
            lambda line: display.update(task, detail=line),
        )


def show_report(word: str, style: str, headline: str, rows: Iterable[Row]) -> None:
    """Print a coloured word and a sentence, then labelled rows. No line is wrapped, so each can be copied."""
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True, highlight=False)
    hide = known_secrets().hide
    console.print(Text.assemble((word, f"bold {style}"), ": ", (plain(hide(headline)), "bold")))
    console.print()
    previous = None
    for label, text in rows:
        shown = plain(hide(text)) if isinstance(text, str) else text
        console.print(Text.assemble((f"  {label if label != previous else '':<9} ", "dim"), shown))
        previous = label
