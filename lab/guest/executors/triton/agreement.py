"""Compares what two configurations of an autotuned kernel have stored, since a card may pick either."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...device.marks import WRITTEN
from . import formats, transfers
from .integers import Array, Integers
from .memory import Access, Region
from .mlir import Value
from .plan import Plan
from .tags import Tags

# As a share of the largest result, by the bits of the narrowest float that the kernel computes with.
_TOLERANCES = {8: 0.25, 16: 0.05, 32: 0.005, 64: 1e-6}
# A sum may cancel to almost nothing, and then shows the rounding of its terms.
_SHARE_OF_THE_INPUTS = 0.1
_ELEMENTS_SAMPLED, _HUGE = 256, 1e4


class Output(NamedTuple):
    """The elements of one tensor that a configuration has stored, by their offsets, which rise."""

    offsets: Array
    values: Array
    tolerance: float
    least_difference: float


NO_OUTPUT = Output(np.zeros(0, np.int64), np.zeros(0), 0, 0)


class Difference(NamedTuple):
    """`values` has None for a configuration that stores nothing there."""

    offset: int
    values: tuple[float | None, float | None]


def outputs_of(
    plan: Plan, regions: dict[Value, Region], writes: Iterable[tuple[Region, Access]]
) -> dict[str, Output] | None:
    """By the tensors' names, while the writes are in memory. None if they may follow the order of the programs."""
    if plan.pointers_waited_on or plan.makes_pointers:
        return None
    inputs = [(region, each.type.pointee) for each, region in regions.items() if each in plan.pointers_of("tt.load")]
    largest_input = max((_typical_size(*each) for each in inputs), default=0)
    touched: dict[str, tuple[Region, str, Tags]] = {}
    for region, access in writes:
        if region.name not in touched:
            touched[region.name] = region, access.operation.operands[0].type.pointee, Tags(region, access.size)
        if (tags := touched[region.name][2]).element_size == access.size:
            tags.write(access, np.ones((1,) * (access.pointers.rank + 1), np.int32))
    floats = {value.type.element for each in plan.module.operations for value in each.results if value.type.is_float}
    tolerance = _TOLERANCES[min(map(formats.bits_of, floats))] if floats else 0
    outputs = {}
    for name, (region, element, tags) in touched.items():
        places, size = np.flatnonzero(tags.all), tags.element_size
        if region.allocation.shadow:
            places = places[transfers.elements(region.shadow(), size)[places] == WRITTEN]
        if len(places) and element[0] != "!":
            values = formats.decoded(transfers.elements(region, size)[places], element)
            values = np.broadcast_to(values.array() if type(values) is Integers else values, places.shape)
            # Rounding can move a quantised number to the next integer.
            least = tolerance * _SHARE_OF_THE_INPUTS * largest_input if element[0] in "fb" else float(bool(floats))
            offsets = places - (region.start - region.storage_start) // size
            outputs[name] = Output(offsets, values, tolerance if element[0] in "fb" else 0, least)
    return outputs


def _typical_size(region: Region, element: str) -> float:
    """The median of its first floats, which a mask's huge numbers do not move."""
    if element[0] not in "fb" or region.why_unusable or region.start == region.end:
        return 0
    size = formats.bits_of(element) // 8
    first = transfers.elements(region, size)[(region.start - region.storage_start) // size :][:_ELEMENTS_SAMPLED]
    sizes = np.abs(formats.decoded(first, element))
    return float(np.median(sizes[sizes < _HUGE])) if (sizes < _HUGE).any() else 0


def is_laid_out_alike(one: Output, other: Output) -> bool:
    """A buffer of partial results has a place for each block, so another block size stores other values elsewhere."""
    return np.array_equal(one.offsets, other.offsets) or _difference_where_both_store(one, other) is None


def difference_between(one: Output, other: Output) -> Difference | None:
    """A larger block may also store zeros into padding."""
    if difference := _difference_where_both_store(one, other):
        return difference
    for fuller, less in () if np.array_equal(one.offsets, other.offsets) else ((one, other), (other, one)):
        is_left_out = ~np.isin(fuller.offsets, less.offsets) & (fuller.values != 0) & np.isfinite(fuller.values)
        if is_left_out.any():
            offset, value = fuller.offsets[is_left_out][0].item(), fuller.values[is_left_out][0].item()
            return Difference(offset, (value, None) if fuller is one else (None, value))
    return None


def _difference_where_both_store(one: Output, other: Output) -> Difference | None:
    offsets, first, second = one.offsets, one.values, other.values
    if not np.array_equal(offsets, other.offsets):
        offsets, own, others = np.intersect1d(offsets, other.offsets, assume_unique=True, return_indices=True)
        first, second = first[own], second[others]
    if np.array_equal(first, second):
        return None
    first_wide, second_wide = first.astype(np.float64), second.astype(np.float64)
    largest = np.abs(first_wide, where=np.isfinite(first_wide), out=np.zeros(len(first))).max()
    with np.errstate(invalid="ignore"):
        is_apart = np.abs(first_wide - second_wide) > max(one.tolerance * largest, one.least_difference)
    is_apart |= np.isnan(first_wide) != np.isnan(second_wide)
    index = int(is_apart.argmax())
    return Difference(offsets[index].item(), (first[index].item(), second[index].item())) if is_apart[index] else None
