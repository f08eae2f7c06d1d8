"""Reductions and scans. The interpreter's own go lane by lane, and know neither bf16 nor the checker's marks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic

from .values import Array, Handle, computed, moved, numbers

_IN_NUMPY = {
    "_sum_combine": np.add,
    "_prod_combine": np.multiply,
    "_elementwise_max": np.fmax,
    "_elementwise_min": np.fmin,
}


class BranchOnBlock(Exception):
    """A function that was written for scalars was given blocks, and has an `if`."""


class Semantic(TritonSemantic):
    def __init__(self, builder: Any, call: Callable[..., Any]) -> None:
        super().__init__(builder)
        self._call = call

    def reduction(self, inputs: Sequence[Any], axis: int | None, make_region: Any) -> tuple[Any, ...]:
        combine, values = _combine_function(make_region), [tensor.handle for tensor in inputs]
        if axis is None:
            values, axis = _each(np.ravel, values), 0
        values = _each(lambda data: np.moveaxis(data, axis, 0), values)
        shape = values[0].data.shape[1:]
        if ufunc := _ufunc_for(combine):
            values = [computed(ufunc.reduce(numbers(values[0]), keepdims=True), values[0].dtype, *values)]
        # Every block's length is a power of two.
        while len(values[0].data) > 1:
            pairs = [*_each(lambda data: data[0::2], values), *_each(lambda data: data[1::2], values)]
            values = self.lane_by_lane(combine, pairs)
        return tuple(_tensor(value, shape) for value in _each(lambda data: data.reshape(shape or 1), values))

    def associative_scan(self, inputs: Sequence[Any], axis: int, make_region: Any, reverse: bool) -> tuple[Any, ...]:
        combine, order = _combine_function(make_region), -1 if reverse else 1
        values = _each(lambda data: np.moveaxis(data, axis, 0)[::order], [tensor.handle for tensor in inputs])
        if ufunc := _ufunc_for(combine):
            values = [computed(ufunc.accumulate(numbers(values[0])), values[0].dtype, *values)]
        else:
            for doubling in range(len(values[0].data).bit_length() - 1):
                values = self._combine_with_earlier(combine, values, 1 << doubling)
        values = _each(lambda data: np.moveaxis(data[::order], 0, axis), values)
        return tuple(_tensor(value, value.data.shape) for value in values)

    def _combine_with_earlier(self, combine: Any, values: list[Handle], distance: int) -> list[Handle]:
        earlier = _each(lambda data: np.roll(data, distance, 0), values)
        combined = self.lane_by_lane(combine, [*earlier, *values])
        return [
            moved(lambda old, new: np.concatenate([old[:distance], new[distance:]]), *pair)
            for pair in zip(values, combined)
        ]

    def lane_by_lane(self, function: Any, values: list[Handle]) -> list[Handle]:
        """A scalar function over blocks of one shape: all at once, unless it branches."""
        shape = values[0].data.shape
        try:
            return self._apply(function, values, shape)
        except BranchOnBlock:
            lanes = [
                self._apply(function, _each(lambda data, at=lane: np.array([data[at]]), values), ())
                for lane in np.ndindex(shape)
            ]
            return [moved(lambda *parts: np.concatenate(parts).reshape(shape), *column) for column in zip(*lanes)]

    def _apply(self, function: Any, values: list[Handle], shape: tuple[int, ...]) -> list[Handle]:
        results = self._call(function, *[_tensor(value, shape) for value in values])
        handles = [result.handle for result in (results if isinstance(results, tuple) else (results,))]
        return _each(lambda data: np.broadcast_to(data, shape or 1), handles)


def _combine_function(make_region: Any) -> Any:
    """Triton passes on only a closure that would compile it."""
    return make_region.__closure__[make_region.__code__.co_freevars.index("combine_fn")].cell_contents


def _ufunc_for(combine: Any) -> Any:
    function = getattr(combine, "value", combine).fn
    return _IN_NUMPY.get(function.__name__) if function.__module__ == "triton.language.standard" else None


def _each(move: Callable[..., Array], values: list[Handle]) -> list[Handle]:
    return [moved(move, value) for value in values]


def _tensor(value: Handle, shape: tuple[int, ...]) -> Any:
    return tl.tensor(value, tl.block_type(value.dtype, list(shape)) if shape else value.dtype)
