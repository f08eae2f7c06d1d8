"""Shows a running search: its range of versions, and the verdicts so far."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from lab.cli.known_secrets import known_secrets
from lab.cli.terminal import MILESTONE, VERDICT_STYLES
from lab.results.summary import MARKS, plain, short
from lab.support.progress import Progress


def strip(versions: Sequence[str], verdicts: Mapping[str, str], running: str | None = None) -> Text:
    text = Text(f"{short(plain(versions[0]))} ")
    for version in versions:
        verdict = verdicts.get(version)
        mark = ("▸", "bold") if version == running else (MARKS[verdict], VERDICT_STYLES.get(verdict or "", "dim"))
        text.append(*mark)
    return text.append(f" {short(plain(versions[-1]))}")


class SearchView(Progress):
    """Prints a line for each probe, and for each step that can take long."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True, highlight=False)
        self._secrets = known_secrets()
        self._last_detail = ""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause the display while a summary is printed."""
        self._console.print()
        yield

    def safe(self, text: str) -> str:
        return short(plain(self._secrets.hide(text)))

    def searching(self, title: str, versions: Sequence[str]) -> None:
        self._console.print(Text(self.safe(title + (f", {len(versions)} versions" if versions else "")), "bold"))

    def detail(self, line: str) -> None:
        if line.lstrip().startswith(("Building", "Step", "Waiting")) and line != self._last_detail:
            self._last_detail = line
            self._console.print(Text(f"    {self.safe(line.strip())}"))

    def probed(self, name: str, verdict: str, reason: str) -> None:
        word = (f"{verdict:<13}", VERDICT_STYLES[verdict])
        self._console.print(Text.assemble(f"  {self.safe(name):<12} ", word, f" {self.safe(reason)[:160]}"))


class _Live(SearchView):
    def __init__(self) -> None:
        super().__init__()
        self._versions: Sequence[str] = ()
        self._verdicts: dict[str, str] = {}
        self._running: str | None = None
        self._spinner = Spinner("dots")
        self.display = Live(console=self._console, transient=True, get_renderable=self._picture)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._versions = ()
        self.display.stop()
        with super().paused():
            yield
        self.display.start()

    def _picture(self) -> Group:
        return Group(*([strip(self._versions, self._verdicts, self._running)] if self._versions else []), self._spinner)

    def searching(self, title: str, versions: Sequence[str]) -> None:
        super().searching(title, versions)
        self._versions, self._verdicts = versions, {}

    def probing(self, name: str) -> None:
        self._running = name
        self.stage("Starting")

    def stage(self, text: str) -> None:
        self._spinner.text = Text(self.safe(f"{self._running}: {text}" if self._running else text))

    def detail(self, line: str) -> None:
        if MILESTONE.match(line):
            self.stage(line.strip())

    def probed(self, name: str, verdict: str, reason: str) -> None:
        super().probed(name, verdict, reason)
        self._running = None
        if self._verdicts.get(name) != "reproduced":
            self._verdicts[name] = verdict


@contextmanager
def shown_search() -> Iterator[SearchView]:
    if not sys.stderr.isatty():
        yield SearchView()
        return
    view = _Live()
    with view.display:
        yield view
