"""The one step that all collectives are made of: each rank sends some tensors to each other rank.

Only bytes travel, through gloo, so every dtype and reduction of NCCL works, also those that gloo lacks. The marks of
uninitialised memory travel with them.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..device.host import CPU, in_memory_order
from ..device.marks import mark_written, marks_of, origin_of_marks, set_marks
from ..internals.process_groups import backend_of
from ..reporting import unsupported
from ..reporting.own_errors import forwards_a_call
from .allocations import origin_here

# A list of tensors for each rank.
Parcels = Sequence[Sequence[Tensor]]


class Exchange:
    """One collective on one process group. Its tensors are CPU aliases."""

    def __init__(self, name: str, group: Any, device: torch.device) -> None:
        self.name, self.rank, self.size = name, group.rank(), group.size()
        backend_name, self.backend = backend_of(group, device)
        card = str(torch.cuda.get_device_properties(device).uuid)
        self.is_nccl = backend_name == "nccl"
        self._card = zlib.crc32(card.encode()) if self.is_nccl else None
        self.has_values = True
        """The launch sets it for this rank. After `swap` it says whether every rank had values."""
        self.stand_in: float | None = None
        """Without values, all ranks take that of the first rank without, so that they all take the same branches."""

    def swap(self, sent: Parcels, received: Parcels) -> None:
        origin = next(filter(None, map(origin_of_marks, _all_of(sent))), None)
        has_marks = self._agree_with_other_ranks(_sizes(sent), _sizes(received), has_marks=origin is not None)
        if not self.has_values:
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
    def _is_alone(self) -> bool:
        """torch's fake group has no other ranks. What they would have sent is zeros."""
        return type(self.backend).__name__ == "FakeProcessGroup"

    @forwards_a_call
    def _move(self, sent: Parcels, received: Parcels) -> None:
        sent_bytes, received_bytes = _sizes(sent), _sizes(received)
        incoming = torch.zeros(sum(received_bytes), dtype=torch.uint8, device=CPU)
        pieces = list(map(_bytes_of, _all_of(sent)))
        outgoing = torch.cat(pieces) if pieces else incoming.new_empty(0)
        if not self._is_alone:
            self.backend.alltoall_base(incoming, outgoing, received_bytes, sent_bytes).wait()
        elif sent_bytes[self.rank] == received_bytes[self.rank]:
            incoming.split(received_bytes)[self.rank].copy_(outgoing.split(sent_bytes)[self.rank])
        targets = list(_all_of(received))
        for target, piece in zip(targets, incoming.split([target.nbytes for target in targets])):
            if target.numel():
                in_memory_order(target).copy_(piece.clone().view(target.dtype).view(in_memory_order(target).shape))

    @forwards_a_call
    def _agree_with_other_ranks(self, sent_bytes: list[int], received_bytes: list[int], *, has_marks: bool) -> bool:
        """Returns whether any rank sends marks."""
        if self._is_alone:
            return has_marks
        call = zlib.crc32(self.name.encode())
        state = [math.nan if self.stand_in is None else self.stand_in, self.has_values, has_marks]
        rows = [[call, size, self._card or 0, *state] for size in sent_bytes]
        mine = torch.tensor(rows, dtype=torch.float64, device=CPU)
        theirs = torch.empty_like(mine)
        self.backend.alltoall_base(theirs, mine, [], []).wait()
        rows = theirs.tolist()
        for rank, (their_call, size, card, *_) in enumerate(rows):
            if card == self._card and rank != self.rank:
                raise torch.distributed.DistBackendError(
                    "NCCL error: invalid usage. "
                    f"Duplicate GPU detected : rank {self.rank} and rank {rank} both on the same CUDA device"
                )
            if their_call != call or size != received_bytes[rank]:
                theirs_is = (
                    "another collective" if their_call != call else f"{size:.0f} bytes, not {received_bytes[rank]}"
                )
                unsupported(
                    f"rank {self.rank} called {self.name}, and rank {rank} answered with {theirs_is}; NCCL would hang "
                    "or corrupt data, which the virtual GPU cannot imitate"
                )
        stand_ins = [stand_in for *_, stand_in, has_values, _ in rows if not has_values]
        self.has_values = not stand_ins
        self.stand_in = stand_ins[0] if stand_ins and not math.isnan(stand_ins[0]) else None
        return any(row[-1] for row in rows)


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
