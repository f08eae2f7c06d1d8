"""Takes the place of NCCL's backend. A call has done its work when it returns, but counts as made on NCCL's stream.

It stands behind the CUDA key of torch's `c10d` operators, so DDP's C++ code and FSDP reach it as scripts do.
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
from torch.distributed import Work

from ..device import graphs, streams
from ..device.host import host_alias, map_tensors, tensors_in
from ..device.launch import Launch
from ..device.tensors import access_to, operand_of
from ..internals.overrides import Override
from ..internals.process_groups import group_in, is_from_a_future, replace_nccl, runs_on_nccls_stream
from ..internals.torch_names import current_device, is_on_host, on_host, schema_of, untraced
from ..memory.history import Access
from ..reporting import unsupported
from ..wrapping import wrap
from . import communicators, nccl_rules, reductions, transfers
from .collectives import COLLECTIVES
from .communicators import communicator_of, handle_for
from .exchange import Exchange
from .transfers import Transfer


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


def install() -> None:
    for name in COLLECTIVES:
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
    collective, title, tensors = COLLECTIVES[name], name.strip("_"), tensors_in(named)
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
        transfers.finish_first_sends([members.key for each in groups if (members := communicator_of(each).members)])
    communicators.leave(groups)
