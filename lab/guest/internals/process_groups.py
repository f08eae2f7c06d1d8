"""NCCL's process groups are gloo's underneath, which only carries bytes between the ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed.device_mesh
import torch.distributed.distributed_c10d as c10d
from torch._C._distributed_c10d import HashStore, ProcessGroup, ProcessGroupGloo, Work, _create_work_from_future

from ..reporting import unsupported
from ..reporting.own_errors import forwards_a_call
from ..wrapping import replace, wrap

work_of = _create_work_from_future
group_in, work_in = ProcessGroup.unbox, Work.unbox


@forwards_a_call
def local_gloo(store: Any, rank: int, size: int, timeout: timedelta | None = None) -> Any:
    """A backend for ranks on this machine. It listens only on the loopback interface."""
    options = ProcessGroupGloo._Options()
    options._devices = [ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    if timeout is not None:
        options._timeout = timeout
    return ProcessGroupGloo(store, rank, size, options)


def group_of_one() -> Any:
    store = HashStore()
    group = ProcessGroup(store, 0, 1)
    group._register_backend(torch.device("cpu"), ProcessGroup.BackendType.GLOO, local_gloo(store, 0, 1))
    return group


def backend_of(group: Any, device: torch.device) -> tuple[str, Any]:
    return group._get_backend_name(), group._get_backend(device)


def finished_work(tensors: Sequence[torch.Tensor]) -> Any:
    future = torch.futures.Future()
    future.set_result(tensors)
    return _create_work_from_future(future)


def replace_nccl(start_coalescing: Callable[..., None], end_coalescing: Callable[..., Any]) -> None:
    for name in ("ProcessGroupNCCL", "ProcessGroupNCCL2", "ProcessGroupNCCLLazy"):
        if real := getattr(c10d, name, None):
            _report_missing_methods(real)
            stand_in = _MakesGloo(name, (), {"real": real})
            setattr(c10d, name, stand_in)
            setattr(torch.distributed, name, stand_in)
    # Every group is made from scratch, and none by splitting NCCL's communicator.
    replace(c10d, "_get_split_source", lambda *args: None)
    replace(c10d, "split_group", _split_group)
    torch.distributed.split_group = torch.distributed.device_mesh.split_group = _split_group
    wrap(c10d, "destroy_process_group", _destroy_without_the_gil)
    torch.distributed.destroy_process_group = c10d.destroy_process_group
    replace(ProcessGroup, "_start_coalescing", start_coalescing)
    replace(ProcessGroup, "_end_coalescing", end_coalescing)


def _destroy_without_the_gil(destroy: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A backend waits for its threads when it is freed, and they may need the GIL to free their last tensors.

    torch 2.6 releases the GIL for that only if the last reference is the backend's own Python object.
    """
    backends = [group._get_backend(device) for group in c10d._world.pg_map for device in group._device_types]
    destroy(*args, **kwargs)
    backends.clear()


class _MakesGloo(type):
    """The type of a class whose instances are gloo's backends."""

    real: type

    def __call__(cls, store: Any, rank: int, size: int, options: Any = None, *device: Any) -> Any:
        return local_gloo(store, rank, size, getattr(options, "_timeout", options))

    def __instancecheck__(cls, backend: object) -> bool:
        return isinstance(backend, ProcessGroupGloo)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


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
        return lambda *args, **kwargs: unsupported(f"the virtual GPU does not support {real.__name__}.{name}")

    for name in set(dir(real)) - set(dir(ProcessGroupGloo)):
        if name == "_shutdown":
            # torch 2.6 calls this when it destroys a group.
            ProcessGroupGloo._shutdown = lambda backend: None
        elif callable(getattr(real, name)):
            setattr(ProcessGroupGloo, name, reporter(name))
