"""Counts a suite's tests while they run."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.guest import protocol
from lab.support.progress import Progress

POLL_SECONDS = 0.5


@contextmanager
def live_count(folder: Path, progress: Progress) -> Iterator[None]:
    stop, count = threading.Event(), _Count(folder / protocol.EVENTS_FILE)

    def follow() -> None:
        while not stop.wait(POLL_SECONDS):
            if text := count.update():
                progress.counted(text)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class _Count:
    def __init__(self, file: Path) -> None:
        self._file, self._offset = file, 0
        self._tests: dict[str, set[str]] = {name: set() for name in ("all", "done", "with findings", "not checked")}

    def update(self) -> str | None:
        """The count in words, if there is a suite."""
        # The run's own reading of the events reports any that are damaged.
        with suppress(OSError, ValueError, LookupError, TypeError):
            self._read_new_events()
        tests = self._tests
        others = [f"{len(tests[name]):,} {name}" for name in ("with findings", "not checked") if tests[name]]
        done = f"{len(tests['done'] & tests['all']):,} of {len(tests['all']):,} tests"
        return ", ".join([done, *others]) if tests["all"] else None

    def _read_new_events(self) -> None:
        # A container could put a link or a pipe in the file's place.
        if self._file.is_symlink() or not self._file.is_file():
            return
        with self._file.open("rb") as file:
            file.seek(self._offset)
            *lines, _ = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        for sent in map(json.loads, lines):
            if sent["type"] == protocol.TestsCollected.__name__:
                self._tests["all"].update(sent["event"]["tests"])
            for name in _COUNTED_AS.get(sent["type"], ()) if sent["test"] else ():
                self._tests[name].add(sent["test"])


_COUNTED_AS = {
    protocol.TestEnded.__name__: ("done",),
    protocol.TestOverdue.__name__: ("done", "not checked"),
    protocol.Unsupported.__name__: ("not checked",),
    protocol.Found.__name__: ("with findings",),
    protocol.ContextPoisoned.__name__: ("with findings",),
}
