"""NCCL's process groups are gloo's underneath, and `collectives.py` carries out what is asked of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed.distributed_c10d as c10d

from ..reporting import cannot_follow
from . import collectives

_Gloo = c10d.ProcessGroupGloo


class _MakesGloo(type):
    """The type of a class whose instances are gloo's backends."""

    real: type

    def __call__(cls, store: Any, rank: int, size: int, options: Any = None, *device: Any) -> Any:
        own = _Gloo._Options()
        own._devices = [_Gloo.create_device(hostname="127.0.0.1")]
        own._timeout = getattr(options, "_timeout", options) or c10d.default_pg_nccl_timeout
        return _Gloo(store, rank, size, own)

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
    # A new group is then made from scratch, and not by splitting NCCL's communicator.
    c10d._get_split_source = lambda *args: None
    collectives.install()
    _copy_between_cards_without_nccl()


def _report_missing_methods(real: type) -> None:
    def reporter(name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: cannot_follow(f"the virtual GPU cannot follow {real.__name__}.{name}")

    for name in set(dir(real)) - set(dir(_Gloo)):
        if callable(getattr(real, name)):
            setattr(_Gloo, name, reporter(name))


def _copy_between_cards_without_nccl() -> None:
    """DataParallel calls NCCL within one process."""

    def broadcast(tensor: torch.Tensor, devices: Sequence[int]) -> list[torch.Tensor]:
        return [tensor.cuda(device) for device in devices]

    def broadcast_all(tensors: Sequence[torch.Tensor], devices: Sequence[int], buffer_size: int) -> Any:
        return [[tensor.cuda(device) for tensor in tensors] for device in devices]

    torch._C._broadcast, torch._C._broadcast_coalesced = broadcast, broadcast_all
    torch.cuda.nccl.is_available = lambda tensors: False
