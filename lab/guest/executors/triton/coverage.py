"""Checks every address of a launch that computes no floats, without running all of its programs.

The bounds clear most ranges of programs, and the others are split until they are small and then run. A quick walk
that skips iterations, and one of the grid's ends, only serve to find a fault early. They never clear anything.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from .bounds import Bounds
from .budget import Budget
from .integers import Array
from .programs import Grid

_PARTS = 16
_MOST_RANGES_SPLIT = 128
_QUICK_WORK = 20_000_000
_WORK_BEFORE_THE_ENDS = 100_000_000


def check_all(grid: Grid, bounds: Bounds, budget: Budget, walk: Callable[[Array], None]) -> None:
    """`walk` runs the programs with these numbers."""
    has_tried_ends, walked_in_part = False, []
    for numbers in _not_cleared(grid, bounds):
        budget.limit, budget.has_skipped = budget.work() + _QUICK_WORK, False
        walk(numbers)
        if budget.has_skipped:
            walked_in_part.append(numbers)
        if not has_tried_ends and budget.work() > _WORK_BEFORE_THE_ENDS:
            has_tried_ends = True
            walk(_ends(grid))
    budget.limit = math.inf
    for numbers in walked_in_part:
        walk(numbers)


def _not_cleared(grid: Grid, bounds: Bounds) -> Iterator[Array]:
    """The numbers of the programs that must be run, in rising order."""
    ranges = np.array([[0, math.prod(grid) - 1]])
    ranges = ranges[~bounds.clears(*ranges.T)]
    while len(ranges):
        is_small = ranges[:, 1] - ranges[:, 0] < _PARTS
        if leading := int(np.argmin([*is_small, False])):
            numbers = ranges[:leading, :1] + np.arange(_PARTS)
            yield numbers[numbers <= ranges[:leading, 1:]]
            ranges = ranges[leading:]
            continue
        parts = _split(ranges[:_MOST_RANGES_SPLIT], grid)
        ranges = np.concatenate([parts[~bounds.clears(*parts.T)], ranges[_MOST_RANGES_SPLIT:]])


def _split(ranges: Array, grid: Grid) -> Array:
    """Each part holds whole planes or whole rows of the grid where it can, which keeps its ids close together."""
    first, last = ranges[:, :1], ranges[:, 1:]
    count, plane = last - first + 1, grid[0] * grid[1]
    unit = np.where(count > plane, plane, np.where(count > grid[0], grid[0], 1))
    length = -(-count // (unit * _PARTS)) * unit
    starts = first + length * np.arange(_PARTS)
    return np.stack([starts, np.minimum(starts + length - 1, last)], -1)[starts <= last]


def _ends(grid: Grid) -> Array:
    """The corners, and programs at doubling distances from the last, since a wrap often spoils a band near the end."""
    corners = itertools.product(*[(0, length - 1) for length in grid])
    last = math.prod(grid) - 1
    near_the_last = [last - (1 << power) for power in range(last.bit_length())]
    return np.unique([*(x + grid[0] * (y + grid[1] * z) for x, y, z in corners), *near_the_last])
