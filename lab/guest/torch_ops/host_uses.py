"""Printing a tensor and `tolist`, which read uninitialised elements and missing values without any operator."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..device.launch import report_uninitialised, require_written
from ..device.marks import marks_of, origin_of_marks
from ..device.tensors import has_values, known_allocation_of
from ..internals.torch_names import has_memory, on_host, untraced
from ..memory.shadow import Origin
from ..reporting import unchecked
from ..wrapping import wrap
from . import ordering
from .missing import stand_ins

HOST_READS = "the host reads a value that comes from"
NOT_EVERY_USE = (
    "Uninitialised values went into a list or a numpy array, where their use by native code is not always seen."
)
# torch prints a larger tensor in part.
_MOST_PRINTED = 1000
# These print the variables of a traceback, which the script itself has not asked for.
_TRACEBACK_PRINTERS = ("_pytest._io.", "reprlib", "rich.traceback", "traceback", "loguru.")
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_USES_OF_A_NUMBER = (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "abs", "neg", "round", "hash")),
    *(f"__{name}__" for name in ("bool", "int", "float", "format", "str", "index")),
)


def install() -> None:
    wrap(torch.Tensor, "__repr__", _print)
    wrap(torch.Tensor, "tolist", _to_list)


def origin_of(tensor: torch.Tensor) -> Origin | None:
    with on_host():
        return origin_of_marks(tensor) if _has_state(tensor) else None


def _has_state(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not has_memory(tensor):
        return False
    allocation = known_allocation_of(tensor)
    return allocation is not None and not allocation.is_plain


@untraced
def _print(print_it: Callable[..., str], tensor: torch.Tensor, /, **options: Any) -> str:
    """Printing counts as a use, unless the whole buffer is still fresh or another tool prints it in a traceback."""
    with on_host():
        if not has_values(tensor) and not is_printing_a_traceback():
            ordering.host_reads("repr", tensor)
            # A tensor of one repeated number prints fast at any size.
            return print_it(stand_ins.read(tensor), **options)
        if _has_state(tensor):
            origin = origin_of_marks(tensor)
            is_fresh = origin and not origin.is_computed and marks_of(tensor).all()
            if is_fresh or is_printing_a_traceback():
                return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
            if tensor.numel() <= _MOST_PRINTED:
                require_written("the host", tensor)
    return print_it(tensor, **options)


def is_printing_a_traceback() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.startswith(_TRACEBACK_PRINTERS) for module in modules)


@untraced
def _to_list(to_list: Callable[..., Any], tensor: torch.Tensor, /) -> Any:
    if not has_values(tensor):
        with on_host():
            ordering.host_reads("tolist", tensor)
            return to_list(stand_ins.read(tensor))
    values = to_list(tensor)
    if (origin := origin_of(tensor)) is None:
        return values
    with on_host():
        marks = marks_of(tensor)
        # Every element is garbage, and the list may be passed to code whose uses are not seen.
        if origin.is_computed and marks.all():
            report_uninitialised(HOST_READS, origin)
        is_fresh = bool(marks.all())
    unchecked(NOT_EVERY_USE)
    return with_marks(values, to_list(marks), origin, is_fresh=is_fresh)


def with_marks(value: Any, marks: Any, origin: Origin, *, is_fresh: bool = False) -> Any:
    """For a number or nested lists of them, with booleans in the same shape. Those of a fresh buffer may be printed."""
    if isinstance(value, list):
        return [with_marks(item, its_marks, origin, is_fresh=is_fresh) for item, its_marks in zip(value, marks)]
    base: type = type(value)
    # Under a default device, torch calls `tolist` a second time from within the first.
    if not marks or base.__module__ == __name__:
        return value
    # No class can be derived from a type of booleans.
    return _marked_number_class(int if base.__name__ in ("bool", "bool_") else base, origin, is_fresh)(value)


@cache
def _marked_number_class(base: type, origin: Origin, is_fresh: bool) -> type:
    """A list may hold such a number for ever. Computing with it, comparing it or printing it is a use."""

    def use(*args: object) -> None:
        report_uninitialised(HOST_READS, origin)

    def show(number: object) -> str | None:
        return "..." if is_fresh or is_printing_a_traceback() else use()  # type: ignore[func-returns-value]

    def pickle(number: object, protocol: int) -> tuple[type, tuple[()]]:
        return base, ()

    methods = {**dict.fromkeys(_USES_OF_A_NUMBER, use), "__repr__": show, "__reduce_ex__": pickle}
    return type(base.__name__, (base,), methods)
