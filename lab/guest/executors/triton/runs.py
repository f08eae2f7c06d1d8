"""Shows at little cost that programs keep apart, by tagging whole runs of neighbouring elements and not each one."""

from __future__ import annotations

import math

import numpy as np

from .integers import Array, Integers
from .memory import Access, Region
from .tags import Tags

_FEWEST_ELEMENTS = 8


class Runs:
    """Which program has stored to each run of a storage. A run counts as touched if a lane of it may be."""

    def __init__(self, region: Region, run_bytes: int) -> None:
        self._region, self._tags = region, Tags(region, run_bytes)

    @staticmethod
    def that_suit(region: Region, access: Access) -> Runs | None:
        run_bytes = _rows_of(region, access)[2]
        return Runs(region, run_bytes) if run_bytes >= _FEWEST_ELEMENTS * access.size else None

    def claim(self, access: Access, tags: Array) -> bool:
        """For a store. False if it may meet another program's."""
        coarse = self._coarse(access)
        if self._meets_others(coarse, tags):
            return False
        self._tags.write(coarse, tags)
        return not self._meets_others(coarse, tags)

    def is_apart(self, access: Access, tags: Array) -> bool:
        """For a load. False if it may meet another program's store."""
        return not self._meets_others(self._coarse(access), tags)

    def _meets_others(self, coarse: Access, tags: Array) -> bool:
        found = self._tags.read(coarse)
        return bool(((found != 0) & (found != tags)).any())

    def _coarse(self, access: Access) -> Access:
        """It has a lane for each run, or the access's own lanes if those do not make up whole runs."""
        (axis, length, divisor), size = _rows_of(self._region, access), self._tags.element_size
        pointers, mask, row_bytes = access.pointers, access.mask, length * access.size
        if not axis or divisor % size:
            return access
        mask = mask if mask is None else mask.any(axis, keepdims=True)
        ramps = [ramp for ramp in pointers.ramps if ramp[0] != axis]
        ramps += [(axis, size, row_bytes // size)] * (row_bytes > size)
        runs = Integers(pointers.base, tuple(sorted(ramps)), pointers.rank, pointers.low, pointers.high)
        coarse = Access(access.verb, runs, mask, size, access.operation)
        if mask is None or self._region.storage_start <= pointers.low <= pointers.high < self._region.storage_end:
            return coarse._replace(mask=None) if mask is not None and mask.all() else coarse
        # A row that a mask cuts short may reach past the end of the storage.
        return coarse._replace(mask=coarse.where_on(self._tags.has(coarse)))


def _rows_of(region: Region, access: Access) -> tuple[int, int, int]:
    """The axis along which lanes are neighbours, the lanes up to the last that is on, and the bytes that divide all.

    They are 0 if there is no such axis.
    """
    pointers, mask = access.pointers, access.mask
    base = pointers.base_array()
    axis, _, length = next((each for each in pointers.ramps if each[1] == access.size), (0, 0, 0))
    if not axis or base.shape[axis] > 1:
        return 0, 0, 0
    if mask is not None and mask.shape[axis] > 1:
        length = int(np.flatnonzero(mask.any(tuple(each for each in range(mask.ndim) if each != axis)))[-1]) + 1
    steps = [step for other, step, _ in pointers.ramps if other != axis]
    of_the_starts = int(np.gcd.reduce(base - region.storage_start, axis=None))
    return axis, length, math.gcd(length * access.size, of_the_starts, *steps)
