"""The tensors that a launch may touch, and the check of each access against the one that its pointer came from."""

from __future__ import annotations

import gc
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...reporting import note
from .placements import Placement, is_on_the_device
from .values import ANCHOR, EXACT, Array, Handle, Unfollowable, anchors, is_unknown

# Above every address, so that an argument's anchor is never taken for one.
_FIRST_KEY = 1 << 62
# Tensors without values have no address. They get made-up ones, this far apart.
_MADE_UP_SPACING = 1 << 48
_NULL_PAGE = 4096


class BadAccess(Exception):
    """Its message continues "the kernel …"."""

    def __init__(self, kind: str, message: str, region: Region | None = None) -> None:
        super().__init__(message)
        self.kind, self.argument = kind, region.argument if region else None


@dataclass(frozen=True)
class Region:
    """A tensor's place in memory. All but `element_bytes` are addresses."""

    name: str
    start: int
    end: int
    storage_start: int
    storage_end: int
    element_bytes: int
    has_values: bool
    argument: str | None = None
    """The kernel's parameter that it was passed as."""

    def offset(self, address: int) -> int:
        return (address - self.start) // self.element_bytes

    def holds(self, addresses: Array, size: int) -> Array:
        return (addresses >= self.storage_start) & (addresses <= self.storage_end - size)

    def describe(self) -> str:
        if (self.start, self.end) == (self.storage_start, self.storage_end):
            return f"{self.name}, which has {self.offset(self.end)} elements"
        if self.storage_start == self.storage_end:
            return f"{self.name}, whose memory was freed"
        first, last = self.offset(self.storage_start), self.offset(self.storage_end) - 1
        return f"{self.name}, a view of {self.offset(self.end)} elements whose storage runs from {first} to {last}"


class Memory:
    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._regions: dict[int, Region] = {}
        self._made_up: dict[int, int] = {}
        self._live_storages: list[Any] | None = None
        self.may_be_misaligned = False
        """A pointer can be misaligned only after a cast."""

    @property
    def is_shapes_only(self) -> bool:
        return bool(self._made_up)

    def add_argument(self, name: str, tensor: Placement) -> tuple[int, int]:
        """The tensor's address and anchor."""
        base = tensor.storage
        if not tensor.has_values:
            base = self._made_up.setdefault(tensor.storage, (len(self._made_up) + 1) * _MADE_UP_SPACING)
        start, anchor = base + tensor.offset, _FIRST_KEY + len(self._regions)
        self._regions[anchor] = Region(
            f"`{name}`", start, start + tensor.extent, base, base + tensor.storage_bytes,
            tensor.element_bytes, tensor.has_values, name,
        )  # fmt: skip
        return start, anchor

    def check(self, verb: str, pointers: Handle, mask: Handle, size: int) -> list[Region]:
        """The regions that an access touches, once it is known to stay inside them."""
        active = np.broadcast_to(mask.data, pointers.data.shape)
        if not active.any():
            return []
        if is_unknown(pointers):
            raise Unfollowable(f"{verb} an address that depends on values which a shapes-only run does not have")
        anchor = pointers.attr.get(ANCHOR, 0)
        if isinstance(anchor, int):
            groups = [(anchor, active)]
        else:
            each = anchors(pointers)
            groups = [(int(one), active & (each == one)) for one in np.unique(each[active])]
        try:
            return [self._check_lanes(verb, pointers, lanes, size, one) for one, lanes in groups]
        except BadAccess:
            if is_unknown(mask):
                raise Unfollowable("relies on a mask whose values a shapes-only run does not have") from None
            raise

    def _check_lanes(self, verb: str, pointers: Handle, lanes: Array, size: int, anchor: int) -> Region:
        addresses = pointers.data.view(np.int64)[lanes]
        low, high = int(addresses.min()), int(addresses.max()) + size
        if anchor not in self._regions and 0 <= low < _NULL_PAGE:
            raise BadAccess("illegal-address", f"{verb} a null pointer")
        region = self._regions.get(anchor) or self._region_around(anchor, size)
        unwrapped = pointers.attr[EXACT][lanes] if EXACT in pointers.attr else addresses
        if low < region.storage_start or high > region.storage_end:
            lane = np.argmin(region.holds(addresses, size))
            raise _bad_address(verb, region, int(addresses[lane]), int(unwrapped[lane]))
        # In a tensor of over 2**32 elements, an offset can wrap all the way round and land inside again.
        if unwrapped is not addresses and (astray := (unwrapped != addresses) & region.holds(unwrapped, size)).any():
            lane = np.argmax(astray)
            raise _bad_address(verb, region, int(addresses[lane]), int(unwrapped[lane]))
        if self.may_be_misaligned and (excess := (addresses - region.storage_start) % size).any():
            byte = int(addresses[np.argmax(excess)]) - region.storage_start
            message = f"{verb} byte {byte} of {region.name} in pieces of {size} bytes"
            raise BadAccess("misaligned-address", message, region)
        if low < region.start or high > region.end:
            note(f"{self._kernel} reaches outside the view {region.name} but stays in its storage, which is legal.")
        return region

    def _region_around(self, address: int, size: int) -> Region:
        """For an address from a table of pointers."""
        if self._live_storages is None:
            self._live_storages = _live_storages()
        for storage in self._live_storages:
            start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
            if start <= address < end:
                name = "a tensor that was passed by its address"
                return self._regions.setdefault(address, Region(name, address, end, start, end, size, True))
        raise Unfollowable("uses a pointer that cannot be traced to a live tensor")


def _live_storages() -> list[Any]:
    tensors = [found for found in gc.get_objects() if type(found) in (torch.Tensor, torch.nn.Parameter)]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    with_storage = filter(torch._C._has_storage, tensors)
    return [tensor.untyped_storage() for tensor in with_storage if is_on_the_device(tensor)]


def _bad_address(verb: str, region: Region, address: int, unwrapped: int) -> BadAccess:
    message = f"{verb} offset {region.offset(address)} of {region.describe()}"
    if unwrapped != address:
        message += f"; a 32-bit offset wrapped, and should be {region.offset(unwrapped)}"
    return BadAccess("illegal-address", message, region)
