"""The one step that all collectives are made of: each rank sends some tensors to each other rank.

Only bytes travel, through gloo, so every dtype and reduction of NCCL works, also those that gloo lacks.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import ProcessGroupGloo

from ..own_errors import forwards_a_call
from ..reporting import cannot_follow
from .host import CPU

# A list of tensors for each rank.
Parcels = Sequence[Sequence[Tensor]]


@forwards_a_call
def local_gloo(store: Any, rank: int, size: int, timeout: timedelta | None = None) -> Any:
    """A backend for ranks on this machine. It listens only on the loopback interface."""
    options = ProcessGroupGloo._Options()
    options._devices = [ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    if timeout is not None:
        options._timeout = timeout
    return ProcessGroupGloo(store, rank, size, options)


class Exchange:
    """One collective on one process group. Its tensors are CPU aliases."""

    def __init__(self, name: str, group: Any, device: torch.device) -> None:
        self.name, self.rank, self.size = name, group.rank(), group.size()
        self.backend = group._get_backend(device)
        is_nccl = group._get_backend_name() == "nccl"
        self._card = zlib.crc32(str(torch.cuda.get_device_properties(device).uuid).encode()) if is_nccl else None

    @forwards_a_call
    def swap(self, sent: Parcels, received: Parcels) -> None:
        sent_bytes, received_bytes = _sizes(sent), _sizes(received)
        incoming = torch.zeros(sum(received_bytes), dtype=torch.uint8, device=CPU)
        pieces = [_bytes_of(tensor) for parcel in sent for tensor in parcel]
        outgoing = torch.cat(pieces) if pieces else incoming.new_empty(0)
        if type(self.backend).__name__ == "FakeProcessGroup":
            # torch's fake group has no other ranks. What they would have sent is zeros.
            own = outgoing.split(sent_bytes)[self.rank]
            if len(own) == received_bytes[self.rank]:
                incoming.split(received_bytes)[self.rank].copy_(own)
        else:
            self._check_that_ranks_agree(sent_bytes, received_bytes)
            self.backend.alltoall_base(incoming, outgoing, received_bytes, sent_bytes).wait()
        targets = [tensor for parcel in received for tensor in parcel]
        for target, piece in zip(targets, incoming.split([target.nbytes for target in targets])):
            if target.numel():
                _in_memory_order(target).copy_(piece.clone().view(target.dtype).view(_in_memory_order(target).shape))

    def to_all(self, tensors: Sequence[Tensor]) -> Parcels:
        return [tensors] * self.size

    def only(self, rank: int, tensors: Sequence[Tensor]) -> Parcels:
        return [tensors if other == rank else [] for other in range(self.size)]

    @forwards_a_call
    def _check_that_ranks_agree(self, sent_bytes: list[int], received_bytes: list[int]) -> None:
        call = zlib.crc32(self.name.encode())
        mine = torch.tensor([[call, size, self._card or 0] for size in sent_bytes], device=CPU)
        theirs = torch.empty_like(mine)
        self.backend.alltoall_base(theirs, mine, [], []).wait()
        for rank, (their_call, size, card) in enumerate(theirs.tolist()):
            if card == self._card and rank != self.rank:
                raise torch.distributed.DistBackendError(
                    "NCCL error: invalid usage. "
                    f"Duplicate GPU detected : rank {self.rank} and rank {rank} both on the same CUDA device"
                )
            if their_call != call or size != received_bytes[rank]:
                theirs_is = "another collective" if their_call != call else f"{size} bytes, not {received_bytes[rank]}"
                cannot_follow(
                    f"rank {self.rank} called {self.name}, and rank {rank} answered with {theirs_is}; NCCL would hang "
                    "or corrupt data, which the virtual GPU cannot imitate"
                )


def _sizes(parcels: Parcels) -> list[int]:
    return [sum(tensor.nbytes for tensor in parcel) for parcel in parcels]


def _in_memory_order(tensor: Tensor) -> Tensor:
    """NCCL sees memory and no strides."""
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _bytes_of(tensor: Tensor) -> Tensor:
    return _in_memory_order(tensor).contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
