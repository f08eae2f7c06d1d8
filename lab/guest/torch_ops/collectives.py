"""The collectives of torch.distributed. Each has done its work when it returns, but on NCCL's stream.

They stand behind the CUDA key of torch's `c10d` operators, so DDP's C++ code and FSDP reach them as scripts do. The
parameters of each function below have the names that the operator's schema gives them.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed import Work

from ..device import graphs, streams
from ..device.host import host_alias, map_tensors, tensors_in
from ..device.launch import Launch
from ..device.marks import mark_written
from ..device.tensors import access_to, operand_of
from ..internals.overrides import Override
from ..internals.process_groups import group_in, is_from_a_future, replace_nccl, runs_on_nccls_stream
from ..internals.torch_names import current_device, is_on_host, on_host, schema_of, untraced
from ..memory.history import Access
from ..reporting import unsupported
from ..wrapping import wrap
from . import communicators, nccl_rules, reductions, transfers
from .communicators import communicator_of, handle_for
from .exchange import Exchange, Parcels
from .transfers import Transfer
from .uninitialised import following_marks, has_a_shadow

Tensors = Sequence[Tensor]


class _Batch(Work):  # type: ignore[misc]
    """The calls between the start and the end of coalescing, and then the handle of them all."""

    def __init__(self) -> None:
        super().__init__()
        self.handles: list[Any] = []

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        return all(handle.wait(*args, **kwargs) for handle in self.handles)

    def is_completed(self) -> bool:
        return all(handle.is_completed() for handle in self.handles)

    def get_future(self) -> Any:
        return torch.futures.collect_all([handle.get_future() for handle in self.handles])


_batch: _Batch | None = None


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
}


def install() -> None:
    for name in _COLLECTIVES:
        if hasattr(torch.ops.c10d, name):
            _replace(name, partial(_collective, name))
    _replace("send", partial(_transfer, is_send=True))
    _replace("recv_", partial(_transfer, is_send=False))
    _replace("barrier", _barrier)
    replace_nccl(_start_coalescing, _end_coalescing, communicators.register, _leave)
    wrap(Work, "wait", _wait)
    wrap(Work, "is_completed", _is_completed)


def _replace(name: str, run: Callable[[dict[str, Any]], Any]) -> None:
    """`run` takes the arguments by name, and returns the call's handle."""
    schema = schema_of(getattr(torch.ops.c10d, name).default)

    @untraced
    def kernel(*args: Any) -> Any:
        named = dict(zip((argument.name for argument in schema.arguments), args))
        named["is_async"] = runs_on_nccls_stream(schema, named)
        named["process_group"] = group_in(named["process_group"])
        with on_host():
            if not all(tensor.is_cuda for tensor in tensors_in(args)):
                raise ValueError("Tensors must be CUDA and dense")
            transfers.note_awaited()
            handle = run(named)
        if _batch:
            _batch.handles.append(handle)
        return handle.boxed() if len(schema.returns) == 1 else (args[0], handle.boxed())

    Override(f"c10d::{name}", kernel)


def _collective(name: str, named: dict[str, Any]) -> Any:
    collective, title, tensors = _COLLECTIVES[name], name.strip("_"), tensors_in(named)
    if "reduce_op" in named:
        named["reduce_op"] = reductions.name_of(named["reduce_op"])
    launch, stand_in = _launch_of(title, named)
    exchange = Exchange(title, named, tensors[-1].device)
    if exchange.is_nccl:
        nccl_rules.check(title, named, exchange.size)
    arguments = map_tensors(host_alias, [named[parameter] for parameter in _parameters_of(collective)])

    def work(has_values: bool) -> None:
        transfers.finish_due(batch=_batch)
        exchange.has_values, exchange.stand_in = has_values and launch.has_values(), stand_in()
        collective(exchange, *arguments)
        if not exchange.has_values:
            launch.forget_written_values(exchange.stand_in)

    launch.accesses = _accesses_of(title, named, exchange.rank)
    with communicator_of(named["process_group"]).launching(tensors[-1].get_device(), is_async=named["is_async"]):
        launch.start(work)
        outputs = tensors_in(next(iter(named.values())))
        return handle_for(outputs or tensors, is_async=named["is_async"])


@cache
def _parameters_of(collective: Callable[..., None]) -> list[str]:
    return list(inspect.signature(collective).parameters)[1:]


def _launch_of(title: str, named: dict[str, Any]) -> tuple[Launch, Callable[[], float | None]]:
    """Also returns a function that gives the stand-in of its inputs."""
    # The first argument holds the outputs, which for some collectives are the inputs too.
    first, *others = ([operand_of(f"`{key}`", each) for each in tensors_in(value)] for key, value in named.items())
    reads = [each for rest in others for each in rest]
    launch = Launch(title, tensors_in(named)[-1].get_device(), reads=reads, writes=first, marks_its_outputs=True)
    return launch, lambda: next((each.allocation.stand_in for each in reads or first), None)


def _accesses_of(title: str, named: dict[str, Any], rank: int) -> list[Access]:
    is_root = named.get("root_rank") == rank
    only_reads = title == "send" or (title == "broadcast" and is_root) or (title == "reduce" and not is_root)
    first, *others = map(tensors_in, named.values())
    accesses = [access_to("reads" if only_reads else "writes", each) for each in first]
    return list(filter(None, [*accesses, *(access_to("reads", each) for each in tensors_in(others))]))


def _transfer(named: dict[str, Any], *, is_send: bool) -> Any:
    title, group, (tensor, *_) = "send" if is_send else "recv", named["process_group"], named["tensors"]
    if graphs.is_capturing():
        unsupported(f"the virtual GPU cannot capture a {title} in a graph")
    launch, _ = _launch_of(title, named)
    launch.accesses = _accesses_of(title, named, group.rank())
    communicator, peer = communicator_of(group), named["dst" if is_send else "src"]
    if communicator.members is None:
        if not Exchange(title, named, tensor.device).is_alone:
            unsupported(f"the virtual GPU supports a {title} of a CUDA tensor only with NCCL")
        return handle_for([tensor if is_send else tensor.zero_()], is_async=False)
    nccl_rules.check(title, named, group.size())
    if not 0 <= peer < group.size():
        raise torch.distributed.DistBackendError(f"NCCL error: invalid argument. {title} has the invalid peer {peer}")
    transfer = Transfer(communicator.members, group.rank(), peer, tensor, is_send=is_send, batch=_batch)
    with communicator.launching(tensor.get_device(), is_async=True, peer=None if _batch else peer):
        # Calls in the same direction only queue up, so the lab need not wait for those.
        transfers.finish_due(sends=not is_send, receives=is_send, batch=_batch)
        launch.start(transfer.start)
        handle = handle_for([tensor], is_async=True)
    transfer.handle = None if is_send else handle
    return handle


def _barrier(named: dict[str, Any]) -> Any:
    """NCCL's also blocks the host until the current stream has got there."""
    exchange = Exchange("barrier", named, named["tensor"].device)
    if exchange.is_nccl:
        communicator_of(named["process_group"]).host_waits(also_for_current_streams=True)
        streams.host_waits_for(named["tensor"].get_device())
        transfers.finish_due()
    exchange.swap(exchange.to_all([]), exchange.to_all([]))
    return handle_for([], is_async=False)


def _start_coalescing(group: Any, device: torch.device) -> None:
    global _batch
    _batch = _Batch()


def _end_coalescing(group: Any, device: torch.device) -> Any:
    global _batch
    ended, _batch = _batch, None
    return ended or _Batch()


def _wait(wait: Callable[..., bool], handle: Any, /, timeout: timedelta = timedelta(0)) -> bool:
    """With a timeout, NCCL's also blocks the host."""
    if is_on_host() or (timeout and not is_from_a_future(handle)):
        return wait(handle, timeout)
    has_ended = wait(handle)
    if timeout or "1" in map(os.environ.get, ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")):
        streams.host_waits_for(current_device())
    streams.catch_up()
    return has_ended


def _is_completed(is_completed: Callable[..., bool], handle: Any, /) -> bool:
    if is_on_host() or not is_from_a_future(handle):
        return is_completed(handle)
    if transfers.is_waiting_for_its_peer(handle):
        return False
    communicators.host_waits_for(handle)
    streams.catch_up()
    return True


def _leave(groups: Sequence[Any]) -> None:
    if sys.exc_info()[1] is None:
        transfers.note_awaited()
        transfers.finish_due()
    communicators.leave(groups)
