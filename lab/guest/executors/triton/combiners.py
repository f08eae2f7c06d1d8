"""Reductions, scans and maps whose function is the kernel's own.

That function is written for scalars. It is walked as if every lane were a program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .blocks import spread
from .faults import UnsupportedKernel
from .integers import Array, Integers
from .mlir import Operation
from .undefined import Undefined

Function = Callable[[list[Any]], list[Any]]


def apply(operation: Operation, function: Function, operands: Sequence[Any]) -> list[Any]:
    plain = [_array(value) for value in operands]
    arrays = [spread(array, operation.operands[0].type.shape, max(map(len, plain))) for array in plain]

    def call(*given: Array) -> list[Array]:
        results = map(_array, function([_value(array.ravel()) for array in given]))
        return [np.broadcast_to(result, (given[0].size,)).reshape(given[0].shape) for result in results]

    if operation.name == "tt.map_elementwise":
        if operation.number("pack") != 1:
            raise UnsupportedKernel("uses `tt.map_elementwise` on packed lanes, which the checker does not know")
        return [_value(array) for array in call(*arrays)]
    axis = operation.number("axis") + 1
    arrays = [np.moveaxis(array, axis, 0) for array in arrays]
    if operation.name == "tt.reduce":
        while (half := len(arrays[0]) // 2) > 0:
            arrays = call(*[array[:half] for array in arrays], *[array[half:] for array in arrays])
        return [_value(array[0].copy()) for array in arrays]
    direction = slice(None, None, -1 if operation.attributes.get("reverse") == "true" else 1)
    arrays = [array[direction] for array in arrays]
    distance = 1
    while distance < len(arrays[0]):
        later = call(*[array[:-distance] for array in arrays], *[array[distance:] for array in arrays])
        arrays = [np.concatenate([array[:distance], rest]) for array, rest in zip(arrays, later)]
        distance *= 2
    return [_value(np.moveaxis(array[direction], 0, axis).copy()) for array in arrays]


def _array(value: Any) -> Array:
    if type(value) is Undefined:
        raise UnsupportedKernel("combines lanes with a function whose result is unspecified")
    return value.array() if type(value) is Integers else value


def _value(array: Array) -> Any:
    return Integers.of(array) if array.dtype.kind == "i" else array
