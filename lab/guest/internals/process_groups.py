"""NCCL's process groups are gloo's underneath, which only carries bytes between the ranks."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed.device_mesh
import torch.distributed.distributed_c10d as c10d
from torch._C._distributed_c10d import HashStore, ProcessGroup, ProcessGroupGloo, Work, _create_work_from_future

from ..reporting import unsupported
from ..reporting.own_errors import forwards_a_call
from ..wrapping import before, replace, wrap
from .torch_names import on_host

work_of = _create_work_from_future
group_in, work_in = ProcessGroup.unbox, Work.unbox

_members: weakref.WeakKeyDictionary[Any, tuple[str, tuple[int, ...]]] = weakref.WeakKeyDictionary()
_group_numbers = itertools.count()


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


def is_from_a_future(work: Any) -> bool:
    """Whether `work_of` has made it. Only the text of an error tells the classes of handles apart."""
    try:
        work._source_rank()
    except RuntimeError as error:
        return "FutureWrappingWork" in str(error)
    return False


def runs_on_nccls_stream(schema: Any, named: dict[str, Any]) -> bool:
    """Before torch 2.8 every call does, and the operators are not told whether it is asynchronous."""
    default = next((each.default_value for each in schema.arguments if each.name == "async_op"), True)
    return bool(named.get("async_op", default) in (True, None))


def is_awaited_at_once() -> bool:
    """Whether the current call comes from one of torch.distributed's functions, without `async_op`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is vars(c10d))
    return any(frame.f_locals.get("async_op") is False for frame in frames)


def replace_nccl(
    start_coalescing: Callable[..., None], end_coalescing: Callable[..., Any],
    on_new_group: Callable[[Any, str, tuple[int, ...]], None], on_leaving: Callable[[Sequence[Any]], None],
) -> None:  # fmt: skip
    """`on_new_group` gets a group, a key that names it in all of its processes, and their ids."""

    def register(group: Any, device: Any, backend_type: Any, backend: Any = None) -> None:
        if backend is not None and backend in _members:
            on_new_group(group, *_members[backend])

    def leave(group: Any = None) -> None:
        on_leaving([each for each in c10d._world.pg_map if group in (None, c10d.group.WORLD, each)])

    def batch(run: Callable[..., Any], /, p2p_op_list: Any) -> Any:
        """Newer releases coalesce only for a backend that says that it can, which gloo does not."""
        start_coalescing(None, None)
        try:
            return run(p2p_op_list)
        finally:
            end_coalescing(None, None)

    wrap(c10d, "batch_isend_irecv", batch)
    torch.distributed.batch_isend_irecv = c10d.batch_isend_irecv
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
    before(c10d, "destroy_process_group", leave)
    before(ProcessGroup, "_register_backend", register)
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
        backend = local_gloo(store, rank, size, getattr(options, "_timeout", options))
        _members[backend] = _introductions(backend, size)
        return backend

    def __instancecheck__(cls, backend: object) -> bool:
        return isinstance(backend, ProcessGroupGloo)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


@forwards_a_call
def _introductions(backend: Any, size: int) -> tuple[str, tuple[int, ...]]:
    with on_host():
        own = torch.as_tensor([[os.getpid(), next(_group_numbers)]] * size, device="cpu")
        backend.alltoall_base(theirs := torch.empty_like(own), own, [], []).wait()
        pids, numbers = zip(*theirs.tolist())
    return f"{pids[0]}.{numbers[0]}", pids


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
        # torch 2.6 calls the first when it destroys a group, and torch.compile the second after a hit in its cache.
        if name in ("_shutdown", "_add_ephemeral_timeout"):
            setattr(ProcessGroupGloo, name, lambda backend, *args: None)
        elif callable(getattr(real, name)):
            setattr(ProcessGroupGloo, name, reporter(name))


def all_groups() -> list[Any]:
    """Those that this process belongs to, oldest first."""
    return list(torch.distributed.distributed_c10d._world.pg_map)
