"""Chooses what is left out of a launch that is too large to check in full: some programs, and turns of long loops."""

from __future__ import annotations

import itertools
import math
import os

import numpy as np

from . import integers
from .integers import Array, Integers
from .programs import Grid

MOST_WORK = int(os.environ.get("LAB_MOST_WORK") or 600_000_000)
"""What the programs of one launch on huge tensors may take, counted in lanes. It is a few seconds' worth."""
_WORK_OF_A_STEP = 2_000
# Up to here, all programs of a trial cost about as little as a few.
_SMALL_GRID = 64
_LAST_TURNS = 2


class Budget:
    """Counts a launch's work. It uses no clock, so every run checks the same sample."""

    def __init__(self, limit: float) -> None:
        """Past `limit`, loops leave out turns."""
        self._limit, self._lanes_before = limit, Integers.lanes_computed
        self.steps_taken = 0
        self.has_skipped_turns = False

    def work(self) -> int:
        return self.lanes() + self.steps_taken * _WORK_OF_A_STEP

    def lanes(self) -> int:
        return Integers.lanes_computed - self._lanes_before

    def is_spent(self) -> bool:
        return self.work() > self._limit


def corners(grid: Grid) -> Array:
    """The first and the last program on each axis, or all of a small grid."""
    if math.prod(grid) <= _SMALL_GRID:
        return np.arange(math.prod(grid))
    ends = itertools.product(*[(0, length - 1) for length in grid])
    return np.unique([x + grid[0] * (y + grid[1] * z) for x, y, z in ends])


def sample(grid: Grid, count: int) -> Array:
    """About `count` programs: the corners, and others drawn from the whole grid, the same ones in every run."""
    drawn = np.random.default_rng(0).integers(math.prod(grid), size=count)
    # np.unique hashes, which takes many times as long for millions of numbers.
    numbers = np.sort(np.concatenate([corners(grid), drawn]))
    return numbers[np.diff(numbers, prepend=-1) > 0]


def turns_to_skip(counter: Integers, end: Integers, step: Integers) -> Integers:
    """For each program, all turns that it has left but the last few."""
    left = -((counter.array() - end.array()) // np.maximum(step.array(), 1))
    return Integers.of(np.maximum(left - _LAST_TURNS, 0))


def after_turns(value: Integers, amount: Integers, turns: Integers, bits: int) -> Integers:
    """A variable to which each turn adds `amount`. It wraps as it would have turn by turn."""
    for_each_lane = turns.changed(lambda array: array.reshape((-1,) + (1,) * value.rank), (), value.rank)
    return integers.add(value, integers.multiply(amount, for_each_lane, bits), bits)
