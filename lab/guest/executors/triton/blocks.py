"""The operations that move lanes about, or combine them: reshaping, products, and reductions with a usual combiner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import formats, integers
from .arithmetic import ON_FLOATS, Builder, Compute
from .integers import Array, Integers
from .mlir import Operation, Value

_ON_INTEGERS = {
    "arith.addi": np.add,
    "arith.muli": np.multiply,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
_ON_BOOLEANS = {"arith.andi": np.logical_and, "arith.ori": np.logical_or, "arith.xori": np.logical_xor}
_COMMUTATIVE = ("arith.addf", "arith.mulf", "arith.maxnumf", "arith.minnumf", "arith.maximumf", "arith.minimumf")


def spread(array: Array, shape: tuple[int, ...], programs: int = 1) -> Array:
    """With every lane present. The axis of programs stays as it is, unless there are to be more."""
    wanted = (max(len(array), programs), *shape)
    return array if array.shape == wanted else np.broadcast_to(array, wanted)


def moved(move: Callable[..., Array], *values: Any) -> Any:
    return integers.moved(move, *values) if type(values[0]) is Integers else move(*values)


def _range(operation: Operation) -> Compute:
    start, end = operation.number("start"), operation.number("end")
    value = Integers(start, ((1, 1, end - start),) if end - start > 1 else (), 1, start, end - 1)
    return lambda: value


def _rearranging(operation: Operation, change: Callable[[Array], Array], new_axis: Callable[[int], int]) -> Compute:
    """For the moves that keep a ramp a ramp."""
    rank = len(operation.results[0].type.shape)

    def compute(value: Any) -> Any:
        if type(value) is not Integers:
            return change(value)
        ramps = value.ramps and tuple(sorted([(new_axis(axis), step, length) for axis, step, length in value.ramps]))
        return value.changed(change, ramps, rank)

    return compute


def _splat(operation: Operation) -> Compute:
    shape = (-1,) + (1,) * len(operation.results[0].type.shape)
    return _rearranging(operation, lambda array: array.reshape(shape), int)


def _expand(operation: Operation) -> Compute:
    added = operation.number("axis") + 1
    index = (slice(None),) * added + (None,)
    return _rearranging(operation, lambda array: array[index], lambda axis: axis + (axis >= added))


def _transpose(operation: Operation) -> Compute:
    order = (0, *(axis + 1 for axis in operation.numbers("order")))
    return _rearranging(operation, lambda array: array.transpose(order), order.index)


def _moving(move: Callable[..., Array], operands: list[Value]) -> Compute:
    """`move` gets arrays that have every lane, and all the same number of programs."""

    def move_whole(*arrays: Array) -> Array:
        programs = max(map(len, arrays))
        return move(*[spread(array, operand.type.shape, programs) for array, operand in zip(arrays, operands)])

    return lambda *values: moved(move_whole, *values)


def _reshape(operation: Operation) -> Compute:
    return _moving(lambda array: array.reshape(-1, *operation.results[0].type.shape), operation.operands)


def _split(operation: Operation) -> Compute:
    first = _moving(lambda array: array[..., 0], operation.operands)
    second = _moving(lambda array: array[..., 1], operation.operands)
    return lambda value: (first(value), second(value))


def gather(operation: Operation) -> Compute:
    """An index that is out of range wraps, as it does within a warp."""
    axis, (source, chosen) = operation.number("axis") + 1, operation.operands

    def compute(value: Any, indices: Integers) -> Any:
        positions = spread(indices.array() % source.type.shape[axis - 1], chosen.type.shape)
        return moved(lambda array: np.take_along_axis(spread(array, source.type.shape), positions, axis), value)

    return compute


def _dot(operation: Operation) -> Compute:
    left, right = (operand.type.shape for operand in operation.operands[:2])
    result = operation.results[0].type

    def product(a: Array, b: Array) -> Array:
        # BLAS takes no array with a stride of 0.
        return (a if a.shape[1:] == left else spread(a, left).copy()) @ (
            b if b.shape[1:] == right else spread(b, right).copy()
        )

    def of_floats(a: Array, b: Array, start: Array) -> Array:
        total = product(a, b)
        if len(start) > len(total):
            total = total + start
        elif start.size > 1 or start.item():
            total += start
        return formats.rounded(total, result.element)

    def of_integers(a: Integers, b: Integers, start: Integers) -> Integers:
        total = product(a.array().astype(np.float64), b.array().astype(np.float64)).astype(np.int64)
        return integers.wrapped(total + start.array(), formats.bits_of(result.element))

    return of_floats if result.is_float else of_integers


def _histogram(operation: Operation) -> Compute:
    shape, (bins,) = operation.operands[0].type.shape, operation.results[0].type.shape

    def compute(value: Integers, mask: Array = True) -> Integers:
        array = value.array()
        counted = spread((array >= 0) & (array < bins) & mask, shape)
        slots = spread(array + np.arange(len(counted))[:, None] * bins, shape)
        return Integers.of(np.bincount(slots[counted], minlength=len(counted) * bins).reshape(-1, bins))

    return compute


def usual_reduction(operation: Operation) -> Compute | None:
    """For a reduction or a scan whose combiner is one of numpy's functions."""
    block = operation.regions[0][0]
    combiner, (shape, element) = block.operations[0], operation.operands[0].type
    if len(block.operations) != 2 or len(operation.operands) != 1 or set(combiner.operands) != set(block.arguments):
        return None
    table = _ON_BOOLEANS if element == "i1" else _ON_INTEGERS
    function = ON_FLOATS[combiner.name] if combiner.name in _COMMUTATIVE else table.get(combiner.name)
    if function is None:
        return None
    combine = along_axis(operation, function)
    if element == "i1":
        return lambda flags: combine(spread(flags, shape))
    if element[0] == "i":
        return lambda value: integers.truncated(
            Integers.of(combine(spread(value.array(), shape))), formats.bits_of(element)
        )
    return lambda array: formats.rounded(combine(spread(array, shape)), element)


def along_axis(operation: Operation, function: Any) -> Callable[[Array], Array]:
    """Reduces or scans an array as the operation does, but with one of numpy's functions as the combiner."""
    axis = operation.number("axis") + 1
    if operation.name == "tt.reduce":
        return lambda array: function.reduce(array, axis)
    if operation.attributes.get("reverse") == "true":
        return lambda array: np.flip(function.accumulate(np.flip(array, axis), axis), axis)
    return lambda array: function.accumulate(array, axis)


MOVES: dict[str, Builder] = {
    "tt.splat": _splat,
    "tt.broadcast": lambda operation: lambda value: value,
    "tt.expand_dims": _expand,
    "tt.trans": _transpose,
    "tt.reshape": _reshape,
    "tt.unsplat": _reshape,
    "tt.join": lambda operation: _moving(lambda *arrays: np.stack(arrays, -1), operation.operands),
    "tt.cat": lambda operation: _moving(lambda *arrays: np.concatenate(arrays, 1), operation.operands),
    "tt.split": _split,
}
BUILDERS: dict[str, Builder] = {
    **MOVES,
    "tt.make_range": _range,
    "tt.dot": _dot,
    "tt.histogram": _histogram,
}
