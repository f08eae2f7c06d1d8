"""Tells a kernel that uses a few pages of a huge, zeroed cache from one that goes through all of such a tensor."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from ...device.tensors import forget_values
from ...memory.allocation import Allocation
from .accesses import Accesses
from .budget import Budget
from .faults import OutOfTime, Stop
from .footprints import Footprints
from .memory import Memory
from .over_reads import OverReads
from .plan import Plan
from .programs import Grid
from .walker import Walker

if TYPE_CHECKING:
    from .compiled import CompiledKernel

_MOST_WORK_OF_THE_SAMPLE = 30_000_000
# The last program is often partly masked, so the sample can come out too low.
_MARGIN = 2


def forget_if_touched_much(
    allocations: Collection[Allocation], kernel: CompiledKernel, plan: Plan, memory: Memory, grid: Grid,
    arguments: list[Any], over_reads: OverReads,
) -> None:  # fmt: skip
    """The first, the middle and the last program are run without their floats, and undone."""
    total = math.prod(grid)
    sample = sorted({0, total // 2, total - 1})
    accesses, budget = Accesses(memory, [], over_reads, is_trial=True, makes_pointers=plan.makes_pointers), Budget()
    accesses.footprints, budget.end = Footprints(), _MOST_WORK_OF_THE_SAMPLE
    factor = _MARGIN * total / len(sample)
    try:
        for number in sample:
            Walker(kernel, plan, accesses, grid, arguments, budget).run_all(np.array([number]))
    except OutOfTime:
        factor = math.inf
    except Stop:
        # The walk of all programs will meet this too.
        pass
    finally:
        accesses.undo()
    too_much = [each for each in allocations if each.is_too_much(factor * accesses.footprints.bytes_in(each))]
    for allocation in too_much:
        forget_values(allocation)
    if not too_much:
        plan.sparse_grids.add(grid)
