"""Finds the index that is out of range in a call, and says so in the terms of the operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Arguments = dict[str, Any]


class BadIndex(NamedTuple):
    """An index at which a CUDA kernel would assert."""

    noun: str
    value: int
    indices: torch.Tensor
    explanation: str


def find_bad_index(operator: str, arguments: Arguments) -> BadIndex | None:
    finder = _FINDERS.get(operator.strip("_"))
    return finder(operator.strip("_"), arguments) if finder else None


def _first_outside(
    indices: torch.Tensor, lowest: int, size: int, noun: str, limit: str, ignored: int | None = None
) -> BadIndex | None:
    if indices.is_floating_point() or indices.is_complex():
        return None
    values = indices.long()
    is_outside = (values < lowest) | (values >= size)
    if ignored is not None:
        is_outside &= values != ignored
    positions = is_outside.nonzero()
    if not len(positions):
        return None
    position = positions[0].tolist()
    value = int(values[tuple(position)])
    place = f" at {position}" if position else ""
    others = f" ({len(positions)} of {values.numel()} are out of range)" if len(positions) > 1 else ""
    return BadIndex(noun, value, indices, f"{noun} {value}{place}, but {limit}{others}")


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _in_embedding(operator: str, arguments: Arguments) -> BadIndex | None:
    rows = len(arguments["weight"] if "weight" in arguments else arguments["self"])
    lowest = -rows if operator == "embedding_renorm" else 0
    limit = f"the embedding has {_count(rows, 'row', 'rows')}"
    return _first_outside(arguments["indices"], lowest, rows, "token id", limit)


def _in_loss(operator: str, arguments: Arguments) -> BadIndex | None:
    scores = arguments["self"]
    classes = scores.shape[1] if scores.dim() > 1 else scores.numel()
    limit = f"the loss has {_count(classes, 'class', 'classes')}"
    return _first_outside(arguments["target"], 0, classes, "target", limit, arguments.get("ignore_index"))


def _along_a_dimension(operator: str, arguments: Arguments) -> BadIndex | None:
    table, dim = arguments["self"], arguments["dim"]
    if not -max(table.dim(), 1) <= dim < max(table.dim(), 1):
        return None
    size = table.shape[dim] if table.dim() else 1
    lowest = -size if operator == "index_fill" else 0
    limit = f"{operator} works on dimension {dim}, which has size {size}"
    return _first_outside(arguments["index"], lowest, size, "index", limit)


def _in_flat_tensor(operator: str, arguments: Arguments) -> BadIndex | None:
    size = arguments["self"].numel()
    limit = f"{operator} works on {_count(size, 'element', 'elements')}"
    return _first_outside(arguments["index"], -size, size, "index", limit)


def _in_indexing(operator: str, arguments: Arguments) -> BadIndex | None:
    table, dim = arguments["self"], 0
    for indices in arguments["indices"]:
        if indices is not None and indices.dtype in (torch.bool, torch.uint8):
            dim += indices.dim()
            continue
        if indices is not None and dim < table.dim():
            size = table.shape[dim]
            limit = f"dimension {dim} of the indexed tensor has size {size}"
            if bad := _first_outside(indices, -size, size, "index", limit):
                return bad
        dim += 1
    return None


def count_selected(mask: torch.Tensor, elements: int) -> int:
    """Of so many elements, over which the mask is broadcast. It can be far too large to count in full."""
    distinct = mask[tuple(slice(1) if stride == 0 else slice(None) for stride in mask.stride())]
    return int(distinct.count_nonzero()) * (elements // max(1, distinct.numel()))


def _in_masked_scatter(operator: str, arguments: Arguments) -> BadIndex | None:
    mask, available = arguments["mask"], arguments["source"].numel()
    wanted = count_selected(mask, arguments["self"].numel())
    explanation = f"the mask of masked_scatter selects {wanted} elements, but the source has {available}"
    return BadIndex("mask", wanted, mask, explanation) if wanted > available else None


_FINDERS: dict[str, Callable[[str, Arguments], BadIndex | None]] = {
    **dict.fromkeys(("embedding", "embedding_bag", "embedding_bag_forward_only", "embedding_renorm"), _in_embedding),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward", "multi_margin_loss"), _in_loss),
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), _along_a_dimension),
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_fill", "index_reduce"), _along_a_dimension),
    "masked_scatter": _in_masked_scatter,
    **dict.fromkeys(("take", "put"), _in_flat_tensor),
    **dict.fromkeys(("index", "index_put_impl"), _in_indexing),
}
