"""The launches for `cudaMemcpy` and `cudaMemset`, which extensions and a few parts of torch call with raw pointers."""

from __future__ import annotations

import ctypes

from ..internals.torch_names import current_device, untraced
from ..memory.allocation import Allocation, Operand
from ..memory.shadow import UNWRITTEN
from ..memory.table import TABLE
from ..reporting import CheckerFinding, UnsupportedCall, unchecked
from . import library, pinned, streams
from .launch import Launch, report_missing_values
from .marks import takes_marks
from .tensors import allocation_at

_CALLBACK = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p
)


def install() -> None:
    library.set_callback(library.load(), "lab_on_copy", _CALLBACK(_copy_or_fill))


@untraced
def _copy_or_fill(to: int | None, source: int | None, value: int, size: int, stream: int | None) -> int:
    """`value` is negative for a copy."""
    try:
        target = _operand("its destination", to or 0, size)
        reads = [_operand("its source", source or 0, size)] if value < 0 else []
        launch = Launch("cudaMemcpy" if reads else "cudaMemset", None, reads=reads, writes=[target])
        launch.start(lambda has_values: _write(target, reads, value, has_values=has_values), stream or 0)
        if target.allocation.card is None and not pinned.is_pinned(target.start):
            streams.host_waits_for(current_device(), stream or 0)
    except (CheckerFinding, UnsupportedCall) as error:
        return library.keep_for_next_launch(error)
    return 0


def _operand(name: str, start: int, size: int) -> Operand:
    """Asking torch's allocator is slow, and torch's own copies of one number are many and stay within bounds."""
    if not start:
        return Operand(name, 0, size, Allocation(0, 0, None))
    is_on_a_card = library.is_mapped(start)
    allocation = allocation_at(start) if TABLE.find(start) or (is_on_a_card and size > 16) else None
    return Operand(name, start, start + size, allocation or Allocation(start, size, 0 if is_on_a_card else None))


def _write(target: Operand, reads: list[Operand], value: int, *, has_values: bool) -> None:
    allocation = target.allocation
    if not has_values:
        if not allocation.is_listed:
            report_missing_values("cudaMemcpy")
        return
    if not reads:
        ctypes.memset(target.start, value, target.end - target.start)
        allocation.mark_written(target.start, target.end)
        return
    ctypes.memmove(target.start, reads[0].start, target.end - target.start)
    if allocation.is_listed:
        carry_marks(reads[0], target)
    elif reads[0].allocation.has_unwritten(reads[0].start, reads[0].end):
        unchecked("Uninitialised values were not followed through a cudaMemcpy into memory that no tensor has.")


def carry_marks(source: Operand, target: Operand) -> None:
    """The bytes of `source` have been copied to `target`."""
    shadow, size = source.allocation.shadow, source.end - source.start
    first, to = source.start - source.allocation.start, target.start - target.allocation.start
    marks = shadow.bytes[first : first + size] if shadow else b""
    if shadow and UNWRITTEN in marks and takes_marks(target.allocation):
        target.allocation.shadow_for(shadow.origin).bytes[to : to + size] = marks
    else:
        target.allocation.mark_written(target.start, target.end)
