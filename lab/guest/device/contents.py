"""What is known about the bytes of a storage: whether they have values at all, and whether some were never written.

A huge tensor of floats has a shape and no values, and so has whatever is computed from it (`huge.py`). Memory that was
never written holds a mark, which is a NaN of every float type (`unwritten.py`). Whoever writes there removes the mark
without having to know of it, and whatever is computed from a marked element is marked in turn.
"""

from __future__ import annotations

import linecache
import os
import re
from typing import NamedTuple

import torch

from .host import CPU

HUGE_ELEMENTS = int(os.environ.get("LAB_HUGE_ELEMENTS") or 1 << 28)
"""A storage with at least this many floats has no values."""
NO_VALUES_NOTE = f"Tensors of {HUGE_ELEMENTS:,} floats or more had no values, and nor had what was computed from them."

MARKS = {size: int.from_bytes((b"\xf5\xff" * 4)[:size], "little", signed=True) for size in (1, 2, 4, 8)}
"""The mark of an unwritten element, as an integer of its size in bytes."""
# In the other types, such as int8, the mark is a number that real data holds too.
MARKABLE = frozenset(
    {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64}
)
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PIECE = 1 << 18


class Origin(NamedTuple):
    """A tensor that was allocated without values, and the line that did so."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    file: str
    line: int
    function: str

    def describe(self) -> str:
        assigned = re.match(r"\s*([\w.]+)\s*=[^=]", linecache.getline(self.file, self.line))
        name = f"`{assigned[1]}`, " if assigned else ""
        place = f"{os.path.basename(self.file)}:{self.line}"
        return f"memory that was never written: {name}the {summary(self.dtype, self.shape)} allocated at {place}"


class Contents:
    """Every storage has one. If it may hold marks, `origin` is the tensor that they came from."""

    __slots__ = ("__weakref__", "_marked_at", "_size", "has_values", "origin")

    any_without_values = False
    any_marked = False

    def __init__(self, *, has_values: bool = True) -> None:
        self.has_values = has_values
        self.origin: Origin | None = None
        self._size = self._marked_at = 0

    def forget_values(self) -> None:
        self.has_values, self.origin = False, None
        Contents.any_without_values = True

    def note_marks(self, origin: Origin, size: int) -> None:
        """Elements of `size` bytes have been marked."""
        if self.origin is None:
            self.origin, self._size, self._marked_at = origin, size, 0
        Contents.any_marked = True

    def forget_origin_if_written(self, address: int, length: int) -> None:
        """Once no mark is left in the storage, nobody has to look for one again."""
        if self.origin is None:
            return
        size = self._size
        storage = torch._C._construct_storage_from_data_pointer(address, CPU, length)
        elements = torch.empty(0, dtype=INTEGERS[size], device=CPU).set_(storage, 0, (length // size,), (1,))
        # A buffer that fills up slowly is not searched from its start each time.
        for start in (*range(self._marked_at, len(elements), _PIECE), *range(0, self._marked_at, _PIECE)):
            if elements[start : start + _PIECE].eq(MARKS[size]).any():
                self._marked_at = start
                return
        self.origin = None


def contents_of(tensor: torch.Tensor) -> Contents:
    # torch keeps a storage's Python object, with its attributes, for as long as the storage lives.
    storage = tensor.untyped_storage()
    contents: Contents | None = storage.__dict__.get("_lab_contents")
    if contents is None:
        contents = storage._lab_contents = Contents(has_values=not tensor.is_meta)
    if contents.has_values and tensor.is_cuda and is_huge(tensor.dtype, storage.nbytes() // tensor.element_size()):
        contents.forget_values()
    return contents


def is_huge(dtype: torch.dtype, elements: int) -> bool:
    return elements >= HUGE_ELEMENTS and dtype.is_floating_point


def summary(dtype: object, shape: tuple[int, ...]) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"
