"""Reads and writes the lanes of an access that has been checked. Every element is moved as an integer of its size.

Where a whole block lies inside its storage, it is copied through a strided view. Only the rest goes lane by lane.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .integers import Array, Integers, lanes_of
from .memory import Access, Region, of_programs

_RAW = {size: np.dtype(f"int{8 * size}") for size in (1, 2, 4, 8)}

Box = tuple[slice, ...]


def read(region: Region, access: Access, other: Array) -> Array:
    """The lanes that are masked off get `other`."""
    pointers, mask = access.pointers, access.mask
    if mask is None:
        return _read_blocks(region, pointers, access.size)
    if len(mask) == 1 and other.size == 1 and (box := _box_of(mask)):
        inner = _read_blocks(region, _cropped(pointers, box), access.size)
        whole = np.full(tuple(map(max, inner.shape, mask.shape)), other.item(), inner.dtype)
        whole[box] = inner
        return whole
    if _lies_inside(region, pointers, access.size):
        return np.where(mask, _read_blocks(region, pointers, access.size), other)
    return np.where(mask, elements(region, access.size).take(indices(region, access), mode="clip"), other)


def write(region: Region, access: Access, values: Array) -> None:
    pointers, mask = access.pointers, access.mask
    if mask is None:
        _write_blocks(region, pointers, values)
    elif len(mask) == 1 and (box := _box_of(mask)):
        _write_blocks(region, _cropped(pointers, box), _cut(values, box))
    elif len(mask) > 1 and (is_whole := mask.reshape(len(mask), -1).all(1)).any():
        whole, rest = np.flatnonzero(is_whole), np.flatnonzero(~is_whole)
        _write_blocks(region, of_programs(pointers, whole), of_programs(values, whole))
        if len(rest):
            write(region, access.of_programs(rest), of_programs(values, rest))
    else:
        places, values, mask = np.broadcast_arrays(indices(region, access), values, mask)
        elements(region, access.size)[places[mask]] = values[mask]


def elements(region: Region, size: int) -> Array:
    return np.ndarray(len(region.bytes) // size, _RAW[size], region.bytes)


def indices(region: Region, access: Access) -> Array:
    """Each lane's place among `elements`."""
    return (access.pointers.array() - region.storage_start) >> access.size.bit_length() - 1


def _lies_inside(region: Region, pointers: Integers, size: int) -> bool:
    if region.storage_start <= pointers.low and pointers.high + size <= region.storage_end:
        return True
    base, (below, above) = pointers.base_array(), pointers.reach()
    return bool(region.storage_start <= base.min() + below and base.max() + above + size <= region.storage_end)


def _box_of(mask: Array) -> Box | None:
    """The lanes that are on, if they are one rectangle."""
    places = np.nonzero(mask) if mask.size < 4096 else _edges(mask)
    if not len(places[0]):
        return None
    box = tuple(
        slice(int(on.min()), int(on.max()) + 1) if length > 1 else slice(None) for on, length in zip(places, mask.shape)
    )
    return box if mask[box].all() else None


def _edges(mask: Array) -> list[Array]:
    axes = range(mask.ndim)
    return [np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes]


def _cut(array: Array, box: Box) -> Array:
    return array[tuple(part if length > 1 else slice(None) for part, length in zip(box, array.shape))]


def _cropped(pointers: Integers, box: Box) -> Integers:
    base = pointers.base if type(pointers.base) is int else _cut(pointers.base, box)
    ramps = []
    for axis, step, length in pointers.ramps:
        start, stop, _ = box[axis].indices(length)
        base = base + step * start if start else base
        ramps.append((axis, step, stop - start))
    return Integers(base, tuple(ramps), pointers.rank, pointers.low, pointers.high)


def _windows(region: Region, pointers: Integers, size: int) -> tuple[Array, Any, list[int]]:
    """Returns a sliding-window view of the storage, the indices of the windows that are accessed, and their axes."""
    base, rank = pointers.base_array(), pointers.rank
    ramps = []
    below = above = 0
    for ramp in pointers.ramps:
        axis, step, length = ramp
        if base.shape[axis] > 1 or step % size:
            base = base + lanes_of(ramp, rank)
        else:
            ramps.append(ramp)
            below, above = below + min(0, step * (length - 1)), above + max(0, step * (length - 1))
    # Copying is fastest in the order of memory.
    ramps.sort(key=lambda ramp: -abs(ramp[1]))
    inner = [axis for axis, _, _ in ramps]
    outer = [axis for axis in range(rank + 1) if axis not in inner]
    count = (len(region.bytes) - (above - below)) // size
    shape, strides = (count, *[length for _, _, length in ramps]), (size, *[step for _, step, _ in ramps])
    wanted = (base - (region.storage_start - below)) >> size.bit_length() - 1
    view = np.ndarray(shape, _RAW[size], region.bytes, -below, strides)
    return view, wanted.reshape([base.shape[axis] for axis in outer]), outer + inner


def _read_blocks(region: Region, pointers: Integers, size: int) -> Array:
    view, wanted, axes = _windows(region, pointers, size)
    return view[wanted].transpose(sorted(range(len(axes)), key=axes.__getitem__))


def _write_blocks(region: Region, pointers: Integers, values: Array) -> None:
    view, wanted, axes = _windows(region, pointers, values.itemsize)
    values = values.transpose(axes)
    room = wanted.shape + view.shape[1:]
    if values.shape != room:
        # Of several lanes that have one address, the last wins.
        values = values[tuple(slice(-1, None) if length == 1 else slice(None) for length in room)]
    view[wanted] = values
