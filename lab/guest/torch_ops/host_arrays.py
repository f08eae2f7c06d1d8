"""Follows uninitialised elements into numpy, whose arrays keep a subclass through slices and copies.

A marked element there is known by its poison value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..device.launch import report_uninitialised
from ..device.marks import POISON_BYTE
from ..internals.torch_names import is_on_host, untraced
from ..memory.shadow import Origin
from ..memory.table import TABLE
from ..reporting import unchecked, unsupported
from ..reporting.own_errors import forwards_a_call
from ..wrapping import before, wrap
from .host_uses import HOST_READS, NOT_EVERY_USE, is_printing_a_traceback, origin_of, with_marks

# These use every element, and call none of numpy's ufuncs.
_USING_METHODS = (
    *("argmax", "argmin", "argsort", "argpartition", "sort", "partition", "searchsorted", "nonzero", "dot"),
    *("__bool__", "__int__", "__float__", "__index__"),
)
_USING_FUNCTIONS = (
    *("dot", "vdot", "inner", "outer", "einsum", "tensordot", "norm", "bincount", "histogram", "count_nonzero"),
    *("array_equal", "allclose", "isclose", "interp", "convolve", "correlate"),
)


def install() -> None:
    wrap(torch.Tensor, "numpy", _to_numpy)
    for name in ("__array__", "__dlpack__"):
        before(torch.Tensor, name, _refuse_marks)


@untraced
def _to_numpy(to_numpy: Callable[..., Any], tensor: torch.Tensor, /, **options: Any) -> Any:
    array = to_numpy(tensor, **options)
    if is_on_host() or (origin := origin_of(tensor)) is None:
        return array
    unchecked(NOT_EVERY_USE)
    return array.view(_marked_array_class(origin))


@untraced
def _refuse_marks(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> None:
    if tensor.is_cpu and not is_on_host() and (origin := origin_of(tensor)):
        unsupported(f"the lab cannot check what another library does with {origin.describe()}")


def _marks_of(array: Any) -> Any:
    """Real bytes can equal the poison, so the shadow decides too, for as long as the array lies in its tensor."""
    import numpy as np

    plain, elements = np.asarray(array), f"V{array.itemsize}"
    if plain.dtype.kind not in "biufc":
        return np.zeros(plain.shape, bool)
    marks = plain.view(elements) == np.void(POISON_BYTE * plain.itemsize)
    allocation = TABLE.find(plain.ctypes.data) if plain.size else None
    if allocation and allocation.shadow:
        first = plain.ctypes.data - allocation.start
        marks = marks & (np.ndarray(plain.shape, np.uint8, allocation.shadow.bytes, first, plain.strides) == 0)
    return np.asarray(marks)


@cache
def _marked_array_class(origin: Origin) -> type:
    import numpy as np

    def is_marked(value: Any) -> bool:
        return isinstance(value, MarkedArray) and bool(_marks_of(value).any())

    def plain(values: Any) -> tuple[Any, ...]:
        return tuple(np.asarray(each) if isinstance(each, MarkedArray) else each for each in values)

    def keeping_marks(array: Any) -> Any:
        return array.view(MarkedArray) if _marks_of(array).any() else np.asarray(array)

    class MarkedArray(np.ndarray):  # type: ignore[misc]
        @forwards_a_call
        def __array_ufunc__(self, function: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
            if any(map(is_marked, inputs)):
                if method == "__call__" and not function.types[0].endswith("?"):
                    unsupported(f"the lab does not support numpy's `{function.__name__}` on {origin.describe()}")
                report_uninitialised(HOST_READS, origin)
            options |= {"out": plain(options["out"])} if "out" in options else {}
            return getattr(function, method)(*plain(inputs), **options)

        @forwards_a_call
        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            if function.__name__ in _USING_FUNCTIONS and any(map(is_marked, args)):
                report_uninitialised(HOST_READS, origin)
            result = super().__array_function__(function, types, args, kwargs)
            return keeping_marks(result) if type(result) is np.ndarray else result

        @forwards_a_call
        def __getitem__(self, index: Any) -> Any:
            part = np.asarray(self)[index]
            if isinstance(part, np.ndarray):
                return keeping_marks(part)
            is_poison = part.tobytes() == POISON_BYTE * self.itemsize or self.dtype == bool
            return with_marks(part, is_poison and _marks_of(self)[index], origin)

        @forwards_a_call
        def astype(self, *args: Any, **kwargs: Any) -> Any:
            with np.errstate(all="ignore"):
                converted = np.asarray(self).astype(*args, **kwargs)
            if converted.dtype.kind in "biufc":
                converted.view(f"V{converted.itemsize}")[_marks_of(self)] = POISON_BYTE * converted.itemsize
            return keeping_marks(converted)

        @forwards_a_call
        def item(self, *index: Any) -> Any:
            if _marks_of(self).item(*index):
                report_uninitialised(HOST_READS, origin)
            return np.asarray(self).item(*index)

        def tolist(self) -> Any:
            return with_marks(np.asarray(self).tolist(), _marks_of(self).tolist(), origin, is_fresh=is_fresh(self))

        def __reduce_ex__(self, protocol: Any) -> Any:
            return np.asarray(self).__reduce_ex__(protocol)

        def __repr__(self) -> str:
            return shown(self, repr)

        def __str__(self) -> str:
            return shown(self, str)

    def is_fresh(array: Any) -> bool:
        return not origin.is_computed and bool(_marks_of(array).all())

    def shown(array: Any, show: Callable[[Any], str]) -> str:
        if not is_marked(array):
            return show(np.asarray(array))
        if not (is_fresh(array) or is_printing_a_traceback()):
            report_uninitialised(HOST_READS, origin)
        return f"array(..., shape={array.shape}, dtype={array.dtype})"

    def use(array: Any, /, *args: Any, **kwargs: Any) -> None:
        if is_marked(array):
            report_uninitialised(HOST_READS, origin)

    for name in _USING_METHODS:
        before(MarkedArray, name, use)
    return MarkedArray
