"""The tensors that a launch may touch, and the check of each access against the one that its pointer came from."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...device.launch import Launch
from ...device.tensors import allocation_at
from ...memory.allocation import Allocation, Operand
from ...memory.overlap import Steps
from .faults import Fault, UnsupportedKernel, Wrapped
from .integers import Array, Integers
from .mlir import Operation
from .undefined import first_of

# Above every address, so that an argument's provenance is never taken for one.
_FIRST_KEY = 1 << 62
_NULL_PAGE = 4096
# The widest load or store that a card has.
_VECTOR_BYTES = 16


@dataclass(frozen=True)
class Region:
    """A tensor's place in memory, which is all that a kernel is told of it."""

    name: str
    start: int
    end: int
    allocation: Allocation
    steps: Steps | None
    element_size: int
    argument: str | None = None
    """The kernel's parameter that it was passed as."""
    why_unusable: str | None = None
    is_shadow: bool = False

    @property
    def operand(self) -> Operand:
        return Operand(self.name, self.start, self.end, self.allocation, self.steps)

    @cached_property
    def storage_start(self) -> int:
        return self.allocation.start

    @cached_property
    def storage_end(self) -> int:
        return self.allocation.end

    @cached_property
    def bytes(self) -> Any:
        if self.is_shadow:
            return self.allocation.shadow.bytes  # type: ignore[union-attr]
        return (ctypes.c_char * (self.storage_end - self.storage_start)).from_address(self.storage_start)

    def shadow(self) -> Region:
        """The same addresses, at which reads and writes go to the marks of uninitialised memory."""
        return Region(*self.operand, self.element_size, is_shadow=True)

    def digest(self) -> str | None:
        """Of the view's bytes. None if they cannot be read."""
        if self.why_unusable or not self.allocation.has_values:
            return None
        first, last = self.start - self.storage_start, self.end - self.storage_start
        return hashlib.blake2b(memoryview(self.bytes)[first:last]).hexdigest()

    def offset(self, address: int) -> int:
        return int((address - self.start) // self.element_size)

    def describe(self) -> str:
        if (self.start, self.end) == (self.storage_start, self.storage_end):
            return f"{self.name}, which has {self.offset(self.end)} elements"
        first, last = self.offset(self.storage_start), self.offset(self.storage_end) - 1
        return f"{self.name}, a view of {self.offset(self.end)} elements whose storage runs from {first} to {last}"


class Access(NamedTuple):
    """A load, a store or an atomic. `mask` is None if all lanes are on, and `size` is each lane's in bytes."""

    verb: str
    pointers: Integers
    mask: Array | None
    size: int
    operation: Operation
    unsure: Array | None = None
    """The lanes in which the mask is undefined. They count as on, and may be off on a card."""

    def of_programs(self, programs: Array) -> Access:
        mask = self.mask if self.mask is None else of_programs(self.mask, programs)
        return Access(self.verb, of_programs(self.pointers, programs), mask, self.size, self.operation)

    def where_on(self, lanes: Array) -> Array:
        return lanes if self.mask is None else lanes & self.mask


def of_programs(value: Any, programs: Array) -> Any:
    if type(value) is not Integers:
        return value if len(value) == 1 else value[programs]
    result = value.changed(lambda array: of_programs(array, programs), value.ramps, value.rank)
    if value.hint:
        result.hint = value.hint._replace(values=of_programs(value.hint.values, programs))
    return result


def at(array: Array, position: tuple[int, ...]) -> int:
    return int(array[tuple(index if length > 1 else 0 for index, length in zip(position, array.shape))])


class Memory:
    """The regions of one launch, by their provenances."""

    def __init__(self, width_of: Callable[[Operation], int], launch: Launch, *, casts_pointers: bool) -> None:
        """`width_of` gives the bytes that one instruction of a load or a store moves on a card."""
        self._width_of, self._launch = width_of, launch
        self._wrapped_divisors_before = Integers.wrapped_divisors
        self.regions: dict[int, Region] = {}
        self.left_views: set[str] = set()
        """The views that an access has left without leaving their storage, which is legal."""
        # A pointer can be misaligned only after a cast.
        self._may_be_misaligned = casts_pointers

    def pointer_to(self, region: Region) -> Integers:
        provenance = _FIRST_KEY + len(self.regions)
        self.regions[provenance] = region
        return Integers(region.start, (), 0, region.start, region.start, provenance)

    def check(self, access: Access) -> list[tuple[Region, Access]]:
        """Split an access by the regions that it touches, once it is known to stay inside them."""
        provenance = access.pointers.provenance
        if not isinstance(provenance, np.ndarray):
            return [(self._check_one(access, provenance or 0), access)]
        in_use = access.where_on(np.ones(provenance.shape, bool))
        provenances = np.unique(np.broadcast_to(provenance, in_use.shape)[in_use]).tolist()
        parts = [(one, access._replace(mask=access.where_on(provenance == one))) for one in provenances]
        return [(self._check_one(part, one), part) for one, part in parts]

    def _check_one(self, access: Access, provenance: int) -> Region:
        region = self.regions.get(provenance) or self._region_around(provenance, access)
        pointers = access.pointers
        if region.why_unusable:
            raise _fault("illegal-address", f"{region.name}, {region.why_unusable}", access, region)
        is_in_view = region.start <= pointers.low and pointers.high + access.size <= region.end
        if not is_in_view or region.end > region.storage_end:
            self._check_bounds(access, region)
        if pointers.exact is not None:
            # In a tensor of over 2**32 elements, an offset can wrap all the way round and land inside again.
            is_meant_inside = (pointers.exact >= region.storage_start) & (pointers.exact < region.storage_end)
            if (astray := access.where_on(is_meant_inside & (pointers.exact != pointers.array()))).any():
                raise _bad_address(access, region, first_of(astray))
        if self._may_be_misaligned:
            _check_alignment(access, region)
        if pointers.hint:
            _check_hinted_alignment(access, region, self._width_of)
        return region

    def _check_bounds(self, access: Access, region: Region) -> None:
        if position := _first_outside(access, region.storage_start, region.storage_end):
            fault = _bad_address(access, region, position)
            if type(fault) is Fault and Integers.wrapped_divisors > self._wrapped_divisors_before:
                fault = Wrapped(fault.kind, f"{fault}; a 32-bit divisor wrapped", position, region.argument)
            fault.overrun = access, region
            raise fault
        is_view = (region.start, region.end) != (region.storage_start, region.storage_end)
        if is_view and region.name not in self.left_views and _first_outside(access, region.start, region.end):
            self.left_views.add(region.name)

    def _region_around(self, address: int, access: Access) -> Region:
        """For an address from a table of pointers."""
        addresses = access.pointers.array()
        if (is_null := access.where_on((addresses >= 0) & (addresses < _NULL_PAGE))).any():
            raise Fault("illegal-address", f"{access.verb} a null pointer", first_of(is_null))
        known = (each.allocation for each in self.regions.values() if each.storage_start <= address < each.storage_end)
        allocation = next(known, None) or allocation_at(address)
        if allocation is None:
            raise UnsupportedKernel("uses a pointer that cannot be traced to a tensor")
        operand = Operand(
            "a tensor that was passed by its address", address, max(allocation.end, address + 1), allocation
        )
        self.regions[address] = Region(*operand, access.size, why_unusable=self._launch.why_unusable(operand))
        return self.regions[address]


def _first_outside(access: Access, start: int, end: int) -> tuple[int, ...] | None:
    """The corners of each program's block are looked at first, and its lanes only if a corner is outside."""
    base, (below, above), last = access.pointers.base_array(), access.pointers.reach(), end - access.size
    suspects = np.flatnonzero(((base < start - below) | (base > last - above)).reshape(len(base), -1).any(1))
    if not len(suspects):
        return None
    if len(base) > 1:
        access = access.of_programs(suspects)
    addresses = access.pointers.array()
    outside = access.where_on((addresses < start) | (addresses > last))
    Integers.lanes_computed += addresses.size
    if not outside.any():
        return None
    program, *lane = first_of(outside)
    return (int(suspects[program]) if len(base) > 1 else program, *lane)


def _check_alignment(access: Access, region: Region) -> None:
    bytes_in = access.pointers.array() - region.storage_start
    if (misaligned := access.where_on(bytes_in % access.size != 0)).any():
        position = first_of(misaligned)
        message = f"{access.verb} byte {at(bytes_in, position)} of {region.name} in pieces of {access.size} bytes"
        raise Fault("misaligned-address", message, position, region.argument)


def _check_hinted_alignment(access: Access, region: Region, width_of: Callable[[Operation], int]) -> None:
    """The compiler believes the hint, and moves neighbouring lanes with one wide instruction that needs alignment."""
    hint, addresses = access.pointers.hint, access.pointers.array()
    assert hint is not None
    unit = 1 if hint.is_pointer else access.size
    for axis, length in enumerate(addresses.shape[1:], 1):
        starts = addresses.take([0], axis)
        width = min(_VECTOR_BYTES, hint.divisor * unit, length * access.size)
        if width <= access.size or (addresses.take([1], axis) - starts != access.size).any():
            continue
        promised = (hint.values * unit).reshape((-1,) + (1,) * (addresses.ndim - 1))
        # The compiler takes seconds, so it is asked only where the widest instruction would be a fault.
        if not access.where_on((promised % width != 0) & (starts % width != 0)).any():
            continue
        width = min(width, width_of(access.operation))
        if (misaligned := access.where_on((promised % width != 0) & (starts % width != 0))).any():
            position = first_of(misaligned)
            message = (
                f"{access.verb} offset {region.offset(at(starts, position))} of {region.name}, which is not aligned to "
                f"{width} bytes; {hint.promise}"
            )
            given = "" if unit == 1 else f", but got {at(hint.values, position)}"
            raise Fault("misaligned-address", message + given, position, region.argument)


def _fault(kind: str, what: str, access: Access, region: Region) -> Fault:
    position = (0,) * (access.pointers.rank + 1) if access.mask is None else first_of(access.mask)
    return Fault(kind, f"{access.verb} {what}", position, region.argument)


def _bad_address(access: Access, region: Region, position: tuple[int, ...]) -> Fault:
    address, meant = at(access.pointers.array(), position), at(access.pointers.exact_array(), position)
    message = f"{access.verb} offset {region.offset(address)} of {region.describe()}"
    if meant == address:
        return Fault("illegal-address", message, position, region.argument)
    message += "; a 32-bit offset wrapped"
    # Exact values are not followed through a division, after which the offset that was meant can come out negative.
    if meant >= region.start:
        message += f", and should be {region.offset(meant)}"
    return Wrapped("illegal-address", message, position, region.argument)
