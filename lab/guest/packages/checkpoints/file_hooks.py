"""Shows the run's private files to Python's own functions for files. Until values are missing, they change nothing."""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import update_wrapper
from os import listdir, scandir, unlink
from typing import Any

from ...reporting import unsupported
from ...reporting.own_errors import forwards_a_call
from ...wrapping import wrap
from .private_files import (
    MARKER,
    Place,
    holds_weights,
    is_active,
    is_deletion,
    is_outline,
    lacks_values,
    report_saved,
    twins_in,
)

Call = Callable[..., Any]
_SUPPORT = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids)


def install() -> None:
    handlers: dict[str, Call] = {
        **dict.fromkeys(("stat", "lstat", "readlink", "chmod", "chown", "utime"), _look_up),
        **dict.fromkeys(("listxattr", "getxattr", "setxattr"), _look_up),
        **dict.fromkeys(("remove", "unlink"), _remove),
        **dict.fromkeys(("rename", "replace"), _rename),
        "access": _access,
        "open": _open_descriptor,
        "listdir": _list,
        "scandir": _scan,
        "mkdir": _make_folder,
        "rmdir": _remove_folder,
        "symlink": _symlink,
        "link": _link,
    }
    hooks = {getattr(os, name): _Hook(os, name, handler) for name, handler in handlers.items()}
    for support in _SUPPORT:
        support.update([hook for original, hook in hooks.items() if original in support])
    vars(os).update({hook.__qualname__: hook for hook in hooks.values()})
    hooks[io.open] = vars(io)["open"] = vars(builtins)["open"] = _Hook(io, "open", _open)
    # Some releases of Python bind these functions when the module is imported, which may have happened already.
    for module, name in (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber")):
        holder = getattr(sys.modules.get(module), name, None)
        for attribute in vars(holder) if holder else ():
            if callable(bound := getattr(holder, attribute)) and bound in hooks:
                setattr(holder, attribute, hooks[bound])


def adapt_tokenizers(tokenizers: Any) -> None:
    def save(original: Call, /, tokenizer: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(tokenizer, Place(path).to_write() if is_active() else path, *args, **kwargs)

    wrap(tokenizers.Tokenizer, "save", save)


class _Hook:
    """Like the built-in function that it wraps, it does not become a method in a class, and it is pickled by name."""

    def __init__(self, owner: Any, name: str, handler: Call) -> None:
        self._original, self._handler = getattr(owner, name), forwards_a_call(handler)
        update_wrapper(self, self._original)
        self.__module__, self.__qualname__ = owner.__name__, name

    @forwards_a_call
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._handler(self._original, *args, **kwargs) if is_active() else self._original(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        from pkgutil import resolve_name

        return resolve_name, (f"{self.__module__}:{self.__qualname__}",)


def _look_up(original: Call, /, path: Any, *args: Any, **kwargs: Any) -> Any:
    return original(Place(path, kwargs.get("dir_fd")).to_read(), *args, **kwargs)


def _access(original: Call, /, path: Any, *args: Any, **kwargs: Any) -> Any:
    place = Place(path, kwargs.get("dir_fd"))
    return not place.is_hidden and original(place.to_read(), *args, **kwargs)


def _open(original: Call, /, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener") or not isinstance(mode, str):
        return original(file, mode, *args, **kwargs)
    place = Place(file)
    path = _to_open(place, bool(set(mode) & set("wax+")), "w" not in mode, "x" in mode)
    if path == place.twin and "w" in mode and place.name.endswith((".safetensors", ".distcp", ".ckpt")):
        report_saved()
    if mode == "rb" and place.has_twin and is_outline(path):
        if os.path.getsize(path) == len(MARKER):
            _refuse_to_read(path)
        if place.name.endswith(".safetensors"):
            return _HeaderReader(io.FileIO(path))
    return original(path, mode, *args, **kwargs)


class _HeaderReader(io.BufferedReader):
    """A job may copy an outline or parse its header. It must not take the bytes after that for a tensor's."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = super().seek(offset, whence)
        if whence != os.SEEK_END and position >= 8 + int.from_bytes(os.pread(self.fileno(), 8, 0), "little"):
            _refuse_to_read(self.name)
        return position


def _refuse_to_read(path: str) -> None:
    unsupported(f"the job reads the bytes of {os.path.basename(path)} itself, which needs `--weights real`")


def _open_descriptor(original: Call, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    writes = bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
    place = Place(path, kwargs.get("dir_fd"))
    return original(_to_open(place, writes, not flags & os.O_TRUNC, bool(flags & os.O_EXCL)), flags, *args, **kwargs)


def _to_open(place: Place, writes: bool, keeps_content: bool, must_be_new: bool) -> Any:
    if not writes or (must_be_new and _exists(place)):
        return place.to_read()
    return place.to_write(keeps_content=keeps_content)


def _exists(place: Place) -> bool:
    return not place.is_hidden if place.has_twin else place.is_on_disk


def _twins_of(folder: Any) -> dict[str, os.DirEntry[str]]:
    with suppress(OSError), scandir(twins_in("." if folder is None else folder)) as entries:
        return {} if isinstance(folder, bytes) else {entry.name: entry for entry in entries}
    return {}


def _list(original: Call, /, path: Any = None) -> Any:
    names, twins = original(path), _twins_of(path)
    shown = [name for name, twin in twins.items() if not is_deletion(twin.path)]
    return [name for name in names if name not in twins] + shown


def _scan(original: Call, /, path: Any = None) -> Any:
    listing = original(path)
    if not (twins := _twins_of(path)):
        return listing
    folder = "" if isinstance(path, int) else os.fspath(path or ".")
    shown = [_Entry(twin, folder) for twin in twins.values() if not is_deletion(twin.path)]
    with listing:
        return _Listing([*(entry for entry in listing if entry.name not in twins), *shown])


class _Entry:
    def __init__(self, twin: os.DirEntry[str], folder: str) -> None:
        self._twin, self.path = twin, os.path.join(folder, twin.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._twin, name)

    def __fspath__(self) -> str:
        return self.path


class _Listing:
    def __init__(self, entries: Iterable[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *error: object) -> None:
        self._entries = iter(())

    __enter__, __exit__ = __iter__, close


def _remove(original: Call, /, path: Any, *, dir_fd: int | None = None) -> None:
    place = Place(path, dir_fd)
    place.to_read()
    if place.twin and not place.is_folder and (place.has_twin or place.must_be_kept):
        place.hide()
    else:
        original(path, dir_fd=dir_fd)


def _make_folder(original: Call, /, path: Any, *args: Any, **kwargs: Any) -> None:
    place = Place(path, kwargs.get("dir_fd"))
    if place.is_hidden and place.is_folder:
        place.fresh_twin()
        return
    # The kernel's clock for files lags a little.
    started = time.time() - 0.02
    original(path, *args, **kwargs)
    # It may have the inode of a folder that is gone. A newer twin comes from another rank, which has found it already.
    for twin in _twins_of(place.path).values() if place.twin else ():
        with suppress(FileNotFoundError):
            if twin.stat(follow_symlinks=False).st_ctime < started:
                unlink(twin.path)
    place.note_new_folder()


def _remove_folder(original: Call, /, path: Any, *, dir_fd: int | None = None) -> None:
    place = Place(path, dir_fd)
    place.to_read()
    if place.twin and place.is_folder and _twins_of(place.path):
        if _list(listdir, place.path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        if listdir(place.path):
            place.hide()
            return
    original(path, dir_fd=dir_fd)


def _rename(original: Call, /, src: Any, dst: Any, **folders: Any) -> None:
    source, target = Place(src, folders.get("src_dir_fd")), Place(dst, folders.get("dst_dir_fd"))
    source.to_read()
    if not (source.twin and target.twin and _exists(source)) or source.twin == target.twin:
        original(src, dst, **folders)
    else:
        _move(original, source, target)


@forwards_a_call
def _move(original: Call, source: Place, target: Place) -> None:
    if source.is_folder:
        _move_folder(original, source, target)
    elif target.is_folder:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), source.given)
    elif not source.has_twin and source.must_be_kept and not is_outline(source.path):
        os.symlink(os.path.realpath(source.path), target.fresh_twin())
        source.hide()
    elif source.has_twin or target.is_written_privately or is_outline(source.path):
        import shutil

        source.claim()
        shutil.move(source.twin if source.has_twin else source.path, target.fresh_twin())
        source.hide()
    else:
        original(source.path, target.path)
        target.claim()


@forwards_a_call
def _move_folder(original: Call, source: Place, target: Place) -> None:
    if not target.is_hidden and not (lacks_values() and holds_weights(source.path)):
        original(source.path, target.path)
        target.note_new_folder()
        return
    if _exists(target) and os.listdir(target.path):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), target.given)
    os.makedirs(target.path, exist_ok=True)
    for name in os.listdir(source.path):
        part = Place(os.path.join(source.path, name))
        part.goes_with_its_folder = True
        _move(original, part, Place(os.path.join(target.path, name)))
    os.rmdir(source.path)


def _symlink(original: Call, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    link = Place(dst, kwargs.get("dir_fd"))
    source = Place(os.path.join(link.folder, os.fsdecode(src)))
    if link.twin and not _exists(link) and (link.is_hidden or source.has_twin):
        original(os.path.abspath(source.twin if source.has_twin else source.path), link.fresh_twin())
    else:
        original(src, link.twin if link.has_twin else dst, *args, **kwargs)


def _link(original: Call, /, src: Any, dst: Any, **kwargs: Any) -> None:
    source, link = Place(src, kwargs.get("src_dir_fd")), Place(dst, kwargs.get("dst_dir_fd"))
    if link.twin and source.has_twin and not _exists(link):
        original(source.to_read(), link.fresh_twin())
    elif link.is_hidden:
        os.symlink(os.path.abspath(source.path), link.fresh_twin())
    else:
        original(src, dst, **kwargs)
