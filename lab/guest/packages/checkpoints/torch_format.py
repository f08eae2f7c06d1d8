"""Makes the outline of a file that `torch.save` wrote, without torch and without running anything in it.

Such a file is a zip archive with a pickle and a record for each storage. An outline lacks some of those records, and
has one that is named after the marker.
"""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from .private_files import MARKER
from .skipping import is_read

_OLD_FORMAT = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_ITEM_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
_ITEM_BYTES |= {"ComplexDouble": 16, "ComplexFloat": 8}
_FLOATS = re.compile("(?i)float|double|half|complex")
# An optimizer's count of steps is a float.
_SCALAR_BYTES = 8

Records = dict[str, Callable[[], bytes]]


@dataclass
class _Storage:
    key: str
    size: int
    is_float: bool
    name: str = ""

    @property
    def is_read(self) -> bool:
        return self.size <= _SCALAR_BYTES or is_read(self.name, self.is_float, self.size)


def outline_of(file: IO[bytes]) -> bytes | None:
    """None for a file in another format, and for one that has nothing to leave out."""
    try:
        start = file.read(len(_OLD_FORMAT))
        if start != _OLD_FORMAT and not start.startswith(b"PK\x03\x04"):
            return None
        records, storages = _read_old_format(file) if start == _OLD_FORMAT else _read_archive(file)
        left_out = {f"data/{storage.key}" for storage in storages.values() if not storage.is_read}
        # TorchScript has a reader of its own.
        if not left_out or "constants.pkl" in records:
            return None
        with zipfile.ZipFile(outline := io.BytesIO(), "w") as archive:
            for name, read in records.items():
                if name not in left_out:
                    archive.writestr(f"archive/{name}", read())
            archive.writestr(f"archive/{MARKER.decode()}", b"")
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, LookupError, ValueError, TypeError, AttributeError):
        return None
    return outline.getvalue()


def _read_archive(file: IO[bytes]) -> tuple[Records, dict[str, _Storage]]:
    archive = zipfile.ZipFile(file)

    def read(entry: zipfile.ZipInfo) -> bytes:
        # torch can be told to write no checksums, and zipfile checks only an entry that has one.
        del entry.CRC
        return archive.read(entry)

    records: Records = {each.filename.partition("/")[2]: partial(read, each) for each in archive.infolist()}
    # Since format 1, torch may compute where each record lies from the sizes of the others.
    records.pop(".format_version", None)
    pickled = records["data.pkl"]()
    return {**records, "data.pkl": lambda: pickled}, _storages_in(pickled)


def _read_old_format(file: IO[bytes]) -> tuple[Records, dict[str, _Storage]]:
    """Before torch 1.6: two small pickles, the object's, the storages' keys, and each storage after its length."""
    _, _, opcodes, keys = (list(_opcodes(file)) for _ in range(4))
    # The name of a storage then ended with a None, which today's reader does not expect.
    for at in reversed([at for at, opcode in enumerate(opcodes) if opcode == pickle.BINPERSID]):
        del opcodes[at - 1 - opcodes[at - 1 : at - 4 : -1].index(pickle.NONE)]
    pickled = b"".join(opcodes)
    storages, offset = _storages_in(pickled), file.tell()
    records: Records = {"data.pkl": lambda: pickled, "version": lambda: b"3"}
    for key in _Unpickler(b"".join(keys)).load():
        records[f"data/{key}"] = partial(_read_at, file, offset + 8, storages[key].size)
        offset += 8 + storages[key].size
    if offset > file.seek(0, os.SEEK_END):
        raise EOFError
    return records, storages


def _opcodes(file: IO[bytes]) -> Iterator[bytes]:
    start = file.tell()
    starts = [position or 0 for _, _, position in pickletools.genops(file)]
    content = _read_at(file, start, file.tell() - start)
    return (content[at - start : end - start] for at, end in zip(starts, [*starts[1:], file.tell()]))


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _storages_in(pickled: bytes) -> dict[str, _Storage]:
    unpickler = _Unpickler(pickled)
    unvisited, seen = [("", unpickler.load())], set()
    for name, value in unvisited:
        if isinstance(value, _Storage):
            value.name = name
        elif id(value) not in seen:
            seen.add(id(value))
            unvisited += [(str(key), each) for key, each in value.items()] if isinstance(value, dict) else ()
            parts = value.parts if isinstance(value, _Anything) else value if isinstance(value, (list, tuple)) else ()
            unvisited += [(name, each) for each in parts]
    return unpickler.storages


class _Anything(dict[Any, Any]):
    """Takes the place of every class and function that a pickle names."""

    parts: list[Any]
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *args: Any, **kwargs: Any) -> _Anything:
        made = super().__new__(cls)
        made.parts = list(args)
        return made

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A tensor of a newer dtype, such as float8, has an untyped storage and names its dtype beside it.
        if args and isinstance(args[0], _Storage):
            args[0].is_float |= any(isinstance(each, type) and bool(_FLOATS.search(each.__name__)) for each in args)

    def __call__(self, *args: Any) -> _Anything:
        return _Anything(*args)

    def append(self, part: Any) -> None:
        self.parts.append(part)

    __setstate__ = add = append


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled), encoding="latin-1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Anything,), {})

    def persistent_load(self, pid: Any) -> _Storage:
        _, storage_class, key, _, count = pid
        kind = storage_class.__name__.removesuffix("Storage")
        return self.storages.setdefault(
            key, _Storage(key, count * _ITEM_BYTES.get(kind, 1), bool(_FLOATS.search(kind)))
        )
