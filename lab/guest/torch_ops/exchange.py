"""The one step that all collectives are made of: each rank sends some tensors to each other rank.

Only bytes travel, through gloo, so every dtype and reduction of NCCL works, also those that gloo lacks. The marks of
uninitialised memory travel with them.
"""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..device.host import CPU, in_memory_order, tensors_in
from ..device.marks import mark_written, marks_of, origin_of_marks, set_marks
from ..internals.process_groups import backend_of, is_awaited_at_once
from ..memory.shadow import summary
from ..reporting import found, rank
from ..reporting.frames import short_place
from ..reporting.own_errors import forwards_a_call
from . import ranks
from .allocations import origin_here
from .communicators import communicator_of

# A list of tensors for each rank.
Parcels = Sequence[Sequence[Tensor]]

# A list of tensors and one flat tensor make the same call of NCCL.
_KINDS_WITH_VARIANTS = ("allreduce", "allgather", "reduce_scatter", "alltoall", "gather")
# JSON takes up to twelve bytes for a character.
_LONGEST_CALL, _BYTES_OF_AN_OFFER = 140, 2048


class _Offer(NamedTuple):
    """What one rank tells another before it sends it anything."""

    facts: dict[str, Any]
    size: int
    call: str
    card: str | None
    has_values: bool
    stand_in: float | None
    has_marks: bool


class Exchange:
    """One collective on one process group. Its tensors are CPU aliases."""

    def __init__(self, name: str, arguments: dict[str, Any], device: torch.device) -> None:
        group = arguments["process_group"]
        self.rank, self.size, self._members = group.rank(), group.size(), communicator_of(group).members
        backend_name, self.backend = backend_of(group, device)
        self.is_nccl = backend_name == "nccl"
        # A barrier guesses its card.
        self._card = _uuid_of(device) if self.is_nccl and name != "barrier" else None
        self._facts, self._call = _describe(name, arguments)
        self.has_values = True
        """The launch sets it for this rank. After `swap` it says whether every rank had values."""
        self.stand_in: float | None = None
        """Without values, all ranks take that of the first rank without, so that they all take the same branches."""

    def swap(self, sent: Parcels, received: Parcels) -> None:
        origin = next(filter(None, map(origin_of_marks, _all_of(sent))), None)
        has_marks = self._agree_with_other_ranks(_sizes(sent), _sizes(received), has_marks=origin is not None)
        if not self.has_values or self._facts["kind"] == "barrier":
            return
        outgoing = [[_marks_to_send(tensor) for tensor in parcel] for parcel in sent] if has_marks else []
        self._move(sent, received)
        if not has_marks:
            for target in _all_of(received):
                mark_written(target)
            return
        incoming = [[torch.zeros_like(tensor, dtype=torch.bool) for tensor in parcel] for parcel in received]
        self._move(outgoing, incoming)
        for target, its_marks in zip(_all_of(received), _all_of(incoming)):
            set_marks(target, its_marks, origin or origin_here(tuple(target.shape), target.dtype))

    def to_all(self, tensors: Sequence[Tensor]) -> Parcels:
        return [tensors] * self.size

    def only(self, rank: int, tensors: Sequence[Tensor]) -> Parcels:
        return [tensors if other == rank else [] for other in range(self.size)]

    @property
    def is_alone(self) -> bool:
        """torch's fake group has no other ranks. What they would have sent is zeros."""
        return type(self.backend).__name__ == "FakeProcessGroup"

    @forwards_a_call
    def _move(self, sent: Parcels, received: Parcels) -> None:
        sent_bytes, received_bytes = _sizes(sent), _sizes(received)
        incoming = torch.zeros(sum(received_bytes), dtype=torch.uint8, device=CPU)
        pieces = list(map(_bytes_of, _all_of(sent)))
        outgoing = torch.cat(pieces) if pieces else incoming.new_empty(0)
        if not self.is_alone:
            self.backend.alltoall_base(incoming, outgoing, received_bytes, sent_bytes).wait()
        elif sent_bytes[self.rank] == received_bytes[self.rank]:
            incoming.split(received_bytes)[self.rank].copy_(outgoing.split(sent_bytes)[self.rank])
        targets = list(_all_of(received))
        for target, piece in zip(targets, incoming.split([target.nbytes for target in targets])):
            if target.numel():
                in_memory_order(target).copy_(piece.clone().view(target.dtype).view(in_memory_order(target).shape))

    def _agree_with_other_ranks(self, sent_bytes: list[int], received_bytes: list[int], *, has_marks: bool) -> bool:
        """Returns whether any rank sends marks."""
        if self.is_alone:
            return has_marks
        own = _Offer(
            self._facts, 0, f"rank {rank()}: {self._call}", self._card, self.has_values, self.stand_in, has_marks
        )
        offers = self._swap_offers([own._replace(size=size) for size in sent_bytes])
        for other, (offer, size) in enumerate(zip(offers, received_bytes)):
            if self._card and offer.card == self._card and other != self.rank:
                raise torch.distributed.DistBackendError(
                    "NCCL error: invalid usage. "
                    f"Duplicate GPU detected : rank {self.rank} and rank {other} both on the same CUDA device"
                )
            differences = [name for name, fact in own.facts.items() if offer.facts[name] != fact]
            if differences or offer.size != size:
                headline = f"the ranks' collectives differ in their {[*differences, 'size'][0]}"
                found("collective-mismatch", "\n  ".join([headline, *sorted({own.call, offer.call})]))
        stand_ins = [offer.stand_in for offer in offers if not offer.has_values]
        self.has_values, self.stand_in = not stand_ins, stand_ins[0] if stand_ins else None
        return any(offer.has_marks for offer in offers)

    @forwards_a_call
    def _swap_offers(self, offers: list[_Offer]) -> list[_Offer]:
        texts = bytearray(b"".join(json.dumps(offer).encode().ljust(_BYTES_OF_AN_OFFER) for offer in offers))
        outgoing = torch.frombuffer(texts, dtype=torch.uint8).clone()
        incoming = torch.empty_like(outgoing)
        work = self.backend.alltoall_base(incoming, outgoing, [], [])
        if members := self._members:
            calls = ranks.count_call(members.key)
            wait = ranks.Wait(self._call, members.key, members.key, calls, list(members.pids), members.key, False)
            ranks.wait_for(partial(_has_ended, work), lambda: wait._replace(holds_all_queues=is_awaited_at_once()))
        work.wait()
        return [_Offer(*json.loads(ctypes.string_at(each.data_ptr(), len(each)))) for each in incoming.chunk(self.size)]


@forwards_a_call
def _has_ended(work: Any, seconds: float) -> bool:
    with suppress(RuntimeError):
        work.wait(timedelta(seconds=seconds))
    # This raises gloo's own error, and not that of the time limit.
    return bool(work.is_completed() and work.wait())


def _describe(name: str, arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """What all ranks must agree on apart from the sizes, and the call in words."""
    tensors = [] if name == "barrier" else tensors_in(arguments)
    facts = {
        "kind": next((kind for kind in _KINDS_WITH_VARIANTS if name.startswith(kind)), name),
        "dtype": str(tensors[-1].dtype) if tensors else None,
        "reduction": arguments.get("reduce_op"),
        "root": arguments.get("root_rank"),
    }
    details = [summary(each.dtype, tuple(each.shape)) for each in tensors[-1:]]
    details += [f"{fact} {facts[fact]}" for fact in ("reduction", "root") if facts[fact] is not None]
    return facts, f"{name}({', '.join(details)}) at {short_place()}"[:_LONGEST_CALL]


@cache
def _uuid_of(device: torch.device) -> str:
    return str(torch.cuda.get_device_properties(device).uuid)


def _all_of(parcels: Parcels) -> Iterator[Tensor]:
    return (tensor for parcel in parcels for tensor in parcel)


def _sizes(parcels: Parcels) -> list[int]:
    return [sum(tensor.nbytes for tensor in parcel) for parcel in parcels]


def _marks_to_send(tensor: Tensor) -> Tensor:
    """They lie in the same order in memory as the tensor's elements."""
    return torch.empty_like(tensor, dtype=torch.bool).copy_(marks_of(tensor))


def _bytes_of(tensor: Tensor) -> Tensor:
    """NCCL sees memory and no strides."""
    return in_memory_order(tensor).contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
