"""The collectives of torch.distributed. Each has finished when it returns, apart from a receive.

They stand behind the CUDA key of torch's `c10d` operators, so DDP's C++ code and FSDP reach them as scripts do. The
parameters of each function below have the names that the operator's schema gives them.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..device import graphs
from ..device.host import CPU, host_alias, map_tensors, tensors_in
from ..device.launch import Launch
from ..device.marks import mark_written, origin_of_marks
from ..device.tensors import allocation_of, forget_values, operand_of
from ..internals.overrides import Override
from ..internals.process_groups import finished_work, group_in, replace_nccl, work_of
from ..internals.torch_names import on_host, schema_of, untraced
from ..protocol import WorkNotDone
from ..reporting import send_once_per_test, unsupported
from ..reporting.own_errors import forwards_a_call
from . import nccl_rules, reductions
from .exchange import Exchange, Parcels
from .uninitialised import following_marks, has_a_shadow

Tensors = Sequence[Tensor]

_POINT_TO_POINT = ("send", "recv")
# The tags of the two messages that each send is made of.
_ELEMENTS, _HAS_VALUES = 0, 1
# The receives since coalescing started, or None outside it.
_coalesced: list[Any] | None = None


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


@forwards_a_call
def _send(exchange: Exchange, tensors: Tensors, dst: int) -> None:
    """As with NCCL, the script goes on at once and tags are ignored. A thread waits for the delivery."""
    if origin := origin_of_marks(tensors[0]):
        send_once_per_test(WorkNotDone(f"the lab cannot check what rank {dst} does with {origin.describe()}"))
    memory = _memory_of(tensors[0])
    message = memory.clone() if exchange.has_values else memory.new_zeros(min(1, len(memory)))
    works = [
        exchange.backend.send([torch.tensor([exchange.has_values], device=CPU)], dst, _HAS_VALUES),
        exchange.backend.send([message], dst, _ELEMENTS),
    ]

    # The thread holds the backend, which must outlive the send.
    def deliver(backend: Any) -> None:
        # It fails only if the receiver has ended without asking for the message.
        with suppress(RuntimeError):
            for work in works:
                work.wait()

    threading.Thread(target=deliver, args=[exchange.backend], daemon=False).start()


@forwards_a_call
def _receive(exchange: Exchange, tensors: Tensors, src: int) -> Any:
    """Returns work that may be unfinished. A thread finishes it, once it is known whether the sender had values."""
    mark_written(tensors[0])
    allocation = allocation_of(tensors[0])
    has_values, future = torch.ones(1, dtype=torch.bool, device=CPU), torch.futures.Future()
    works = [
        exchange.backend.recv([has_values], src, _HAS_VALUES),
        exchange.backend.recv([_memory_of(tensors[0])], src, _ELEMENTS),
    ]

    def finish(backend: Any) -> None:
        try:
            for work in works:
                work.wait()
        except RuntimeError as error:
            future.set_exception(error)
            return
        if not has_values:
            forget_values(allocation)
        future.set_result([])

    threading.Thread(target=finish, args=[exchange.backend], daemon=True).start()
    return work_of(future)


def _memory_of(tensor: Tensor) -> Tensor:
    if torch.empty_like(tensor).stride() != tensor.stride() and not tensor.is_contiguous():
        raise ValueError("Tensors for P2P must be non-overlapping and dense")
    return tensor.as_strided((tensor.numel(),), (1,))


_COLLECTIVES: dict[str, Callable[..., Any]] = {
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
    "send": _send,
    "recv_": _receive,
}


def install() -> None:
    for name in _COLLECTIVES:
        if hasattr(torch.ops.c10d, name):
            Override(f"c10d::{name}", _kernel_for(name))
    replace_nccl(_start_coalescing, _end_coalescing)


def _kernel_for(name: str) -> Callable[..., Any]:
    collective, schema = _COLLECTIVES[name], schema_of(getattr(torch.ops.c10d, name).default)
    parameters, title = list(inspect.signature(collective).parameters)[1:], name.strip("_")

    @untraced
    def kernel(*args: Any) -> Any:
        named = dict(zip((argument.name for argument in schema.arguments), args))
        with on_host():
            tensors = tensors_in(args)
            if not all(tensor.is_cuda for tensor in tensors):
                raise ValueError("Tensors must be CUDA and dense")
            if "reduce_op" in named:
                named["reduce_op"] = reductions.name_of(named["reduce_op"])
            if title in _POINT_TO_POINT and graphs.is_capturing():
                unsupported(f"the virtual GPU cannot capture a {title} in a graph")
            # The first argument holds the outputs, which for some collectives are the inputs too.
            first, *others = (
                [operand_of(f"`{key}`", each) for each in tensors_in(value)] for key, value in named.items()
            )
            reads = [each for rest in others for each in rest]
            launch = Launch(title, tensors[-1].get_device(), reads=reads, writes=first, marks_its_outputs=True)
            exchange = Exchange(title, group_in(named["process_group"]), tensors[-1].device)
            if exchange.is_nccl:
                nccl_rules.check(title, named, exchange.size)
            arguments = map_tensors(host_alias, [named[parameter] for parameter in parameters])

            def work(has_values: bool) -> Any:
                exchange.has_values = has_values
                exchange.stand_in = next((each.allocation.stand_in for each in reads or first), None)
                pending = collective(exchange, *arguments)
                if not exchange.has_values and title not in _POINT_TO_POINT:
                    launch.forget_written_values(exchange.stand_in)
                return pending

            pending = launch.start(work)
            if pending is not None and _coalesced is not None:
                _coalesced.append(pending)
                pending = None
            boxed = (pending or finished_work(tensors_in(args[0]))).boxed()
        return boxed if len(schema.returns) == 1 else (args[0], boxed)

    return kernel


def _start_coalescing(group: Any, device: torch.device) -> None:
    global _coalesced
    _coalesced = []


@forwards_a_call
def _end_coalescing(group: Any, device: torch.device) -> Any:
    global _coalesced
    works, _coalesced = _coalesced or [], None
    for work in works:
        work.wait()
    return finished_work([])
