"""Writes the files that a user gets: results, scripts, archives and comments.

Each goes through `write_file`, which hides the known secrets and never touches a file that the lab did not make.
"""

import os
import secrets as randomness
from collections.abc import Callable
from pathlib import Path

from lab.support.errors import UsageError
from lab.support.secrets import Secrets

IsOurs = Callable[[Path], bool]


class NotOurs(UsageError):
    """A file is in the way, and the lab did not make it or someone has changed it since."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists, and the lab never overwrites another's file. Choose another name.")


def require_free(path: Path, is_ours: IsOurs = lambda _: False) -> None:
    """Raise NotOurs unless the path is free or holds the lab's own file. A symbolic link never counts as that."""
    if os.path.lexists(path) and (path.is_symlink() or not path.is_file() or not is_ours(path)):
        raise NotOurs(path)


def write_file(path: Path, content: str | bytes, secrets: Secrets | None, is_ours: IsOurs = lambda _: False) -> bytes:
    """Returns what was written. `secrets` is None only for a format whose strings have each been hidden already."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    data = secrets.hide_in_bytes(data) if secrets else data
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _create(path, data)
    except FileExistsError:
        partial = path.with_name(f".partial-{randomness.token_hex(8)}")
        _create(partial, data)
        try:
            require_free(path, is_ours)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return data


def _create(path: Path, data: bytes) -> None:
    """The file system refuses a name that is taken, so no file can appear between a check and the write."""
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise
