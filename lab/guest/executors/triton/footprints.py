"""What a launch has touched of each tensor, as the search for races between streams wants to know it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...device.launch import access_for
from ...memory import history
from ...memory.allocation import Allocation
from .memory import Access, Region
from .mlir import Value
from .plan import Plan

USES: dict[str, history.Use] = {
    "tt.load": "reads",
    "tt.store": "writes",
    **dict.fromkeys(("tt.atomic_rmw", "tt.atomic_cas"), "updates atomically"),
}
_END_OF_MEMORY = 1 << 62


class _Footprint:
    def __init__(self, region: Region) -> None:
        self.region, self.start, self.end, self.bytes = region, region.storage_end, region.storage_start, 0


class Footprints:
    """What the programs that were run have touched."""

    def __init__(self) -> None:
        self._footprints: dict[tuple[int, history.Use], _Footprint] = {}

    def add(self, region: Region, access: Access, share_of_lanes_on: float) -> None:
        key, pointers = (id(region), USES[access.operation.name]), access.pointers
        footprint = self._footprints.get(key) or self._footprints.setdefault(key, _Footprint(region))
        footprint.start = min(footprint.start, pointers.low)
        footprint.end = max(footprint.end, pointers.high + access.size)
        shape = [1] * (pointers.rank + 1) if type(pointers.base) is int else list(np.shape(pointers.base))
        for axis, _, length in pointers.ramps:
            shape[axis] = length
        lanes = math.prod(shape if access.mask is None else map(max, shape, access.mask.shape))
        footprint.bytes += round(lanes * share_of_lanes_on) * access.size

    def accesses(self, left_views: set[str]) -> Iterator[history.Access]:
        """A tensor counts as touched in full if the launch has touched exactly as many bytes as it has."""
        for (_, use), footprint in self._footprints.items():
            region, operand = footprint.region, footprint.region.operand
            if region.name in left_views:
                operand = operand._replace(start=region.storage_start, end=region.storage_end, steps=None)
            if operand.steps is None:
                operand = operand._replace(
                    start=max(operand.start, footprint.start), end=min(operand.end, footprint.end)
                )
            if access := access_for(use, operand, is_partial=footprint.bytes != operand.size):
                yield access

    def bytes_in(self, allocation: Allocation) -> int:
        return sum(each.bytes for each in self._footprints.values() if each.region.allocation is allocation)


def possible_accesses(plan: Plan, regions: dict[Value, Region]) -> Iterator[history.Access]:
    """For a launch whose programs were not all run."""
    for name, use in USES.items():
        for parameter, region in regions.items():
            if parameter in plan.pointers_of(name) and (access := access_for(use, region.operand, is_partial=True)):
                yield access


def accesses_through_tables(plan: Plan) -> Iterator[history.Access]:
    """For a launch that is only being captured. Its tables are read at a replay, and may name any memory."""
    for name, use in USES.items():
        if plan.goes_through_a_table(name):
            yield history.Access(use, 0, _END_OF_MEMORY, shown="whatever a table of pointers names", is_partial=True)


def changed_inputs(plan: Plan, regions: dict[Value, Region]) -> dict[str, Region]:
    """By name, the arguments that a second launch may find other than the first did."""
    pointers = set().union(*(plan.pointers_of(name) for name in USES if name != "tt.store"))
    read = [region for parameter, region in regions.items() if parameter in pointers]
    written = [region for parameter, region in regions.items() if parameter in plan.written_pointers]
    return {
        str(region.argument): region
        for region in written
        if any(each.start < region.end and region.start < each.end for each in read)
    }
