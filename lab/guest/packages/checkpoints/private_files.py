"""Files that exist only for this run, and the rules for which of the job's writes go there.

Once a run lacks values, its checkpoints are worthless, and it must not harm real ones. So a path can have a private
twin in the run's own folder, which every Python process of the run sees in its place. A twin that links to `_DELETED`
hides the real file. Twins are filed under the inode of their folder, so they follow it through links and renames.
"""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import FileIO
from itertools import islice
from os import access, lstat, mkdir, readlink, rename, scandir, symlink, unlink
from os import stat as real_stat
from typing import IO, Any

from ...protocol import LEFTOVERS_FILE, PRIVATE_FOLDER, ValuesMissing, twins_folder_name
from ...reporting import OUTPUT, sent_types, unchecked, unsupported

ROOT = os.path.join(OUTPUT, PRIVATE_FOLDER)
MARKER = b"gpu-repro-lab-left-out-the-values"
"""Every outline has this near its end."""
_LACKS_VALUES = os.path.join(ROOT, "lacks-values")
_DELETED = os.path.join(ROOT, "deleted")
_NEVER_PRIVATE = (f"{OUTPUT}/", f"{sys.prefix}/lib/", "/proc/", "/sys/", "/dev/null", "/dev/std", "/dev/fd/")

_WEIGHTS = re.compile(
    r".*\.(safetensors|distcp|ckpt|pt[2eh]?|gguf|onnx)|.*(model|optimizer|scheduler|args).*\.(bin|pkl|npz)"
)
_STARTS_LIKE_WEIGHTS = re.compile(rb'PK\x03\x04.*/data\.pkl|\x80.\x8a\nl\xfc\x9cF|.{4}\0{4}\{"', re.DOTALL)
# Only checkpoints have such files, and a resume trusts the ones that point to them.
_ALWAYS_PRIVATE = re.compile(
    r".*\.(safetensors|distcp|ckpt|metadata|index\.json)|latest(_checkpointed_iteration\.txt)?"
)
_DESCRIBES_WEIGHTS = re.compile(
    r".*(config|state|args|index|token|vocab|merges|template|piece).*\.(json|yaml|txt|jinja|model)"
    r"|.*\.(pkl|bin|msc)|\.metadata|README\.md|latest.*|last|best"
)
_STEP_FOLDER = re.compile(r"^(?=\D+\d)([-_=.]?(tmp|global|checkpoint|ckpt|steps?|epochs?|iter|\d))+$", re.IGNORECASE)
# Other programs read these while the job runs, so a new one has to be on the disk until then.
_EXPORTED = (".gguf", ".onnx", ".pt2", ".pte")
# A folder of data may have millions.
_MOST_ENTRIES = 500

_own: set[str] = set()
"""The twins' paths for the real files that this process has made since values went missing."""


def lacks_values() -> bool:
    """Whether any process of the run does."""
    if ValuesMissing in sent_types and not access(_LACKS_VALUES, os.F_OK):
        start_protecting()
    return access(_LACKS_VALUES, os.F_OK)


def is_active() -> bool:
    """Whether there may be twins. A download can make some in a run that never reads them, and so lacks no values."""
    return lacks_values() if ValuesMissing in sent_types else access(ROOT, os.F_OK)


def start_protecting() -> None:
    _make_folders(ROOT, _LACKS_VALUES)


def _make_folders(*folders: str) -> None:
    for folder in folders:
        with suppress(FileExistsError):
            mkdir(folder)


def twins_in(folder: Any, dir_fd: int | None = None) -> str:
    return f"{ROOT}/{twins_folder_name(real_stat(folder, dir_fd=dir_fd))}"


class Place:
    """A path that the job has named, with its twin. `twin` is empty for a path that can have none."""

    def __init__(self, given: Any, dir_fd: int | None = None) -> None:
        self.given, self.path, self.folder, self.name, self.twin = given, "", "", "", ""
        # `shutil.rmtree` names each file relative to its folder's descriptor.
        self.goes_with_its_folder = dir_fd is not None
        with suppress(OSError, TypeError, ValueError):
            self.path = os.fsdecode(given)
            if not self.path.startswith(_NEVER_PRIVATE):
                if dir_fd is not None:
                    self.path = os.path.join(f"/proc/self/fd/{dir_fd}", self.path)
                folder, self.name = os.path.split(self.path.rstrip("/"))
                self.folder = folder or "."
                if self.name not in ("", ".", ".."):
                    self.twin = f"{twins_in(self.folder)}/{self.name}"

    @property
    def has_twin(self) -> bool:
        return bool(_mode(self.twin))

    @property
    def is_hidden(self) -> bool:
        return is_deletion(self.twin)

    @property
    def is_on_disk(self) -> bool:
        return bool(_mode(self.path))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(_mode(self.path))

    @property
    def is_protected(self) -> bool:
        """Whether the file on the disk is part of a real checkpoint."""
        if not self._is_an_earlier_file:
            return False
        return _is_weights(self.path) or bool(_DESCRIBES_WEIGHTS.fullmatch(self.name) and self._is_near_weights)

    @property
    def must_be_kept(self) -> bool:
        """A deletion of a checkpoint's folder spares even the files whose names say nothing."""
        is_a_part = self.goes_with_its_folder or _STEP_FOLDER.search(os.path.basename(self.folder))
        return self.is_protected or bool(is_a_part and self._is_an_earlier_file and self._is_near_weights)

    @property
    def is_written_privately(self) -> bool:
        if not (self.twin and lacks_values()):
            return self.has_twin
        # A new config can change how the real weights beside it load.
        is_new_config = self.name.endswith("config.json") and holds_weights(self.folder, depth=0)
        return self.has_twin or self.is_protected or is_new_config or bool(_ALWAYS_PRIVATE.fullmatch(self.name))

    @property
    def _is_an_earlier_file(self) -> bool:
        return bool(self.twin) and self.twin not in _own and self.is_on_disk and not self.is_folder and lacks_values()

    @property
    def _is_near_weights(self) -> bool:
        """In a step's folder, the config may lie in one inner folder and the weights in another."""
        parent = os.path.dirname(os.path.realpath(self.folder))
        is_a_step = _STEP_FOLDER.search(os.path.basename(parent))
        return holds_weights(self.folder) or holds_weights(parent, depth=2 if is_a_step else 0)

    def to_read(self) -> Any:
        if not self.has_twin:
            return self.given
        if self.is_hidden:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.given)
        return self.twin

    def to_write(self, *, keeps_content: bool = False) -> Any:
        if not self.is_written_privately:
            if not self.is_on_disk:
                self.claim()
            return self.given
        current = self.twin if self.has_twin else self.path
        if not (keeps_content and access(current, os.F_OK)):
            return self.fresh_twin()
        if is_outline(current) or (_is_weights(current) and (current != self.twin or stat.S_ISLNK(_mode(current)))):
            unsupported(f"the job opens the checkpoint {self.name} to edit it in place, in a run that lacks values")
        if current != self.twin:
            with FileIO(current) as real, FileIO(self.fresh_twin(), "w") as copy:
                copy.write(real.read())
        return self.twin

    def claim(self) -> None:
        """The job has made this file without values, so it may replace and delete it."""
        if lacks_values():
            _own.add(self.twin)
            if self.name.endswith(_EXPORTED):
                self.remove_after_the_run()

    def remove_after_the_run(self) -> None:
        """This does nothing to a file that was there before values went missing."""
        if self.twin and self.twin in _own:
            with open(os.path.join(ROOT, LEFTOVERS_FILE), "ab", buffering=0) as file:
                file.write(os.fsencode(os.path.join(os.path.realpath(self.folder), self.name)) + b"\0")

    def fresh_twin(self) -> str:
        if self.is_protected:
            unchecked("The job would have replaced or deleted files of a real checkpoint. They were left as they are.")
        _make_folders(os.path.dirname(self.twin))
        with suppress(FileNotFoundError):
            unlink(self.twin)
        return self.twin

    def hide(self) -> None:
        twin = self.fresh_twin()
        if self.is_on_disk:
            with suppress(FileExistsError):
                symlink(_DELETED, twin)

    def note_new_folder(self) -> None:
        if _STEP_FOLDER.search(self.name) and lacks_values():
            self.claim()
            self.remove_after_the_run()


def to_read(path: Any) -> Any:
    return Place(path).to_read() if is_active() else path


def to_write_privately(path: Any) -> Any:
    """For a writer of checkpoints that opens the file itself."""
    place = Place(path)
    if not (place.twin and lacks_values()):
        return place.to_write()
    report_saved()
    return place.fresh_twin()


@contextmanager
def creating(path: str) -> Iterator[IO[bytes]]:
    """Write a path's twin. Several ranks may do so at once, and none sees half a file."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft, twin = os.path.join(new_folder(), "draft"), Place(path).twin
    _make_folders(os.path.dirname(twin))
    with open(draft, "wb") as file:
        yield file
    rename(draft, twin)


def new_folder() -> str:
    _make_folders(ROOT, folder := os.path.join(ROOT, os.urandom(8).hex()))
    return folder


def report_saved() -> None:
    unchecked("The job saved a checkpoint without values. It could load it again, but it was not kept.")


def is_deletion(twin: str) -> bool:
    return stat.S_ISLNK(_mode(twin)) and readlink(twin) == _DELETED


def is_outline(path: Any) -> bool:
    """For a path that has already been resolved to its twin, if it has one."""
    return MARKER in _bytes_of(path, from_the_end=True)


@cache
def _holds_weights(identity: str, folder: str, depth: int) -> bool:
    with suppress(OSError), scandir(folder) as listing:
        entries = list(islice(listing, _MOST_ENTRIES))
        names = [each.name for each in entries if f"{identity}/{each.name}" not in _own]
        if "model_index.json" in names or any(map(_WEIGHTS.fullmatch, names)):
            return True
        return depth > 0 and any(holds_weights(each.path, depth - 1) for each in entries if each.is_dir())
    return False


def holds_weights(folder: str, depth: int = 2) -> bool:
    try:
        return _holds_weights(twins_in(folder), folder, depth)
    except OSError:
        return False


def _is_weights(path: str) -> bool:
    return bool(_WEIGHTS.fullmatch(os.path.basename(path)) or _STARTS_LIKE_WEIGHTS.match(_bytes_of(path)))


def _bytes_of(path: Any, *, from_the_end: bool = False) -> bytes:
    with suppress(OSError, TypeError, ValueError):
        status = real_stat(path)
        # Opening a pipe would block.
        if stat.S_ISREG(status.st_mode):
            with FileIO(path) as file:
                return os.pread(file.fileno(), 1024, max(0, status.st_size - 1024) if from_the_end else 0)
    return b""


def _mode(path: str) -> int:
    try:
        return lstat(path).st_mode
    except (OSError, ValueError):
        return 0
