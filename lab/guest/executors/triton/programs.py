"""Puts the programs of a launch in batches. They are numbered with the first axis fastest."""

from __future__ import annotations

import numpy as np

from .integers import Array
from .plan import Plan

Grid = tuple[int, ...]

# A batch with values should stay in the processor's cache. One of addresses alone seldom has an array for each lane.
_LANES_WITH_VALUES = 1 << 18
_LANES_OF_ADDRESSES = 1 << 22
_MOST_PROGRAMS = 1 << 15
_NEIGHBOURS = 3


def batch_size(plan: Plan, *, has_arrays_of_lanes: bool) -> int:
    lanes = _LANES_WITH_VALUES if has_arrays_of_lanes else _LANES_OF_ADDRESSES
    return max(1, min(lanes // plan.largest_block, _MOST_PROGRAMS))


def ids_of(numbers: Array, grid: Grid) -> tuple[Array, ...]:
    return numbers % grid[0], numbers // grid[0] % grid[1], numbers // (grid[0] * grid[1])


def neighbours(grid: Grid) -> Array:
    """The first few programs along each axis."""
    x, y, z = (np.arange(min(length, _NEIGHBOURS)) for length in grid)
    return (x + grid[0] * (y[:, None] + grid[1] * z[:, None, None])).ravel()
