"""Follows uninitialised elements after they have been copied to the host, and reports them once they are used there.

A CPU tensor that holds some gets the class `MarkedTensor` for as long as it does, so that its operators are seen.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..device.host import tensors_in
from ..device.launch import report_uninitialised, require_written
from ..device.marks import POISON_BYTE, marks_of, origin_of_marks
from ..device.tensors import has_values, known_allocation_of
from ..internals.torch_names import base_of, has_memory, on_host, untraced
from ..memory.shadow import Origin
from ..reporting import unsupported
from ..reporting.own_errors import forwards_a_call
from ..wrapping import wrap
from . import ordering
from .missing import stand_ins
from .uninitialised import following_marks, has_a_shadow

_HOST_READS = "the host reads a value that comes from"
# torch prints a larger tensor in part.
_MOST_PRINTED = 1000
# These print the variables of a traceback, which the script itself has not asked for.
_TRACEBACK_PRINTERS = ("_pytest._io.", "reprlib", "rich.traceback", "traceback", "loguru.")
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_USES_OF_A_NUMBER = (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "abs", "neg", "round", "hash")),
    *(f"__{name}__" for name in ("bool", "int", "float", "format", "str")),
)


def install() -> None:
    wrap(torch.Tensor, "__repr__", _print)
    wrap(torch.Tensor, "tolist", _to_list)


def watch(tensor: torch.Tensor) -> None:
    """For a CPU tensor that an operator has written or returned."""
    for each in (tensor, base_of(tensor)):
        if each is not None and each.is_cpu and has_a_shadow(each):
            each.__class__ = MarkedTensor


class MarkedTensor(torch.Tensor):  # type: ignore[misc]
    """A CPU tensor whose storage has uninitialised elements. During a call it is a plain tensor again."""

    @classmethod
    @untraced
    @forwards_a_call
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        marked = [tensor for tensor in tensors_in((args, kwargs)) if type(tensor) is cls]
        for tensor in marked:
            tensor.__class__ = torch.Tensor
        result, name = None, getattr(function, "__name__", "")
        try:
            result = following_marks(function, *args, **(kwargs or {}))
            if name in ("numpy", "__array__", "__dlpack__") and (origin := _origin_of(args[0])):
                if name != "numpy":
                    unsupported(f"the lab cannot check what another library does with {origin.describe()}")
                return result.view(_marked_array_class(origin))
            return result
        finally:
            with on_host():
                for tensor in tensors_in((args, kwargs, result)):
                    watch(tensor)


def _origin_of(tensor: torch.Tensor) -> Origin | None:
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
        if not has_values(tensor) and not _is_printing_a_traceback():
            ordering.host_reads("repr", tensor)
            # A tensor of one repeated number prints fast at any size.
            return print_it(stand_ins.read(tensor), **options)
        if _has_state(tensor):
            origin = origin_of_marks(tensor)
            is_fresh = origin and not origin.is_computed and marks_of(tensor).all()
            if is_fresh or _is_printing_a_traceback():
                return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
            if tensor.numel() <= _MOST_PRINTED:
                require_written("the host", tensor)
    return print_it(tensor, **options)


def _is_printing_a_traceback() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.startswith(_TRACEBACK_PRINTERS) for module in modules)


@untraced
def _to_list(to_list: Callable[..., Any], tensor: torch.Tensor, /) -> Any:
    if not has_values(tensor):
        with on_host():
            ordering.host_reads("tolist", tensor)
            return to_list(stand_ins.read(tensor))
    values = to_list(tensor)
    if (origin := _origin_of(tensor)) is None:
        return values
    with on_host():
        marks = marks_of(tensor)
        # Every element is garbage, and the list may be passed to code whose uses are not seen.
        if origin.is_computed and marks.all():
            report_uninitialised(_HOST_READS, origin)

    def with_marks(value: Any, marks: Any) -> Any:
        if isinstance(value, list):
            return list(map(with_marks, value, marks))
        return _marked_number_class(float if isinstance(value, float) else int, origin)() if marks else value

    return with_marks(values, to_list(marks))


@cache
def _marked_number_class(base: type, origin: Origin) -> type:
    """A list may hold such a number for ever. Computing with it, comparing it or printing it is a use."""

    def use(*args: object) -> None:
        report_uninitialised(_HOST_READS, origin)

    def show(number: object) -> str | None:
        return "..." if _is_printing_a_traceback() else use()  # type: ignore[func-returns-value]

    return type(base.__name__, (base,), {**dict.fromkeys(_USES_OF_A_NUMBER, use), "__repr__": show})


@cache
def _marked_array_class(origin: Origin) -> type:
    """numpy's slices and copies keep this class, and the marked elements are known by their poison value."""
    import numpy as np

    def holds_poison(array: Any) -> bool:
        poison = POISON_BYTE * array.itemsize
        return bool((np.ascontiguousarray(array).view(f"V{array.itemsize}") == np.void(poison)).any())

    class MarkedArray(np.ndarray):  # type: ignore[misc]
        @forwards_a_call
        def __array_ufunc__(self, function: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
            def plain(values: Any) -> tuple[Any, ...]:
                return tuple(each.view(np.ndarray) if isinstance(each, MarkedArray) else each for each in values)

            if any(isinstance(each, MarkedArray) and holds_poison(each) for each in inputs):
                if method == "__call__" and not function.types[0].endswith("?"):
                    unsupported(f"the lab does not support numpy's `{function.__name__}` on {origin.describe()}")
                report_uninitialised(_HOST_READS, origin)
            options |= {"out": plain(options["out"])} if "out" in options else {}
            return getattr(function, method)(*plain(inputs), **options)

    return MarkedArray
