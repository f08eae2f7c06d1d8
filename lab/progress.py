"""How slow work tells the command line, and the install log, what it is doing."""


class Progress:
    """Hears nothing; the command line overrides it."""

    def stage(self, text: str) -> None:
        """A new step has begun."""

    def detail(self, line: str) -> None:
        """A line of output from the tool that does the step."""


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
