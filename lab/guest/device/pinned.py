"""Reports the host's own use of pinned memory that a stream may still be using. `native/guards.c` catches it."""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import itertools
from collections.abc import Callable
from typing import Any

import torch

from ..internals.torch_names import is_on_host, untraced
from ..memory.allocation import Allocation
from ..memory.history import HOST, Access, Conflict, Work
from ..reporting import report_unsupported
from ..reporting.frames import nearest_place
from ..wrapping import wrap
from . import library, races
from .tensors import allocation_of, listed_at

# As in native/guards.c.
_NOT_PROTECTED = 0
_GUARDS_BETWEEN_SWEEPS = 4096

_cuda = library.load()
_guard_count = ctypes.c_int.in_dll(_cuda, "lab_guard_count")
_numbers = itertools.count(1)
_guarded: dict[int, tuple[Work, Access]] = {}


class _Guards:
    """Lives on a storage, and drops the guards of its memory before torch hands that to another tensor."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation

    def __del__(self, drop: Any = _cuda.lab_drop_guards) -> None:
        drop(self.allocation.start, self.allocation.end)


def install() -> None:
    library.set_callback(_cuda, "lab_on_guard", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64)(_report))
    atexit.register(_cuda.lab_drop_guards, 0, 2**64 - 1)
    for name in ("enable", "disable"):
        wrap(faulthandler, name, _keep_own_handler_first)


def is_any_in_flight() -> bool:
    return bool(_guard_count.value)


def is_pinned(address: int) -> bool:
    return bool(_cuda.lab_is_pinned(address))


def allocation_if_pinned(tensor: torch.Tensor) -> Allocation | None:
    """For a CPU tensor that a launch is about to use."""
    if not is_pinned(tensor.data_ptr()):
        return None
    allocation, storage = allocation_of(tensor), tensor.untyped_storage()
    if not hasattr(storage, "lab_guards") or storage.lab_guards.allocation is not allocation:
        storage.lab_guards = _Guards(allocation)
    return allocation


def guard(work: Work, access: Access) -> None:
    """Until the host has waited for this work, it may not write these bytes, nor read those that the work writes."""
    _cuda.lab_restore_guards()
    if access.is_partial or access.steps:
        return
    number = next(_numbers)
    if number % _GUARDS_BETWEEN_SWEEPS == 0:
        # The latest are kept, since another thread may be about to set one up or to report it.
        for older in list(_guarded)[: -_GUARDS_BETWEEN_SWEEPS // 2]:
            if not _cuda.lab_is_guarding(older):
                _guarded.pop(older, None)
    _guarded[number] = work, access
    _cuda.lab_guard(access.start, access.end, access.use != "reads", work.stream, work.time, number)


def make_way_for(access: Access) -> None:
    """The lab is about to do a launch's work, which must not be taken for the host's. `guard` ends that."""
    _cuda.lab_lift_guards(access.start, access.end, access.use != "reads")


@untraced
def _report(number: int) -> int:
    if number == _NOT_PROTECTED:
        report_unsupported("the system refused to protect pinned memory, so the lab could not watch a copy in flight")
    work, access = _guarded.get(number) or (None, None)
    if work and access and not is_on_host() and listed_at(access.start) is access.pinned:
        # The guard cannot tell a read from a write where it forbids both.
        own = access._replace(use="writes" if access.use == "reads" else "uses")
        races.report(Conflict(work, access, own), Work(HOST, work.time, "the host", [own], nearest_place()))
    return 0


def _keep_own_handler_first(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        _cuda.lab_handle_faults()
