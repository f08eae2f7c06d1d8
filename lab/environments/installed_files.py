"""Notices a cached environment or overlay whose files were purged, cut short or edited, so that it is built again.

A damaged package would fail, and that failure would pass for a verdict.
"""

import base64
import csv
import hashlib
import json
import os
from array import array
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_LISTING = "installed-files.json"
# uv unpacks a wheel's files within moments of one another.
_UNPACKING_NANOSECONDS = 50_000_000

# Each folder is checked once in a process, since a search prepares each environment twice.
_checked: set[str] = set()


def record_files(folder: Path) -> None:
    """Note the size and the time of every file of a folder that was just built."""
    paths = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        relative = os.path.relpath(parent, folder)
        paths += [f"{relative}/{name}" for name in files]
    listing = {"id": os.urandom(8).hex(), "digest": _digest(folder, paths), "top": _top_level(folder)}
    (folder / _LISTING).write_text("\n".join([json.dumps(listing), json.dumps(paths)]))
    _checked.add(str(listing["id"]))


def is_intact(folder: Path) -> bool:
    try:
        with (folder / _LISTING).open() as file:
            listing = json.loads(file.readline())
            # This part is cheap, and notices a package that a script of this very search has installed.
            if listing["top"] != _top_level(folder):
                return False
            if listing["id"] not in _checked and listing["digest"] != _digest(folder, json.loads(file.readline())):
                return False
    except (OSError, ValueError):
        return False
    _checked.add(listing["id"])
    return True


def _digest(folder: Path, paths: list[str]) -> str:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        states = (os.lstat(path, dir_fd=descriptor) for path in paths)
        facts = array("q", [state.st_size + state.st_mtime_ns for state in states])
    finally:
        os.close(descriptor)
    return hashlib.sha256(facts).hexdigest()


def _top_level(folder: Path) -> list[str]:
    return sorted(name for packages in _site_packages(folder) for name in os.listdir(packages) if name != "__pycache__")


def _site_packages(folder: Path) -> list[Path]:
    return [*folder.glob("lib/*/site-packages"), *folder.glob("site-packages")]


def damaged_packages(folder: Path) -> Iterator[str]:
    """The packages of a new install whose files differ from their wheel's record."""
    for packages in _site_packages(folder):
        records = {info: _record_of(info) for info in packages.glob("*.dist-info")}
        # Where two packages have the same file, either may have written it last.
        owners = Counter(row[0] for rows in records.values() for row in rows)
        for info, rows in records.items():
            unpacked = (info / "WHEEL").stat().st_mtime_ns if (info / "WHEEL").exists() else 0
            own_rows = (row for row in rows if owners[row[0]] == 1)
            if any(_is_damaged(f"{packages}/{path}", digest, size, unpacked) for path, digest, size in own_rows):
                yield info.name.partition("-")[0]


def _record_of(info: Path) -> list[list[str]]:
    """The path, the hash and the size of each file that came out of the wheel."""
    rows = csv.reader((info / "RECORD").read_text(errors="replace").splitlines())
    made_by_uv = ("../", "bin/", f"{info.name}/RECORD")
    return [row for row in rows if len(row) == 3 and not row[0].startswith(made_by_uv) and not row[0].endswith(".pyc")]


def _is_damaged(file: str, digest: str, size: str, unpacked: int) -> bool:
    try:
        state = os.stat(file)
    except OSError:
        return True
    if size and size != str(state.st_size):
        return True
    # To hash all of torch takes seconds, so only a shared file that was written after its wheel was unpacked is hashed.
    if state.st_nlink == 1 or state.st_mtime_ns <= unpacked + _UNPACKING_NANOSECONDS:
        return False
    with open(file, "rb") as content:
        found = base64.urlsafe_b64encode(hashlib.file_digest(content, "sha256").digest())
    return digest != f"sha256={found.decode().rstrip('=')}"
