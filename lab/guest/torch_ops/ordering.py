"""What a call of an operator reads and writes on which stream, and whether the host waits for it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..device import graphs, pinned, streams
from ..device.host import is_among, tensors_in
from ..device.tensors import access_to, is_dense
from ..internals.torch_names import local_part_of
from ..memory.history import Access, Use
from .schemas import Call, Schema

_USES: tuple[Use, ...] = ("reads", "writes")


def accesses_of(schema: Schema, call: Call, result: Any) -> dict[int, list[Access]]:
    """By card. Each tensor counts for the current stream of its own card."""
    tensors, written = tensors_in(call if call.kwargs else call.args), schema.written(call)
    # Indices choose the elements of the first argument.
    indexed = tensors[0] if schema.takes_indices and tensors else None
    results = [result] if type(result) is Tensor else tensors_in(result)
    if written:
        ids = set(map(id, written))
        tensors = [each for each in tensors if id(each) not in ids]
        results = [*written, *[each for each in results if id(each) not in ids]]
    by_card: dict[int, list[Access]] = {}
    for use, group in zip(_USES, (tensors, results)):
        for tensor in group:
            if (card := tensor.get_device()) >= 0 and (access := access_to(use, tensor, tensor is indexed)):
                by_card.setdefault(card, []).append(access)
    for card, access in _pinned_sides(schema, call) if schema.is_a_copy else ():
        by_card.setdefault(card, []).append(access)
    return by_card


def before_a_copy(schema: Schema, call: Call) -> None:
    for _, access in _pinned_sides(schema, call):
        pinned.make_way_for(access)
    _join_cards(schema, call)


def after(schema: Schema, call: Call, result: Any, *, waits: bool) -> None:
    """`waits` says whether torch's own code for it fetches something from the card, as that of `nonzero` does."""
    if graphs.is_seeding():
        return
    by_card = accesses_of(schema, call, result)
    for card, accesses in by_card.items():
        streams.launched(schema, card, accesses, depth=3)
    if schema.is_a_copy:
        _join_cards(schema, call)
        waits = any(_blocks(*each) for each in _copies(schema, call))
    for card in by_card if waits else ():
        streams.host_waits_for(card)


def host_reads(name: str, tensor: Tensor) -> None:
    """For a tensor whose values the lab hands to the script without torch's own copy."""
    tensor = local_part_of(tensor)
    if not tensor.is_cuda:
        _host_uses(f"{name} on the host", [tensor], written=[])
    elif access := access_to("reads", tensor):
        streams.catch_up()
        streams.launched(name, tensor.get_device(), [access])
        streams.host_waits_for(tensor.get_device())


def host_computes(schema: Schema, call: Call) -> None:
    """For a CPU operator that passes through the lab, where a guard would take it for the lab's own work."""
    if pinned.is_any_in_flight():
        _host_uses(f"{schema} on the host", tensors_in(call), schema.written(call), is_partial=schema.takes_indices)


def _host_uses(name: str, tensors: list[Tensor], written: list[Tensor], *, is_partial: bool = False) -> None:
    accesses = []
    for tensor in tensors:
        access = access_to("writes" if is_among(tensor, written) else "reads", tensor, is_partial)
        if access and (allocation := pinned.allocation_if_pinned(tensor)):
            accesses.append(access._replace(pinned=allocation))
    if accesses:
        streams.host_accessed(name, accesses)


def _copies(schema: Schema, call: Call) -> list[tuple[Tensor, Tensor, bool]]:
    """Each target and source that lie on different devices, and whether the copy was asked not to block."""
    pairs = zip(tensors_in(call.args[0]), tensors_in(call.args[1]))
    is_non_blocking = bool(call.args[2] if len(call.args) > 2 else call.kwargs.get("non_blocking"))
    return [(target, source, is_non_blocking) for target, source in pairs if target.device != source.device]


def _join_cards(schema: Schema, call: Call) -> None:
    for target, source, _ in _copies(schema, call):
        if target.is_cuda and source.is_cuda:
            streams.join_cards(target.get_device(), source.get_device())


def _pinned_sides(schema: Schema, call: Call) -> list[tuple[int, Access]]:
    sides = []
    for target, source, _ in _copies(schema, call):
        on_host, on_card = (target, source) if target.is_cpu else (source, target)
        access = access_to("writes" if on_host is target else "reads", on_host)
        if access and on_host.is_cpu and _is_direct(on_host, on_card):
            sides.append((on_card.get_device(), access._replace(pinned=pinned.allocation_if_pinned(on_host))))
    return sides


def _blocks(target: Tensor, source: Tensor, is_non_blocking: bool) -> bool:
    """A copy to pageable memory returns only when it is done, whatever was asked."""
    if target.is_cuda and source.is_cuda:
        return False
    return not is_non_blocking or (target.is_cpu and not _is_direct(target, source))


def _is_direct(on_host: Tensor, on_card: Tensor) -> bool:
    """Whether the card itself uses the host's tensor. Otherwise torch or the driver goes through a buffer."""
    if on_host.layout is not torch.strided or on_host.shape != on_card.shape:
        return False
    is_alike = on_host.stride() == on_card.stride() and on_host.dtype == on_card.dtype and is_dense(on_host)
    return (on_host.is_contiguous() or is_alike) and pinned.is_pinned(on_host.data_ptr())
