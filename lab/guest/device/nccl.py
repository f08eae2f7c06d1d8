"""NCCL's process groups are gloo's underneath, and `collectives.py` carries out what is asked of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed.device_mesh
import torch.distributed.distributed_c10d as c10d

from ..own_errors import forwards_a_call
from ..reporting import cannot_follow
from . import collectives
from .exchange import local_gloo

_Gloo = c10d.ProcessGroupGloo


class _MakesGloo(type):
    """The type of a class whose instances are gloo's backends."""

    real: type

    def __call__(cls, store: Any, rank: int, size: int, options: Any = None, *device: Any) -> Any:
        return local_gloo(store, rank, size, getattr(options, "_timeout", options))

    def __instancecheck__(cls, backend: object) -> bool:
        return isinstance(backend, _Gloo)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def install() -> None:
    for name in ("ProcessGroupNCCL", "ProcessGroupNCCL2", "ProcessGroupNCCLLazy"):
        if real := getattr(c10d, name, None):
            _report_missing_methods(real)
            stand_in = _MakesGloo(name, (), {"real": real})
            setattr(c10d, name, stand_in)
            setattr(torch.distributed, name, stand_in)
    # Every group is made from scratch, and none by splitting NCCL's communicator.
    c10d._get_split_source = lambda *args: None
    c10d.split_group = torch.distributed.split_group = torch.distributed.device_mesh.split_group = _split_group
    collectives.install()
    _copy_between_cards_without_nccl()


@forwards_a_call
def _split_group(
    parent_pg: Any = None,
    split_ranks: Sequence[Sequence[int]] | None = None,
    timeout: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not split_ranks:
        raise ValueError("split_ranks cannot be None or empty")
    parent = parent_pg or c10d.group.WORLD
    members = c10d.get_process_group_ranks(parent)
    own_group = None
    for ranks in split_ranks:
        group = c10d.new_group(
            [members[rank] for rank in ranks],
            timeout,
            c10d.get_backend(parent),
            use_local_synchronization=parent is not c10d.group.WORLD,
        )
        if parent.rank() in ranks:
            own_group = group
    return own_group


def _report_missing_methods(real: type) -> None:
    def reporter(name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: cannot_follow(f"the virtual GPU cannot follow {real.__name__}.{name}")

    for name in set(dir(real)) - set(dir(_Gloo)):
        if name == "_shutdown":
            # torch 2.6 calls this when it destroys a group.
            _Gloo._shutdown = lambda backend: None
        elif callable(getattr(real, name)):
            setattr(_Gloo, name, reporter(name))


def _copy_between_cards_without_nccl() -> None:
    """DataParallel calls NCCL within one process."""

    def broadcast(tensor: torch.Tensor, devices: Sequence[int]) -> list[torch.Tensor]:
        return [tensor.cuda(device) for device in devices]

    def broadcast_all(tensors: Sequence[torch.Tensor], devices: Sequence[int], buffer_size: int) -> Any:
        return [[tensor.cuda(device) for tensor in tensors] for device in devices]

    torch._C._broadcast, torch._C._broadcast_coalesced = broadcast, broadcast_all
    torch.cuda.nccl.is_available = lambda tensors: False
