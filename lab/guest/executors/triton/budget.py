"""Counts the work of a walk, and lets a quick one skip to the last iterations of long loops."""

from __future__ import annotations

import math
import time

import numpy as np

from ...reporting.overdue import stop_if_overdue
from . import integers
from .faults import OutOfTime
from .integers import Integers

_WORK_OF_A_STEP = 2_000
_LAST_ITERATIONS = 2


class Budget:
    """Work is counted in lanes and not by a clock, so every run finds the same fault first."""

    def __init__(self) -> None:
        self.limit = math.inf
        """Past this much work, loops skip iterations."""
        self.deadline = self.end = math.inf
        """The time, and the work, at which the walk stops."""
        self.steps_taken = 0
        self.has_skipped = False
        self._lanes_before = Integers.lanes_computed

    def work(self) -> int:
        return self.lanes() + self.steps_taken * _WORK_OF_A_STEP

    def lanes(self) -> int:
        return Integers.lanes_computed - self._lanes_before

    def is_spent(self) -> bool:
        return self.work() > self.limit

    def check_the_time(self) -> None:
        stop_if_overdue()
        if time.monotonic() > self.deadline or self.work() > self.end:
            raise OutOfTime


def iterations_to_skip(counter: Integers, end: Integers, step: Integers) -> Integers:
    """For each program, all iterations that it has left but the last few."""
    left = -((counter.array() - end.array()) // np.maximum(step.array(), 1))
    return Integers.of(np.maximum(left - _LAST_ITERATIONS, 0))


def after_iterations(value: Integers, amount: Integers, count: Integers, bits: int) -> Integers:
    """A variable to which each iteration adds `amount`. It wraps as it would have step by step."""
    for_each_lane = count.changed(lambda array: array.reshape((-1,) + (1,) * value.rank), (), value.rank)
    return integers.add(value, integers.multiply(amount, for_each_lane, bits), bits)
