"""Sends the collectives of a server's own binding of NCCL through torch's, which the virtual GPU checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, distributed
from torch.distributed import ReduceOp

from ...internals.process_groups import all_groups
from ...reporting import unchecked, unsupported
from ...reporting.own_errors import forwards_a_call
from ...wrapping import replace, wrap


def take_over(communicator: type, *, all_reduce: str, all_reduce_in_place: str | None = None) -> None:
    """The two servers have the same class, `PyNcclCommunicator`, with other names for these methods."""
    wrap(communicator, "__init__", _construct)
    methods: dict[Any, Callable[..., Any]] = {
        all_reduce: _all_reduce,
        all_reduce_in_place: lambda self, tensor, *args, **kwargs: _all_reduce(self, tensor, tensor, *args, **kwargs),
        "all_gather": _all_gather,
        "reduce_scatter": _reduce_scatter,
        "destroy": lambda self: None,
    }
    for name, method in methods.items():
        if hasattr(communicator, name or ""):
            replace(communicator, name, method)


class _Library:
    """Stands for NCCL itself, which every method that was not replaced would call."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        unsupported(f"the virtual GPU cannot run {name} through a server's own binding of NCCL")


def _construct(
    construct: Callable[..., None], self: Any, /, group: Any, device: Any, *args: Any, **kwargs: Any
) -> None:
    """It is given a group on the host, and the server has just made one of NCCL's for the same ranks."""
    if not isinstance(group, distributed.ProcessGroup):
        unsupported("the virtual GPU cannot start NCCL for ranks that are no process group of torch's")
    ranks = distributed.get_process_group_ranks(group)
    if len(ranks) == 1:
        construct(self, group, device, *args, **kwargs)
        return
    twins = [each for each in all_groups() if "nccl" in distributed.get_backend(each)]
    twin = [each for each in twins if distributed.get_process_group_ranks(each) == ranks][-1]
    major, minor, patch = torch.cuda.nccl.version()[:3]
    vars(self).update(
        group=group, rank=group.rank(), world_size=len(ranks), device=torch.device(device), lab_group=twin
    )
    vars(self).update(available=True, disabled=False, nccl=_Library(), nccl_version=major * 10000 + minor * 100 + patch)
    unchecked("The server's own all-reduce kernels did not run: its collectives went through torch's NCCL instead.")


@forwards_a_call
def _all_reduce(
    self: Any, in_tensor: Tensor, out_tensor: Tensor | None = None, op: Any = ReduceOp.SUM, stream: Any = None
) -> Tensor:
    result = torch.empty_like(in_tensor) if out_tensor is None else out_tensor
    with torch.cuda.stream(stream):
        distributed.all_reduce(result if result is in_tensor else result.copy_(in_tensor), op, self.lab_group)
    return result


@forwards_a_call
def _all_gather(self: Any, output_tensor: Tensor, input_tensor: Tensor, stream: Any = None, sizes: Any = None) -> None:
    _require_equal_parts(sizes)
    with torch.cuda.stream(stream):
        distributed.all_gather_into_tensor(output_tensor.view(-1), input_tensor.view(-1), self.lab_group)


@forwards_a_call
def _reduce_scatter(
    self: Any,
    output_tensor: Tensor,
    input_tensor: Tensor,
    op: Any = ReduceOp.SUM,
    stream: Any = None,
    sizes: Any = None,
) -> None:
    _require_equal_parts(sizes)
    with torch.cuda.stream(stream):
        distributed.reduce_scatter_tensor(output_tensor.view(-1), input_tensor.view(-1), op, self.lab_group)


def _require_equal_parts(sizes: list[int] | None) -> None:
    if sizes and len(set(sizes)) > 1:
        unsupported("the virtual GPU cannot run a server's own collective on parts of different sizes")
