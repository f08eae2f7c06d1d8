"""Chooses the programs of a launch that run, and puts them in batches. They are numbered with the first axis fastest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from .integers import Array

Grid = tuple[int, ...]

# A batch with values should stay in the processor's cache. One of addresses alone seldom has an array for each lane.
_LANES_WITH_VALUES = 1 << 18
_LANES_OF_ADDRESSES = 1 << 22
_MOST_PROGRAMS = 1 << 15
# Up to here, all programs of a trial cost about as little as a few.
_SMALL_GRID = 64


def batch_size(largest_block: int, *, only_addresses: bool) -> int:
    lanes = _LANES_OF_ADDRESSES if only_addresses else _LANES_WITH_VALUES
    return max(1, min(lanes // largest_block, _MOST_PROGRAMS))


def ids_of(numbers: Array, grid: Grid) -> tuple[Array, ...]:
    return numbers % grid[0], numbers // grid[0] % grid[1], numbers // (grid[0] * grid[1])


def in_batches(numbers: Array | range, size: int) -> Iterator[Array]:
    for start in range(0, len(numbers), size):
        part = numbers[start : start + size]
        yield np.arange(part.start, part.stop) if isinstance(part, range) else part


def corners(grid: Grid) -> Array:
    """The first and the last program on each axis, or all of a small grid."""
    if math.prod(grid) <= _SMALL_GRID:
        return np.arange(math.prod(grid))
    ends = itertools.product(*[(0, length - 1) for length in grid])
    return np.unique([x + grid[0] * (y + grid[1] * z) for x, y, z in ends])


def sample(grid: Grid, count: int) -> Array:
    """About `count` programs: the corners, and others drawn from the whole grid, the same ones in every run."""
    return np.union1d(corners(grid), np.random.default_rng(0).integers(math.prod(grid), size=count))
