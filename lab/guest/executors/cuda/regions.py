"""Describes the memory that one run of a kernel reaches to the runtime, and brings back what the kernel did to it."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Iterator
from typing import NamedTuple

from ...device import pinned, streams
from ...device.launch import Launch, access_for
from ...device.marks import takes_marks
from ...device.tensors import THE_PROGRAM, forget_values
from ...memory.allocation import Allocation, Operand
from ...memory.history import Access, Use
from ...memory.shadow import Origin
from ...reporting import unsupported
from .allocations import allocation_around
from .calls import Configuration
from .kernels import Kernel, name_of_variable, variable_names
from .lowering.build import MOST_DYNAMIC_SHARED_BYTES
from .lowering.extraction import DEVICE_SUFFIX, SHARED_SUFFIX
from .runtime import CELL_BYTES, NEVER, READ, STACKS_BYTES, WRITE, Region, Runtime, Space, address_of

_FURTHEST_OFFSET = 1 << 31
_USES: dict[int, Use] = {READ: "reads", WRITE: "writes"}


class Known(NamedTuple):
    """What the runtime does not keep about a region."""

    name: str
    operand: Operand | None = None
    why_unusable: str | None = None


class Regions:
    """`pointers` are the addresses among the kernel's arguments, by their names."""

    def __init__(
        self, runtime: Runtime, kernel: Kernel, launch: Launch, pointers: dict[str, int], configuration: Configuration
    ) -> None:
        self._runtime, self._kernel, self._launch = runtime, kernel, launch
        self._pointers, self._shared_bytes = pointers, configuration.shared_bytes
        self._may_race_with_a_stream = not streams.is_the_only_one(configuration.stream)
        self.known: dict[int, Known] = {}
        """By the address of the runtime's struct."""
        self._buffers: list[bytearray] = []
        self._unusable: dict[int, int] = {}

    def at(self, address: int) -> int:
        """The address of the struct for the region around an address, or 0."""
        kernel, runtime = self._kernel, self._runtime
        if 0 <= address - runtime.stacks < STACKS_BYTES:
            return self._add(Known("local memory"), runtime.stacks, STACKS_BYTES, Space.LOCAL, shadow=STACKS_BYTES)
        if 0 <= address - (start := kernel.address("lab_dynamic_shared")) < MOST_DYNAMIC_SHARED_BYTES:
            return self._add_shared("dynamic shared memory", start, self._shared_bytes)
        size = max((each.offset + each.size for each in kernel.built.parameters), default=0)
        if 0 <= address - (start := kernel.address("lab_parameters")) < size:
            return self._add(Known("the kernel's arguments"), start, size, Space.PARAMETERS, is_read_only=True)
        for start, variable in kernel.variables.items():
            if 0 <= address - start < variable.size and not variable.symbol.endswith(DEVICE_SUFFIX):
                name = f"`{name_of_variable(variable)}`"
                if variable.symbol.endswith(SHARED_SUFFIX):
                    return self._add_shared(f"{name} in shared memory", start, variable.size)
                return self._add(Known(name), start, variable.size, Space.GLOBAL, is_read_only=True)
        allocation = allocation_around(address)
        return self._add_allocation(allocation, address) if allocation else 0

    def around(self, address: int) -> int:
        """As `at`, for an address whose region the runtime may have already."""
        listed = (
            each for each in self.known if Region.from_address(each).start <= address < Region.from_address(each).end
        )
        return next(listed, 0) or self.at(address)

    def arguments(self) -> Iterator[tuple[str, Allocation, int]]:
        for name, address in self._pointers.items():
            if (allocation := allocation_around(address)) and allocation.start < allocation.end:
                yield name, allocation, address

    def is_an_argument(self, region: int) -> bool:
        return "`" in self.name_for(region, 0)

    def pointer_before(self, address: int) -> str | None:
        """The argument that an address outside all regions has probably come from."""
        near = [(address - at, name) for name, at in self._pointers.items() if 0 <= address - at < _FURTHEST_OFFSET]
        return f"`{min(near)[1]}`" if near else None

    def name_for(self, region: int, address: int) -> str:
        """Of several arguments that point into one allocation, the nearest before the address is meant."""
        known = self.known.get(region, Known("a local array"))
        if known.operand is None:
            return known.name
        allocation = known.operand.allocation
        within = [
            (at, name)
            for name, at in self._pointers.items()
            if allocation.start <= at < max(allocation.end, allocation.start + 1)
        ]
        # An array of pointers may have stale ones in the entries that are not used.
        within = [(at, name) for at, name in within if at == allocation.start or "[" not in name] or within
        nearest = min(within, key=lambda each: (each[0] > address, abs(address - each[0])), default=None)
        return f"`{nearest[1]}`" if nearest else known.name

    def give_shadow(self, address: int, origin: Origin) -> None:
        """The kernel is about to store marked bytes in a region that has none."""
        region, operand = Region.from_address(address), self.known[address].operand
        assert operand
        if operand.allocation.card is None or not operand.allocation.is_listed or not takes_marks(operand.allocation):
            region.takes_no_marks = True
        else:
            region.shadow = self._distance_to(operand.allocation.shadow_for(origin).bytes, region.start)

    def finish(self, *, is_complete: bool) -> None:
        for region, operand in self._of_allocations():
            allocation, is_written = operand.allocation, bool(region.touched_to[WRITE])
            if is_written and region.lacks_values and is_complete:
                forget_values(allocation)
            elif is_written and allocation.card is None:
                allocation.mark_written(region.touched_from[WRITE], region.touched_to[WRITE])
            elif is_written:
                allocation.drop_shadow_if_written()

    def accesses(self) -> Iterator[Access]:
        """Only the two ends of what the runtime has seen are sure to have been touched."""
        for region, operand in self._of_allocations():
            for index, use in _USES.items():
                start, end = region.touched_from[index], region.touched_to[index]
                most = (start, end) if region.is_followed_exactly else (region.start, region.end)
                for first, last, is_partial in (
                    ((*most, True), (start, start + 1, False), (end - 1, end, False)) if end else ()
                ):
                    if access := access_for(use, operand._replace(start=first, end=last), is_partial=is_partial):
                        yield access

    def _of_allocations(self) -> Iterator[tuple[Region, Operand]]:
        return ((Region.from_address(at), each.operand) for at, each in self.known.items() if each.operand)

    def _add_allocation(self, allocation: Allocation, address: int) -> int:
        name = (
            f"`{variable_names[allocation]}`"
            if allocation in variable_names
            else "memory that it finds through a pointer"
        )
        operand = Operand(name, allocation.start, max(allocation.end, allocation.start + 1), allocation)
        size = allocation.end - allocation.start
        if why := allocation not in variable_names and self._launch.why_unusable(operand):
            # A region without bytes makes each access a fault.
            start = address if size else allocation.start
            if start not in self._unusable:
                self._unusable[start] = self._add(Known(name, operand, why), start, 0, Space.GLOBAL)
            return self._unusable[start]
        if allocation.card is None and (access := access_for("writes", operand)):
            pinned.make_way_for(access)
        has_shadow = allocation.shadow is not None and allocation.card is not None
        limit = allocation.sparse_limit
        found = self._add(
            Known(name, operand), allocation.start, size, Space.GLOBAL,
            shadow=self._distance_to(allocation.shadow.bytes, allocation.start) if has_shadow and allocation.shadow else 0,
            lacks_values=not allocation.has_values, is_from_cuda_malloc=allocation.owner == THE_PROGRAM,
            is_followed_exactly=allocation.card is None or self._may_race_with_a_stream,
            bytes_until_too_many=int(limit) if limit and limit < math.inf else 0,
        )  # fmt: skip
        self.known[found] = Known(name, operand._replace(name=self.name_for(found, allocation.start)))
        return found

    def _add_shared(self, name: str, start: int, size: int) -> int:
        for address in self.known:
            if Region.from_address(address).start == start:
                return address
        shadow, cells = bytearray(size + 1), bytearray(CELL_BYTES * (size // self._kernel.built.cell_bytes + 1))
        self._buffers += [shadow, cells]
        return self._add(
            Known(name), start, size, Space.SHARED, shadow=self._distance_to(shadow, start), cells=address_of(cells)
        )

    @staticmethod
    def _distance_to(shadow: bytearray | mmap.mmap, start: int) -> int:
        return (address_of(shadow) - start) % 2**64

    def _add(self, known: Known, start: int, size: int, space: Space, **fields: int) -> int:
        state, regions = self._runtime.state, self._runtime.regions
        if state.region_count == len(regions):
            unsupported(f"{self._kernel.title} reaches more than {len(regions):,} allocations")
        region = Region(start, start + size, space=space, touched_from=(NEVER, NEVER), **fields)
        regions[state.region_count] = region
        address = ctypes.addressof(regions[state.region_count])
        state.region_count += 1
        self.known[address] = known
        return address
