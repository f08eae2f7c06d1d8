"""A content-addressed cache under `LAB_CACHE_DIR`. An entry appears in one rename, so it is whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from lab.support.paths import cache_folder
from lab.support.progress import Progress


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def recall(shelf: str, key: str) -> Any:
    """Return what `remember` stored, or None if it is absent or has expired."""
    try:
        entry = json.loads((cache_folder(shelf) / f"{key}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return entry["value"] if entry["expires"] is None or time.time() < entry["expires"] else None


def remember(shelf: str, key: str, value: object, *, seconds: float | None = None) -> None:
    folder = cache_folder(shelf)
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".partial", delete=False) as partial:
        json.dump({"value": value, "expires": None if seconds is None else time.time() + seconds}, partial)
    os.replace(partial.name, folder / f"{key}.json")


@contextmanager
def only_builder(shelf: str, key: str, progress: Progress) -> Iterator[None]:
    lock = _builders_lock(shelf, key)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.stage("Waiting for another run that is building the same thing")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def cached_folder(
    shelf: str,
    key: str,
    build: Callable[[Path], None],
    progress: Progress,
    *,
    intact: Callable[[Path], bool] = Path.is_dir,
) -> Iterator[Path]:
    """Yield the folder that `build` fills. It is built at most once, and marked as in use while the block runs."""
    folder = cache_folder(shelf) / key
    with only_builder(shelf, key, progress):
        if not (folder.is_dir() and intact(folder)):
            _rebuild(folder, build)
        in_use = os.open(folder, os.O_RDONLY)
        fcntl.flock(in_use, fcntl.LOCK_SH)
    try:
        yield folder
    finally:
        os.close(in_use)


def discard(entry: Path) -> bool:
    """Remove a cache entry. Returns False if a run is building or using it."""
    if not entry.is_dir():
        entry.unlink(missing_ok=True)
        return True
    try:
        with _builders_lock(entry.parent.name, entry.name.partition(".")[0]).acquire(blocking=False):
            descriptor = os.open(entry, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            finally:
                os.close(descriptor)
            # The entry is renamed first, so that an interrupted removal does not leave one that looks complete.
            shutil.rmtree(entry.rename(entry.with_name(f"{entry.name}.partial")))
    except (Timeout, BlockingIOError):
        return False
    return True


def _builders_lock(shelf: str, key: str) -> BaseFileLock:
    return FileLock(cache_folder("locks") / f"{shelf}-{key}.lock")


def _rebuild(folder: Path, build: Callable[[Path], None]) -> None:
    # Each build gets a new folder, because the installer of a killed run may still be writing to the last one.
    for leftover in folder.parent.glob(f"{folder.name}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.", suffix=".partial", dir=folder.parent))
    try:
        build(partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
