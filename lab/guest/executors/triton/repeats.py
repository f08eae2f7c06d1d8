"""Recognises a launch without values whose addresses have been checked before, as in each layer and step of a model."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

from .integers import Integers
from .memory import Region
from .mlir import Value
from .plan import Plan
from .programs import Grid

_MOST_BYTES_COMPARED = 1 << 20
# torch's allocator aligns every storage to this.
_ALIGNMENT = 512


def key_of(plan: Plan, grid: Grid, arguments: dict[Value, Any], *, keeps_to_views: bool) -> Hashable | None:
    """All that the launch's addresses depend on. None if that includes the addresses themselves, or too many bytes.

    For a launch that `keeps_to_views`, it does not matter where they lie, as each layer's does in a server's cache.
    """
    if plan.deciding_tensors is None:
        return None
    key: list[Hashable] = [grid, keeps_to_views]
    for parameter, value in arguments.items():
        if not isinstance(value, Region):
            key.append(value.low if type(value) is Integers else value.item() if plan.needs(parameter) else None)
            continue
        allocation, start, end, digest = value.allocation, value.storage_start, value.storage_end, None
        if keeps_to_views:
            start, end = max(start, value.start), min(end, value.end)
        if parameter in plan.deciding_tensors and allocation.has_values:
            if allocation.shadow or value.why_unusable or end - start > _MOST_BYTES_COMPARED:
                return None
            digest = hashlib.blake2b(
                memoryview(value.bytes)[start - allocation.start : end - allocation.start]
            ).digest()
        place = value.start - start, value.end - start, end - start, start % _ALIGNMENT
        key.append((place, value.why_unusable, digest))
    return tuple(key)
