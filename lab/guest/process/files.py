"""Reports the user's files that a script and its children read or look for, since a stored verdict depends on them."""

from __future__ import annotations

import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..protocol import FileUsed, state_of
from ..reporting import OUTPUT, send
from ..reporting.frames import GUEST_FOLDER
from ..reporting.own_errors import forwards_a_call
from ..settings import SETTINGS

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL

_watcher: _Watcher | None = None


def watch(script: str) -> None:
    global _watcher
    if _watcher is None:
        _watcher = _Watcher(script)
        sys.addaudithook(_watcher.audit)
        sys.meta_path.append(_watcher)
        # These raise no audit event.
        for name in ("stat", "lstat", "access"):
            _watch_lookups(name, _watcher)


def _watch_lookups(name: str, watcher: _Watcher) -> None:
    original = getattr(os, name)
    watched = _Lookup(original, watcher)
    for support in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in support:
            support.add(watched)
    setattr(os, name, watched)


class _Lookup:
    """Like the built-in function that it wraps, it does not become a method when a class holds it."""

    def __init__(self, original: Callable[..., Any], watcher: _Watcher) -> None:
        self.__wrapped__, self.__name__, self._watcher = original, original.__name__, watcher

    @forwards_a_call
    def __call__(self, path: object, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            self._watcher.report(path)
        return self.__wrapped__(path, *args, **kwargs)


class _Watcher:
    def __init__(self, script: str) -> None:
        self._local = tuple(os.path.join(folder, "") for folder in (os.getcwd(), os.path.dirname(script)))
        # Packages are known by their pins. The rest is the lab's own, or the caches and settings of libraries.
        caches = filter(None, (SETTINGS.bytecode_folder, SETTINGS.environments_folder))
        folders = (sys.prefix, sys.base_prefix, os.path.dirname(OUTPUT), *caches)
        folders += tuple(map(os.path.realpath, folders))
        self._not_the_users = (*(os.path.join(folder, "") for folder in folders), GUEST_FOLDER)
        # Resolving a link looks at each folder on the way to it, and some of those last only as long as this search.
        self._on_the_way = {
            (folder[:end], "lookup") for folder in self._not_the_users for end, c in enumerate(folder) if c == "/"
        }
        self._system = (*_SYSTEM, os.path.expanduser("~/."))
        self._seen = {(script, use) for use in ("lookup", "read")}
        self._written: set[str] = set()
        self._started = time.time()
        self._busy = threading.local()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self.report(arguments[0], "write" if arguments[2] & _WRITING else "read")
        elif event == "os.mkdir":
            self.report(arguments[0], "write")
        elif event in ("os.listdir", "os.scandir") and not _is_listed_by_importlib():
            self.report(arguments[0] or ".", "listing")
        elif event in ("subprocess.Popen", "os.system"):
            # What a program other than Python reads is not seen, but the files that it is given are.
            for word in words_of(arguments[event == "subprocess.Popen"]):
                self.report(word)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """As the last finder, this is called for each module that is not there."""
        for folder in sys.path if path is None else path:
            for file in (name.rpartition(".")[2], f"{name.rpartition('.')[2]}.py"):
                self.report(os.path.join(folder, file))

    def report(self, given: object, use: str = "lookup") -> None:
        # An import of torch looks at over ten thousand of the packages' paths.
        if type(given) is str and (given.startswith(self._not_the_users) or (given, use) in self._on_the_way):
            return
        if not isinstance(given, (str, bytes, os.PathLike)) or getattr(self._busy, "now", False):
            return
        self._busy.now = True
        try:
            with suppress(OSError, ValueError):
                self._report(os.fsdecode(given), use)
        finally:
            self._busy.now = False

    def _report(self, given: str, use: str) -> None:
        if given.startswith(self._not_the_users) or "__pycache__" in given:
            return
        path = os.path.abspath(given)
        if (path, use) in self._on_the_way:
            return
        is_local = path.startswith(self._local) or f"{path}/" in self._local
        if (path, use) in self._seen or path in self._written or (path.startswith(self._system) and not is_local):
            return
        self._seen.add((path, use))
        if use == "write":
            self._written.add(path)
        elif not self._is_made_by_this_run(path):
            is_local_read = use == "read" and is_local and os.path.isfile(path)
            is_listing = use == "listing"
            send(FileUsed(path, state_of(path, is_listing=is_listing), is_listing, is_local_read))

    def _is_made_by_this_run(self, path: str) -> bool:
        # The kernel's clock for files lags a little.
        started = (SETTINGS.started or self._started) - 0.02
        return os.path.dirname(path) in self._written or (os.path.isfile(path) and os.stat(path).st_mtime >= started)


def _is_listed_by_importlib() -> bool:
    """It lists every folder on the path. What matters of that is reported by `find_spec`."""
    file = sys._getframe(2).f_code.co_filename
    return "importlib" in file or file.startswith(GUEST_FOLDER)


def words_of(command: object) -> list[str]:
    words = []
    for part in command if isinstance(command, (list, tuple)) else [command]:
        with suppress(TypeError, ValueError):
            text = os.fsdecode(part)  # type: ignore[arg-type]
            words.append(text)
            words += shlex.split(text)
    return [word for word in words if len(word) < 500 and not word.startswith("-")]
