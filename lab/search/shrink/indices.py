"""Works out what a call's integers may refer to: a pool of pages that they index, or an axis whose length they give.

A larger pool shows nothing until an index points to its far end. These are proposals, which a trial then confirms.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from lab.guest.protocol.calls import Tensor
from lab.search.shrink.counts import Counts, outermost
from lab.search.shrink.recipe import Recipe, Reference

_LENGTHS = re.compile(r"len(s|gths?)?(_|$)|seqused")
_NO_INDEX = re.compile(
    r"count|num_|start|cu_|indptr|offset|pos(ition)?s?(_|$)|label|target|input|seq_idx|mask|seed|has_"
)
_OF_TOKENS = re.compile(r"slot|loc|token")


def readings(recipe: Recipe, counts: Counts) -> Iterator[tuple[str, Tensor, list[Reference]]]:
    """Yield each tensor of indices or lengths, with its name and what it may refer to, the likeliest first."""
    for place, tensor in {tensor.identity: (place, tensor) for place, tensor in counts.data}.values():
        name = place[-1].lower()
        if tensor.dtype in ("torch.int32", "torch.int64") and tensor.bounds and tensor.bounds[1] >= 0:
            if _LENGTHS.search(name) and not re.search(r"cu_|accum", name):
                found = _axes(tensor, recipe, counts)
            else:
                found = [] if _NO_INDEX.search(name) else _pools(name, tensor, counts)
            if found:
                yield place[-1], tensor, found


def with_references(recipe: Recipe, chosen: list[tuple[Tensor, Reference]]) -> Recipe:
    """Tensors that index one pool take turns, so that none has a page of another's."""
    references, floors = {}, dict(recipe.sizes.floors)
    for tensor, reference in chosen:
        sharing = [each for each, other in chosen if other.size == reference.size and not other.is_a_length]
        if reference.is_a_length:
            references[tensor.identity] = reference
            continue
        references[tensor.identity] = replace(reference, turn=sharing.index(tensor), turns=len(sharing))
        # Each sequence has a state of its own, and each token a slot, so such a pool grows with its indices.
        if len(tensor.shape) == 1 and tensor.shape[0] != reference.size and _are_distinct(tensor):
            floors[reference.size] = tensor.shape[0], len(sharing) / reference.per_item
    return replace(recipe, references=references, sizes=replace(recipe.sizes, floors=floors))


def _pools(name: str, indices: Tensor, counts: Counts) -> list[Reference]:
    assert indices.bounds is not None
    high, found = indices.bounds[1], []
    is_a_permutation = len(indices.shape) == 1 and high + 1 == indices.shape[0] and _are_distinct(indices)
    for _, pool in counts.data:
        size = _pages_of(pool)
        if pool == indices or size == 1 or len(pool.shape) < 2 or counts.is_the_models(size):
            continue
        if size not in indices.shape or is_a_permutation:
            # A slot counts the tokens of all pages, and any axis but the last may hold a page's tokens.
            inner = sorted(pool.shape[pool.shape.index(size) + 1 : -1], reverse=True)
            scales = (
                [*inner, 1] if _OF_TOKENS.search(name) and "table" not in name else [1, *inner] * (high >= size) or [1]
            )
            found += [Reference(size, scale) for scale in scales if high < size * scale]
    return sorted(
        dict.fromkeys(found), key=lambda each: (each.size in indices.shape, counts.name_of(each.size) != "pages")
    )


def _pages_of(pool: Tensor) -> int:
    """A cache may have its keys and its values on a first axis of 2."""
    is_stacked = len(pool.shape) > 3 and pool.shape[0] == 2 == outermost(pool)
    return pool.shape[1] if is_stacked else outermost(pool)


def _axes(lengths: Tensor, recipe: Recipe, counts: Counts) -> list[Reference]:
    """Lengths refer to an axis that lies within the batch, as in a padded batch or a cache without pages."""
    assert lengths.bounds is not None
    batched = [tensor for _, tensor in counts.data if lengths.shape[0] in tensor.shape[:1]]
    within = {size for tensor in batched for size in tensor.shape[1:] if size in counts.growing()}
    fitting = sorted(size for size in within if size >= lengths.bounds[1])
    return [] if recipe.sizes.packing else [Reference(size, is_a_length=True) for size in fitting[:1]]


def _are_distinct(indices: Tensor) -> bool:
    used = [value for value in indices.values or () if value >= 0]
    return len(set(used)) == len(used) > 0 and math.prod(indices.shape) > 1
