"""Lanes that have no defined value: they come from memory that was never written, or from a tensor without values.

Loading such a lane is legal, and so is computing with it, since kernels often mask it away afterwards. It only matters
once it decides an address or a branch, or is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from ...memory.shadow import Origin
from . import arithmetic, blocks, formats
from .arithmetic import Compute
from .faults import Fault, NeedsUnknownValue, Unspecified
from .integers import Array, Integers, everywhere
from .mlir import Line, Operation, Type

# A defined lane of one operand can decide the result of these, whatever the other holds.
_CAN_MASK = ("arith.select", "arith.andi", "arith.ori", "arith.muli")


class Undefined:
    """A value with some undefined `lanes`. `origin` is the unwritten tensor, or None for one without values."""

    __slots__ = ("lanes", "origin", "value")

    def __init__(self, value: Any, lanes: Array, origin: Origin | None) -> None:
        self.value, self.lanes, self.origin = value, lanes, origin

    def refuse(self, lanes: Array, use: str) -> NoReturn:
        """`use` is what the kernel does with these lanes, such as "branches on a value that depends on"."""
        if self.origin is None:
            raise NeedsUnknownValue(f"{use} a tensor without values")
        raise Fault("uninitialised-read", f"{use} {self.origin.describe()}", first_of(lanes))


def first_of(lanes: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(lanes), lanes.shape)))


def unknown(type: Type) -> Undefined:
    rank = len(type.shape)
    return Undefined(formats.constant(0, type.element, rank), everywhere(True, rank), None)


def unspecified_at(lines: Sequence[Line], kernel: str, cause: str) -> Origin:
    """For the lanes of an operation at these lines that may hold anything on a card."""
    line, *_ = lines or [Line(kernel, 0)]
    return Origin((), None, *line, kernel, is_computed=True, cause=cause)


def plain(value: Any) -> Any:
    return value.value if type(value) is Undefined else value


def marked(value: Any, lanes: Array, sources: Sequence[Any]) -> Any:
    """Where its sources differ, a value counts as unknown, since that can never become a finding."""
    if not lanes.any():
        return value
    origins = [source.origin for source in sources if type(source) is Undefined]
    if None in origins:
        return Undefined(value, lanes, None)
    return Undefined(value, lanes, min(filter(None, origins), key=lambda each: each.is_finite))


def lanes_in(value: Any, rank: int) -> Array:
    return value.lanes if type(value) is Undefined else everywhere(False, rank)


def select(condition: Array, a: Any, b: Any) -> Any:
    """For a condition that is defined."""
    value = arithmetic.select(condition, plain(a), plain(b))
    if type(a) is not Undefined and type(b) is not Undefined:
        return value
    rank = (a if type(a) is Undefined else b).lanes.ndim - 1
    return marked(value, arithmetic.select(condition, lanes_in(a, rank), lanes_in(b, rank)), (a, b))


def computed(operation: Operation, compute: Compute, operands: Sequence[Any]) -> Any:
    """The results of an operation that has an undefined operand."""
    results = operation.results
    if operation.name not in _CAN_MASK and any(map(_is_all_unknown, operands)):
        values = [unknown(result.type) for result in results]
        return values[0] if len(results) == 1 else values
    values = [plain(operand) for operand in operands]
    each = [lanes_in(operand, len(source.type.shape)) for operand, source in zip(operands, operation.operands)]
    is_finite = all(operand.origin and operand.origin.is_finite for operand in operands if type(operand) is Undefined)
    if is_finite and operation.name in ("arith.mulf", "tt.dot"):
        lanes = _lanes_of_a_finite_product(operation, values, each)
    else:
        lanes = _lanes_of_result(operation, compute, values, each)
    try:
        outcome = compute(*values)
    except Unspecified as unspecified:
        outcome, lanes = unspecified.value, lanes | unspecified.lanes
    if len(results) == 1:
        return marked(outcome, lanes, operands)
    lanes_of_each = lanes if type(lanes) is tuple else [lanes] * len(results)
    return [marked(value, its_lanes, operands) for value, its_lanes in zip(outcome, lanes_of_each)]


def _is_all_unknown(value: Any) -> bool:
    return type(value) is Undefined and value.origin is None and value.lanes.size == 1


def _lanes_of_result(operation: Operation, compute: Compute, values: list[Any], each: list[Array]) -> Any:
    name = operation.name
    if name in blocks.MOVES:
        return compute(*each)
    if name == "arith.select":
        of_condition = each[0].reshape(each[0].shape + (1,) * (each[1].ndim - each[0].ndim))
        return of_condition | arithmetic.select(values[0], each[1], each[2])
    if name in _CAN_MASK:
        first, second = (_decides(name, value) & ~lanes for value, lanes in zip(values, each))
        return (each[0] | each[1]) & ~first & ~second
    if name == "tt.dot_scaled":
        return reduce(np.logical_or, [lanes.any(tuple(range(1, lanes.ndim)), keepdims=True) for lanes in each])
    if name == "tt.dot":
        # As on a card, a zero does not cancel the other factor, which may be a NaN.
        return each[0].any(-1, keepdims=True) | each[1].any(-2, keepdims=True) | each[2]
    if name == "tt.gather":
        return compute(each[0], values[1]) | each[1]
    if name == "tt.histogram":
        counted = each[0] if len(each) == 1 else each[0] & values[1] | each[1]
        return counted.any(1, keepdims=True)
    lanes = reduce(np.logical_or, each)
    return blocks.along_axis(operation, np.logical_or)(lanes) if name in ("tt.reduce", "tt.scan") else lanes


def _lanes_of_a_finite_product(operation: Operation, values: list[Any], each: list[Array]) -> Array:
    """A defined zero cancels a factor that cannot be a NaN."""
    left, right = (~_decides("arith.muli", value) | lanes for value, lanes in zip(values[:2], each))
    if operation.name == "arith.mulf":
        return (each[0] | each[1]) & left & right
    # A dimension of length 1 stands for any length.
    marked_left, marked_right = each[0][..., None] & right[..., None, :, :], left[..., None] & each[1][..., None, :, :]
    return marked_left.any(-2) | marked_right.any(-2) | each[2]


def _decides(name: str, value: Any) -> Array:
    if type(value) is Integers:
        return value.array() == (-1 if name == "arith.ori" else 0)
    return value if name == "arith.ori" else np.logical_not(value)
