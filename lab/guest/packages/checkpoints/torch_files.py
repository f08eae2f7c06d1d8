"""Lets `torch.load` read a checkpoint without its values, and `torch.save` save tensors that have none."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import torch

from ...internals.serialization import around_archives, around_unpickling_a_storage, untyped
from ...torch_ops.missing import has_values, tensor_without_values
from ...wrapping import Overlay, replace, wrap
from .private_files import (
    MARKER,
    Place,
    is_active,
    is_outline,
    lacks_values,
    new_folder,
    report_saved,
    to_read,
    to_write_privately,
)
from .skipping import is_skipped_on_disk, report_skipped

Call = Callable[..., Any]
_MARKER_RECORD = MARKER.decode()

_left_out: ContextVar[list[str]] = ContextVar("left_out")
"""The records that the current save has left out."""


def adapt(_: object) -> None:
    for name, wrapper in (("load", _load), ("save", _save)):
        wrap(torch.serialization, name, wrapper)
        replace(torch, name, getattr(torch.serialization, name))
    around_archives(_read_archive, _write_archive)
    around_unpickling_a_storage(_unpickle_storage)
    # New releases have no TorchScript.
    if hasattr(torch.jit, "load"):
        for module_class in (torch.jit.ScriptModule, torch.jit.RecursiveScriptModule):
            wrap(module_class, "save", _save_script)
        wrap(torch.jit, "load", _load_script)


def _save_script(original: Call, /, module: Any, f: Any, **options: Any) -> Any:
    return original(module, to_write_privately(f), **options)


def _load_script(original: Call, /, f: Any, *args: Any, **kwargs: Any) -> Any:
    return original(to_read(f), *args, **kwargs)


def _load(original: Call, /, f: Any, *args: Any, **kwargs: Any) -> Any:
    is_path = isinstance(f, (str, os.PathLike))
    source, path = (to_read(f), os.fspath(f)) if is_path else (f, _path_behind(f))
    if path and os.path.isfile(path):
        if is_outline(to_read(path)):
            report_skipped(path)
        elif is_skipped_on_disk(path) and (outline := _outline_of(source, is_path)):
            report_skipped(path)
            source, kwargs = io.BytesIO(outline), {**kwargs, "mmap": False}
    return original(source, *args, **kwargs)


def _path_behind(stream: Any) -> str | None:
    # torch.distributed.checkpoint reads each tensor through a view of one file.
    name = getattr(getattr(stream, "base_stream", stream), "name", None)
    return os.fspath(name) if isinstance(name, (str, os.PathLike)) else None


def _outline_of(source: Any, is_path: bool) -> bytes | None:
    from .torch_format import outline_of

    if is_path:
        with open(source, "rb") as file:
            return outline_of(file)
    with suppress(OSError, AttributeError):
        if source.tell() == 0:
            if outline := outline_of(source):
                return outline
            source.seek(0)
    return None


def _read_archive(original: Call, /, archive: Any, *args: Any, **kwargs: Any) -> Any:
    if not (hasattr(archive, "has_record") and archive.has_record(_MARKER_RECORD)):
        return original(archive, *args, **kwargs)

    def storage_of(name: str, size: int, kind: Any) -> Any:
        if archive.has_record(name):
            return archive.get_storage_from_record(name, size, kind)
        return tensor_without_values((size,), torch.uint8, torch.device("cpu"))

    def has_record(name: str) -> bool:
        # With this record, torch may compute where each of the others lies.
        return name != ".format_version" and archive.has_record(name)

    def offset_of(name: str) -> int:
        return int(archive.get_record_offset(name)) if archive.has_record(name) else 0

    outline = Overlay(archive, get_storage_from_record=storage_of, has_record=has_record, get_record_offset=offset_of)
    return original(outline, *args, **{**kwargs, "overall_storage": None})


def _unpickle_storage(original: Call, /, saved: bytes, *args: Any, **kwargs: Any) -> Any:
    """New releases expect the older format there, in which a storage without values cannot be saved."""
    if saved.startswith(b"PK"):
        return torch.load(io.BytesIO(saved), weights_only=False)
    return original(saved, *args, **kwargs)


def _storage_has_values(storage: Any) -> bool:
    return has_values(torch.empty(0, dtype=torch.uint8, device=untyped(storage).device).set_(untyped(storage)))


def _save(original: Call, /, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    is_watched = lacks_values() or (is_active() and Place(f).has_twin)
    if not is_watched or (torch.is_storage(obj) and isinstance(f, io.BytesIO) and _storage_has_values(obj)):
        return original(obj, f, *args, **kwargs)
    # Only the zip format can leave records out. Pickle asks for the older one.
    kwargs.pop("_use_new_zipfile_serialization", None)
    place = Place(f if isinstance(f, (str, os.PathLike)) else None)
    # Where the file belongs is known only once it is written.
    draft = os.path.join(new_folder(), place.name) if place.twin else f
    left_out: list[str] = []
    earlier = _left_out.set(left_out)
    try:
        original(obj, draft, *args[:2], **kwargs)
    finally:
        _left_out.reset(earlier)
    stream_path = _path_behind(f) if left_out and not place.path else None
    if left_out and (place.twin or stream_path):
        report_saved()
    if stream_path:
        Place(stream_path).remove_after_the_run()
    if place.twin and left_out and not place.is_folder:
        os.rename(draft, place.fresh_twin())
    elif place.twin:
        with open(draft, "rb") as written, open(f, "wb") as target:
            shutil.copyfileobj(written, target)
        os.remove(draft)
    return None


def _write_archive(original: Call, /, obj: Any, archive: Any, *args: Any, **kwargs: Any) -> Any:
    if not lacks_values():
        return original(obj, archive, *args, **kwargs)
    left_out = _left_out.get([])

    def write_record(name: str, content: Any, size: int) -> None:
        if torch.is_storage(content) and not _storage_has_values(content):
            left_out.append(name)
        else:
            archive.write_record(name, content, size)

    original(obj, Overlay(archive, write_record=write_record), *args, **kwargs)
    return archive.write_record(_MARKER_RECORD, "", 0) if left_out else None
