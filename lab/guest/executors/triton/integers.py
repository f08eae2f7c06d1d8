"""Integers and pointers, kept in a form that makes address arithmetic cheap.

Most offsets are `start + stride * tl.arange(...)`. Such a block is kept as a base for each program, and a ramp for each
axis that it rises along. Adding and scaling then cost nothing for each lane, its bounds are known without a look at the
lanes, and a load is a strided copy. The base is an array, so any other block fits the same form with no ramps.

Every array in a walk has the program as its first axis. An axis has length 1 for as long as nothing varies along it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

Array = Any
Ramp = tuple[int, int, int]
"""The axis, the step from one lane to the next, and the number of lanes."""

# Linux loads a program no lower, so a smaller integer is not an address.
LOWEST_ADDRESS = 1 << 22


class FalseHint(NamedTuple):
    """A promise of divisibility that does not hold. `values` has the offending number of each program, or else 0."""

    promise: str
    is_pointer: bool
    divisor: int
    values: Array


class Integers:
    """A block of integers of any width, held sign-extended in 64 bits. No lane is below `low` or above `high`.

    It has three more attributes, each None unless it applies.

    provenance   Which tensor a pointer came from: an argument's key, or an address that was read from memory.
    exact        What the lanes would be if no 32-bit step had wrapped.
    hint         A false `tl.multiple_of` that it was computed from.
    """

    __slots__ = ("base", "exact", "high", "hint", "low", "provenance", "ramps", "rank")

    lanes_computed = 0
    """Counts the work of all walks, so that a `Budget` does not depend on a clock."""
    wrapped_divisors = 0
    """Counts the divisions of all walks by a number that has wrapped. A quotient has no `exact` to show that."""

    def __init__(
        self, base: int | Array, ramps: tuple[Ramp, ...], rank: int, low: int, high: int,
        provenance: int | Array | None = None, hint: FalseHint | None = None,
    ) -> None:  # fmt: skip
        self.base, self.ramps, self.rank, self.low, self.high = base, ramps, rank, low, high
        self.provenance, self.hint = provenance, hint
        self.exact: Array | None = None

    @staticmethod
    def uniform(number: int, rank: int = 0) -> Integers:
        return Integers(number, (), rank, number, number)

    @staticmethod
    def of(array: Array) -> Integers:
        if array.size == 1:
            return Integers.uniform(int(array.item()), array.ndim - 1)
        Integers.lanes_computed += array.size
        low, high = int(array.min()), int(array.max())
        return Integers(low if low == high else array.astype(np.int64, copy=False), (), array.ndim - 1, low, high)

    def base_array(self) -> Array:
        return np.array(self.base, np.int64, ndmin=self.rank + 1) if type(self.base) is int else self.base

    def array(self) -> Array:
        array = self.base_array()
        for ramp in self.ramps:
            array = array + lanes_of(ramp, self.rank)
            Integers.lanes_computed += array.size
        return array

    def exact_array(self) -> Array:
        return self.array() if self.exact is None else self.exact

    def provenance_array(self) -> Array:
        return np.array(0 if self.provenance is None else self.provenance, np.int64, ndmin=self.rank + 1)

    def reach(self) -> tuple[int, int]:
        """How far the ramps go below and above the base."""
        below = above = 0
        for _, step, length in self.ramps:
            if step < 0:
                below += step * (length - 1)
            else:
                above += step * (length - 1)
        return below, above

    def changed(self, change: Callable[[Array], Array], ramps: tuple[Ramp, ...], rank: int) -> Integers:
        """With `change` applied to each of its arrays. It may move or drop lanes, but not make new numbers."""
        base, provenance = self.base, self.provenance
        result = Integers(
            base if type(base) is int else change(base), ramps, rank, self.low, self.high, provenance, self.hint
        )
        if type(provenance) is np.ndarray:
            result.provenance = change(provenance)
        if self.exact is not None:
            result.exact = change(self.exact)
        return result

    def copy(self) -> Integers:
        return self.changed(lambda array: array, self.ramps, self.rank)


@lru_cache(maxsize=256)
def lanes_of(ramp: Ramp, rank: int) -> Array:
    axis, step, length = ramp
    return (np.arange(length, dtype=np.int64) * step).reshape((1,) * axis + (length,) + (1,) * (rank - axis))


def add(a: Integers, b: Integers, bits: int) -> Integers:
    low, high, limit = a.low + b.low, a.high + b.high, 1 << bits - 1
    provenance = a.provenance if b.provenance is None else b.provenance
    if a.provenance is not None and b.provenance is not None:
        # When both numbers were read from memory, the larger is the pointer and the other is an offset.
        provenance = np.maximum(a.provenance_array(), b.provenance_array())
    if low < -limit or high >= limit or a.exact is not None or b.exact is not None:
        return _lane_by_lane(np.add, a, b, bits, provenance)
    ramps = _added_ramps(a.ramps, b.ramps) if a.ramps and b.ramps else a.ramps or b.ramps
    return Integers(a.base + b.base, ramps, a.rank, low, high, provenance, a.hint or b.hint)


def subtract(a: Integers, b: Integers, bits: int) -> Integers:
    low, high, limit = a.low - b.high, a.high - b.low, 1 << bits - 1
    provenance = a.provenance
    if a.provenance is not None and b.provenance is not None:
        # The difference of two pointers is a plain number, which belongs to no tensor.
        provenance = a.provenance_array() * (b.provenance_array() < LOWEST_ADDRESS)
    if low < -limit or high >= limit or a.exact is not None or b.exact is not None:
        return _lane_by_lane(np.subtract, a, b, bits, provenance)
    ramps = _added_ramps(a.ramps, _scaled(b.ramps, -1)) if b.ramps else a.ramps
    return Integers(a.base - b.base, ramps, a.rank, low, high, provenance, a.hint or b.hint)


def multiply(a: Integers, b: Integers, bits: int) -> Integers:
    if a.low == a.high:
        a, b = b, a
    corners, limit = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high), 1 << bits - 1
    low, high = min(corners), max(corners)
    if low < -limit or high >= limit or a.exact is not None or b.exact is not None:
        return _lane_by_lane(np.multiply, a, b, bits, None)
    if b.low == b.high:
        return Integers(a.base * b.low, _scaled(a.ramps, b.low), a.rank, low, high, None, a.hint or b.hint)
    product = a.array() * b.array()
    Integers.lanes_computed += product.size
    return Integers(product, (), a.rank, low, high, None, a.hint or b.hint)


def shift_left(a: Integers, b: Integers, bits: int) -> Integers:
    if b.low == b.high and 0 <= b.low < min(bits, 63):
        return multiply(a, Integers.uniform(1 << b.low, b.rank), bits)
    return _lane_by_lane(np.left_shift, a, b, bits, None)


def divide(a: Integers, b: Integers, bits: int) -> Integers:
    """It rounds towards zero."""
    Integers.wrapped_divisors += b.exact is not None
    if a.low >= 0 and b.low == b.high > 0:
        if a.low // b.low == a.high // b.low:
            return Integers.uniform(a.low // b.low, a.rank)
        return Integers.of(a.array() // b.low)
    dividend, divisor = a.array(), b.array()
    return wrapped((dividend - np.fmod(dividend, divisor)) // divisor, bits)


def remainder(a: Integers, b: Integers, bits: int) -> Integers:
    Integers.wrapped_divisors += b.exact is not None
    if a.low >= 0 and b.low == b.high > 0 and a.exact is None:
        if a.low // b.low == a.high // b.low:
            return subtract(a, Integers.uniform(a.low // b.low * b.low, a.rank), bits)
        dividend = a.array()
        # numpy divides by one number much faster than it takes a remainder.
        return Integers.of(dividend - dividend // b.low * b.low)
    return Integers.of(np.fmod(a.array(), b.array()))


def minimum(a: Integers, b: Integers, bits: int) -> Integers:
    return select(compare("le", a, b), a, b)


def maximum(a: Integers, b: Integers, bits: int) -> Integers:
    return select(compare("ge", a, b), a, b)


def bitwise(function: Callable[[Array, Array], Array], a: Integers, b: Integers, bits: int) -> Integers:
    """Kernels align an address with these, so its provenance stays."""
    result = Integers.of(function(a.array(), b.array()))
    result.provenance = b.provenance if a.provenance is None else a.provenance
    return result


def unsigned(value: Integers, bits: int) -> Array:
    array = value.array()
    return (array if bits == 64 else array & (1 << bits) - 1).view(np.uint64)


def wrapped(array: Array, bits: int) -> Integers:
    return Integers.of(array.astype(f"int{bits}", copy=False))


def truncated(value: Integers, bits: int) -> Integers:
    if -(1 << bits - 1) <= value.low and value.high < 1 << bits - 1:
        return value
    result = wrapped(value.array(), bits)
    return _with_exact(result, value.exact_array()) if bits == 32 else result


def zero_extended(value: Integers, bits: int) -> Integers:
    if value.low >= 0 and value.exact is None:
        return value
    result = Integers.of(unsigned(value, bits).view(np.int64))
    # A negative `exact` here means an unsigned value, not an overflow.
    return (
        result if value.exact is None else _with_exact(result, np.where(value.exact < 0, result.array(), value.exact))
    )


COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compare(how: str, a: Integers, b: Integers) -> Array:
    """A result that is the same in all lanes has one element."""
    if how in ("gt", "ge"):
        how, a, b = "lt" if how == "gt" else "le", b, a
    if a.high < b.low or (how == "le" and a.high == b.low):
        return everywhere(how != "eq", a.rank)
    if a.low > b.high or (how == "lt" and a.low == b.high):
        return everywhere(how == "ne", a.rank)
    result = COMPARISONS[how](a.array(), b.array())
    Integers.lanes_computed += result.size
    return everywhere(True, a.rank) if result.all() else result


@cache
def everywhere(truth: bool, rank: int) -> Array:
    return np.full((1,) * (rank + 1), truth)


def select(condition: Array, a: Integers, b: Integers) -> Integers:
    if condition.size == 1:
        return a if condition.item() else b
    if a.ramps == b.ramps:
        result = Integers(np.where(condition, a.base, b.base), a.ramps, a.rank, min(a.low, b.low), max(a.high, b.high))
    else:
        result = Integers.of(np.where(condition, a.array(), b.array()))
    return _with_marks(result, lambda left, right: np.where(condition, left, right), (a, b))


def moved(move: Callable[..., Array], *values: Integers) -> Integers:
    """Lanes change places in any way, and their marks go with them."""
    return _with_marks(Integers.of(move(*[value.array() for value in values])), move, values)


def _with_marks(result: Integers, move: Callable[..., Array], sources: tuple[Integers, ...]) -> Integers:
    first = sources[0].provenance
    if all(type(value.provenance) is not np.ndarray and value.provenance == first for value in sources):
        result.provenance = first
    else:
        result.provenance = move(*[value.provenance_array() for value in sources])
    result.hint = next((value.hint for value in sources if value.hint), None)
    if any(value.exact is not None for value in sources):
        result.exact = move(*[value.exact_array() for value in sources])
    return result


def _lane_by_lane(
    function: Callable[[Array, Array], Array], a: Integers, b: Integers, bits: int, provenance: Any
) -> Integers:
    """For a result that may wrap, or that comes from one that did."""
    wide = function(a.array(), b.array())
    result = wrapped(wide, bits)
    result.provenance, result.hint = provenance, a.hint or b.hint
    if a.exact is not None or b.exact is not None:
        return _with_exact(result, function(a.exact_array(), b.exact_array()))
    return _with_exact(result, wide) if bits == 32 else result


def _with_exact(value: Integers, exact: Array) -> Integers:
    if (exact != value.array()).any():
        value.exact = exact
    return value


def _scaled(ramps: tuple[Ramp, ...], factor: int) -> tuple[Ramp, ...]:
    return tuple([(axis, step * factor, length) for axis, step, length in ramps]) if ramps and factor else ()


def _added_ramps(first: tuple[Ramp, ...], second: tuple[Ramp, ...]) -> tuple[Ramp, ...]:
    steps: dict[tuple[int, int], int] = {}
    for axis, step, length in first + second:
        steps[axis, length] = steps.get((axis, length), 0) + step
    return tuple([(axis, step, length) for (axis, length), step in sorted(steps.items()) if step])
