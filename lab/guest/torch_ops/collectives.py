"""What each collective of torch.distributed sends to which rank, and what it does with what it gets.

The parameters of each function have the names that the schema of its `c10d` operator gives them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..device.marks import mark_written
from . import reductions
from .exchange import Exchange, Parcels
from .uninitialised import following_marks, has_a_shadow

Tensors = Sequence[Tensor]


def _reduce_into(exchange: Exchange, outputs: Tensors, sent: Parcels, reduce_op: str) -> None:
    # Without values only the sizes are compared.
    received = [list(map(torch.empty_like, outputs)) if exchange.has_values else outputs for _ in range(exchange.size)]
    exchange.swap(sent, received)
    for output, parts in zip(outputs, zip(*received)) if exchange.has_values else ():
        if any(map(has_a_shadow, parts)):
            following_marks(lambda output, parts: output.copy_(reductions.combine(reduce_op, parts)), output, parts)
        else:
            mark_written(output.copy_(reductions.combine(reduce_op, parts)))


def _shares(whole: Tensor, share: Tensor, size: int) -> Tensors:
    if whole.dtype != share.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    if whole.numel() != share.numel() * size:
        raise ValueError("output tensor size must be equal to world_size times input tensor size")
    return list(_memory_of(whole).view(size, share.numel()))


def _rows(tensor: Tensor, counts: list[int], size: int) -> Parcels:
    if not counts and len(tensor) % size:
        raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
    if counts and (len(counts) != size or sum(counts) != len(tensor)):
        raise RuntimeError("Split sizes doesn't match total dim 0 size")
    return _one_each(tensor.split(counts) if counts else tensor.tensor_split(size))


def _one_each(tensors: Tensors) -> Parcels:
    return [[tensor] for tensor in tensors]


def _all_reduce(exchange: Exchange, tensors: Tensors, reduce_op: str) -> None:
    _reduce_into(exchange, tensors, exchange.to_all(tensors), reduce_op)


def _reduce(exchange: Exchange, tensors: Tensors, reduce_op: str, root_rank: int) -> None:
    _reduce_into(exchange, tensors if exchange.rank == root_rank else [], exchange.only(root_rank, tensors), reduce_op)


def _broadcast(exchange: Exchange, tensors: Tensors, root_rank: int) -> None:
    exchange.swap(exchange.to_all(tensors if exchange.rank == root_rank else []), exchange.only(root_rank, tensors))


def _all_gather(exchange: Exchange, output_tensors: Parcels, input_tensors: Tensors) -> None:
    exchange.swap(exchange.to_all(input_tensors), list(zip(*output_tensors)))


def _all_gather_many(exchange: Exchange, outputs: Tensors, inputs: Tensors) -> None:
    _all_gather(exchange, [_shares(whole, share, exchange.size) for whole, share in zip(outputs, inputs)], inputs)


def _all_gather_one(exchange: Exchange, output_tensor: Tensor, input_tensor: Tensor) -> None:
    _all_gather_many(exchange, [output_tensor], [input_tensor])


def _reduce_scatter(exchange: Exchange, output_tensors: Tensors, input_tensors: Parcels, reduce_op: str) -> None:
    _reduce_into(exchange, output_tensors, list(zip(*input_tensors)), reduce_op)


def _reduce_scatter_many(exchange: Exchange, outputs: Tensors, inputs: Tensors, reduce_op: str) -> None:
    for whole, share in zip(inputs, outputs):
        if whole.dtype != share.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if whole.numel() != share.numel() * exchange.size:
            raise ValueError("input tensor must be the same size as output size times world size")
    shares = [_shares(whole, share, exchange.size) for whole, share in zip(inputs, outputs)]
    _reduce_scatter(exchange, outputs, shares, reduce_op)


def _reduce_scatter_one(exchange: Exchange, output_tensor: Tensor, input_tensor: Tensor, reduce_op: str) -> None:
    _reduce_scatter_many(exchange, [output_tensor], [input_tensor], reduce_op)


def _gather(exchange: Exchange, output_tensors: Parcels, input_tensors: Tensors, root_rank: int) -> None:
    received = _one_each(output_tensors[0]) if exchange.rank == root_rank else exchange.to_all([])
    exchange.swap(exchange.only(root_rank, input_tensors), received)


def _gather_one(exchange: Exchange, output_tensor: Tensor, input_tensor: Tensor, root_rank: int) -> None:
    shares = _shares(output_tensor, input_tensor, exchange.size) if exchange.rank == root_rank else []
    _gather(exchange, [shares], [input_tensor], root_rank)


def _scatter(exchange: Exchange, output_tensors: Tensors, input_tensors: Parcels, root_rank: int) -> None:
    sent = _one_each(input_tensors[0]) if exchange.rank == root_rank else exchange.to_all([])
    exchange.swap(sent, exchange.only(root_rank, output_tensors))


def _all_to_all(exchange: Exchange, output_tensors: Tensors, input_tensors: Tensors) -> None:
    exchange.swap(_one_each(input_tensors), _one_each(output_tensors))


def _all_to_all_one(
    exchange: Exchange, output: Tensor, input: Tensor, output_split_sizes: list[int], input_split_sizes: list[int]
) -> None:
    exchange.swap(_rows(input, input_split_sizes, exchange.size), _rows(output, output_split_sizes, exchange.size))


def _memory_of(tensor: Tensor) -> Tensor:
    if torch.empty_like(tensor).stride() != tensor.stride() and not tensor.is_contiguous():
        raise ValueError("Tensors for P2P must be non-overlapping and dense")
    return tensor.as_strided((tensor.numel(),), (1,))


COLLECTIVES: dict[str, Callable[..., Any]] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _reduce,
    "broadcast_": _broadcast,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_one,
    "allgather_into_tensor_coalesced_": _all_gather_many,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_one,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_many,
    "gather_": _gather,
    "gather_into_tensor_": _gather_one,
    "scatter_": _scatter,
    "alltoall_": _all_to_all,
    "alltoall_base_": _all_to_all_one,
}
