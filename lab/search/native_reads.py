"""Watches which of the user's files a probe reads. The guest sees Python's reads, but not those of native code.

The kernel reports reads by folder, whichever process makes them. So this watches the working directory, the script's
folder and every path that the script names. A read by another program only makes a stored verdict expire sooner.
"""

import ctypes
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.guest.protocol import FileUsed, state_of
from lab.support.paths import cache_folder, runs_folder

MOST_FOLDERS = 1_000

_IN_CLOSE_NOWRITE, _IN_CREATE, _IN_ISDIR = 0x10, 0x100, 0x40000000
_IN_MODIFY, _IN_MOVE, _IN_DELETE = 0x2, 0x40 | 0x80, 0x200
_IN_CHANGED = _IN_MODIFY | _IN_MOVE | _IN_CREATE | _IN_DELETE
_EVENT = struct.Struct("iIII")
# The kernel queues 16,384 events, each with a name of up to 256 bytes.
_QUEUE_BYTES = 1 << 23
_PATH_IN_QUOTES = re.compile(rb"""["']((?:/|~/|\.\./)[^"'\0\n{]{1,200})""")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/")


class NativeReads:
    """What was read within `watching`."""

    def __init__(self) -> None:
        self.files: list[FileUsed] = []
        self.is_complete = True
        """False if the kernel has refused a watch or dropped events, or if a file that was read has also changed."""

    @contextmanager
    def watching(self, script: Path, content: bytes) -> Iterator[None]:
        libc = ctypes.CDLL(None)
        events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if events < 0:
            self.is_complete = False
            yield
            return
        with open(events, "rb", buffering=0) as queue:
            watched = _folders_near(script, content)
            wanted = _IN_CLOSE_NOWRITE | _IN_CHANGED
            folders = {libc.inotify_add_watch(events, bytes(each), wanted): each for each in watched}
            yield
            seen = list(_events_in(queue.read(_QUEUE_BYTES) or b"", folders))
            read = {path for path, mask in seen if path and mask & _IN_CLOSE_NOWRITE} - {script}
            self.files = [FileUsed(str(path), state_of(str(path), is_listing=False), False, False) for path in read]
            # A file may also have changed while the states were taken.
            seen += _events_in(queue.read(_QUEUE_BYTES) or b"", folders)
        changed = {path for path, mask in seen if mask & _IN_CHANGED} - _temporary_files(seen)
        # The watch -1 stands for a refusal.
        self.is_complete = -1 not in folders and all(path for path, _ in seen) and not read & changed


def _events_in(events: bytes, folders: dict[int, Path]) -> Iterator[tuple[Path | None, int]]:
    """Each event's file and mask. The file is None where the queue has overflowed."""
    end = 0
    while end < len(events):
        watch, mask, _, length = _EVENT.unpack_from(events, end)
        end += _EVENT.size + length
        if watch == -1:
            yield None, mask
        elif length and not mask & _IN_ISDIR:
            yield folders[watch] / os.fsdecode(events[end - length : end].rstrip(b"\0")), mask


def _temporary_files(events: list[tuple[Path | None, int]]) -> set[Path]:
    """Those that were there neither before the probe nor after it."""
    first_masks = dict(reversed(events))
    return {path for path, mask in first_masks.items() if path and mask & _IN_CREATE and not path.exists()}


def _folders_near(script: Path, content: bytes) -> list[Path]:
    """The nearest come first. Hidden folders, environments and the lab's own are left out."""
    named = [os.path.abspath(os.path.expanduser(os.fsdecode(path))) for path in _PATH_IN_QUOTES.findall(content)]
    starts = [path if os.path.isdir(path) else os.path.dirname(path) for path in named if not path.startswith(_SYSTEM)]
    found = list(dict.fromkeys([Path.cwd(), script.parent, *(Path(each) for each in starts if each != "/")]))
    seen = {*found, runs_folder(), cache_folder("")}
    for folder in found:
        with suppress(OSError):
            for entry in os.scandir(folder) if len(found) < MOST_FOLDERS else ():
                is_users = not entry.name.startswith((".", "__pycache__", "lab-", "site-packages"))
                if is_users and entry.is_dir() and Path(entry) not in seen:
                    found.append(Path(entry))
    return [folder for folder in found[:MOST_FOLDERS] if os.access(folder, os.R_OK)]
