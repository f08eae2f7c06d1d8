"""The kernels that store new keys and values in a cache, at slots that they trust."""

from __future__ import annotations

import math

from torch import Tensor

from ...reporting import current_kernel, found, unsupported
from ..contracts import require_written_indices
from .launching import check_range, check_room, launched, require_rows

_CACHES = ("key_cache", "value_cache")


@launched(*_CACHES, indexed=_CACHES)
def store_in_pages(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, /, *, has_values: bool
) -> None:
    """A cache is (pages, tokens, heads, size). A negative slot is padding, and so are the keys after the last slot."""
    page_size = key_cache.shape[1]
    for name, cache in zip(_CACHES, (key_cache, value_cache)):
        check_range("slot_mapping", slot_mapping, len(cache) * page_size, "slot", name, lowest=-math.inf)
    tokens = (slot_mapping >= 0).nonzero()[:, 0]
    slots = slot_mapping[tokens]
    for name, new, cache in (("key", key, key_cache), ("value", value, value_cache)):
        _check_new(name, new, cache, new.shape[1:] == cache.shape[2:], tokens)
        if has_values:
            cache[slots // page_size, slots % page_size] = new[tokens]


@launched(*_CACHES, indexed=_CACHES)
def store_in_rows(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, indices: Tensor, /,
    size_limit: int | None = None, skipped_slot: int = -1, *, has_values: bool,
) -> None:  # fmt: skip
    """A cache has a row for each slot. If the kernel is given a `size_limit`, it asserts that the slots are below."""
    require_written_indices("indices", indices)
    if size_limit is not None and len(outside := indices[(indices < 0) | (indices >= size_limit)]):
        message = f"{current_kernel()} asserts that each slot is below {size_limit}, but indices has {int(outside[0])}"
        found("device-assert", message, argument="indices")
    for name, cache in zip(_CACHES, (key_cache, value_cache)):
        check_range("indices", indices, len(cache), "slot", name)
    tokens = (indices != skipped_slot).nonzero()[:, 0]
    for name, new, cache in (("key", key, key_cache), ("value", value, value_cache)):
        _check_new(name, new, cache, new.shape[1:].numel() == cache.shape[1:].numel(), tokens)
        if has_values:
            cache[indices[tokens]] = new[tokens].view(-1, *cache.shape[1:])


def _check_new(name: str, new: Tensor, cache: Tensor, is_shaped_alike: bool, tokens: Tensor) -> None:
    require_rows(**{name: new, f"{name}_cache": cache})
    if not is_shaped_alike or new.dtype != cache.dtype:
        unsupported(f"{current_kernel()} is given a `{name}` whose heads or dtype are not those of its cache")
    check_room(name, new, int(tokens[-1]) + 1 if len(tokens) else 0, "tokens")
