"""`tl.multiple_of`, which is a promise about the first lane of each contiguous run of a block."""

from __future__ import annotations

from typing import Any

import numpy as np

from .formats import bits_of
from .integers import Array, FalseHint, Integers
from .mlir import Operation


def with_hint(operation: Operation, value: Any) -> Any:
    """A false promise stays with the value. It is a fault only at an access that the compiler has widened for it."""
    if type(value) is not Integers:
        return value
    divisors, result = operation.numbers("tt.divisibility"), operation.results[0].type
    for axis in range(max(value.rank, 1)):
        divisor = divisors[axis % len(divisors)]
        if divisor <= 1 or divisor & divisor - 1:
            continue
        starts = _starts_of_runs(operation, value, axis)
        starts = starts.reshape(len(starts), -1)
        if (is_false := starts % divisor != 0).any():
            value = value.copy()
            offenders = (starts * is_false)[np.arange(len(starts)), is_false.argmax(1)]
            promise = f"`tl.multiple_of` promised a multiple of {divisor}"
            value.hint = FalseHint(promise, result.is_pointer, divisor, offenders)
            break
    return value


def speaks_of_every_lane(operation: Operation) -> bool:
    """The compiler knows of no runs among loaded values."""
    return operation.name == "tt.load" and "tt.contiguity" not in operation.attributes


def _starts_of_runs(operation: Operation, value: Integers, axis: int) -> Array:
    """The first lane of each run along an axis. Any other lane that is still there holds 0."""
    if not value.rank or speaks_of_every_lane(operation):
        return value.array()
    result = operation.results[0].type
    unit = bits_of(result.pointee) // 8 if result.is_pointer else 1
    # A ramp that rises by one element is one run.
    ramps = tuple(ramp for ramp in value.ramps if ramp[:2] != (axis + 1, unit))
    lanes = Integers(value.base, ramps, value.rank, value.low, value.high).array()
    if "tt.contiguity" in operation.attributes:
        runs = operation.numbers("tt.contiguity")
        return lanes[(slice(None),) * (axis + 1) + (slice(None, None, runs[axis % len(runs)]),)]
    return lanes * (np.diff(lanes, axis=axis + 1, prepend=lanes.take([0], axis + 1)) != unit)
