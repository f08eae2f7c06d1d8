"""The file that a shrink keeps up to date while it works."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

from lab.support.outputs import NotOurs, require_free, write_file
from lab.support.secrets import Secrets


class ScriptFile:
    """If someone else saves a file under its name meanwhile, or edits it, the script moves to the next free name."""

    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.path, self._secrets = path, secrets
        self._others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        self._written: bytes | None = None

    def write(self, text: str | bytes) -> Path:
        while True:
            try:
                self._written = write_file(self.path, text, self._secrets, self._is_as_written)
            except NotOurs:
                self.path, self._written = next(each for each in self._others if not os.path.lexists(each)), None
            else:
                return self.path

    def remove(self) -> None:
        with suppress(NotOurs):
            require_free(self.path, self._is_as_written)
            self.path.unlink(missing_ok=True)

    def _is_as_written(self, path: Path) -> bool:
        written = self._written
        return written is not None and path.stat().st_size == len(written) and path.read_bytes() == written
