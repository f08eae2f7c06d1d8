"""How slow work tells the command line, and the install log, what it is doing."""

from collections.abc import Sequence


class Progress:
    """Receives progress events and ignores them. The command line has subclasses that show them."""

    def stage(self, text: str) -> None:
        """A new step has begun."""

    def detail(self, line: str) -> None:
        """The tool that does the step has printed a line."""

    def warn(self, text: str) -> None:
        """Show a warning that must stay in view while the next steps run."""
        self.detail(text)

    def counted(self, text: str) -> None:
        """Show how far a test suite has come. This is called repeatedly while it runs."""

    def searching(self, title: str, versions: Sequence[str]) -> None:
        """A search has begun. `versions` is empty unless it runs along an ordered range."""

    def probing(self, name: str) -> None:
        """A probe has begun."""

    def probed(self, name: str, verdict: str, reason: str) -> None:
        """A probe has ended."""


class Transcript(Progress):
    """Passes progress on, and keeps it for the result folder."""

    def __init__(self, listener: Progress) -> None:
        self._listener = listener
        self.lines: list[str] = []

    def stage(self, text: str) -> None:
        self.lines.append(f"# {text}")
        self._listener.stage(text)

    def detail(self, line: str) -> None:
        self.lines.append(line)
        self._listener.detail(line)

    def warn(self, text: str) -> None:
        self.lines.append(f"# {text}")
        self._listener.warn(text)
