"""Marks new memory as uninitialised, whichever way it is allocated, or as without values if it is huge."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..device import graphs, library, pools
from ..device.copies import carry_marks
from ..device.host import LOWEST_ADDRESS, quick_alias
from ..device.launch import require_written
from ..device.tensors import allocate, enter, has_values, is_huge, listed_at, shrunk_storages
from ..internals.overrides import CAN_KEEP_KERNELS, Override
from ..internals.torch_names import has_memory, identity_of, is_deterministic, on_host, untraced
from ..internals.torch_patches import after_inductor_allocates
from ..memory.allocation import Allocation, Operand
from ..memory.shadow import Origin
from ..memory.table import TABLE
from ..reporting.frames import GUEST_FOLDER
from ..reporting.own_errors import forwards_a_call
from ..wrapping import wrap
from . import ordering, out_of_memory, probes
from .missing import limits, stand_ins

_FEWEST_BYTES_TO_TIME = 1 << 20


def install() -> None:
    @untraced
    @forwards_a_call
    def empty(size: Any, **options: Any) -> torch.Tensor:
        with on_host():
            if CAN_KEEP_KERNELS:
                return _marked(of_empty.call_real_kernel((size,), options))
            dtype, device = options.get("dtype") or torch.get_default_dtype(), options["device"]
            return _marked(
                allocate((0,), (1,), dtype, device).resize_(size, memory_format=options.get("memory_format"))
            )

    @untraced
    def empty_strided(size: Any, stride: Any, **options: Any) -> torch.Tensor:
        with on_host():
            if CAN_KEEP_KERNELS:
                return _marked(of_empty_strided.call_real_kernel((size, stride), options))
            return _marked(allocate(size, stride, options.get("dtype") or torch.get_default_dtype(), options["device"]))

    @untraced
    def resize(tensor: torch.Tensor, size: Any, **options: Any) -> torch.Tensor:
        with on_host():
            _resize(tensor.untyped_storage(), tensor.dtype, lambda: of_resize.call_real_kernel((tensor, size), options))
            return tensor

    @untraced
    def item(tensor: torch.Tensor) -> Any:
        with on_host():
            is_plain = not probes.state.is_probing and not graphs.is_capturing()
            if is_plain:
                library.raise_unnoticed_error()
                ordering.host_reads("item", tensor)
                if not has_values(tensor):
                    return stand_ins.read(tensor).item()
                require_written("the host", tensor)
            if CAN_KEEP_KERNELS or not is_plain or tensor.data_ptr() < LOWEST_ADDRESS:
                return of_item.call_real_kernel((tensor,), {})
            return quick_alias(tensor).item()

    of_empty, of_item = Override("aten::empty.memory_format", empty), Override("aten::_local_scalar_dense", item)
    of_empty_strided = Override("aten::empty_strided", empty_strided)
    if CAN_KEEP_KERNELS:
        of_resize = Override("aten::resize_", resize)
    else:
        wrap(torch.Tensor, "resize_", _resize_tensor)
    after_inductor_allocates(_marked)
    wrap(torch.UntypedStorage, "__init__", _construct_storage)
    wrap(torch.UntypedStorage, "resize_", _resize_storage)


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() and not probes.state.is_probing:
        _mark(enter(tensor.untyped_storage()), tuple(tensor.shape), tensor.dtype)
    return tensor


def _mark(allocation: Allocation, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    out_of_memory.remember(allocation.start, allocation.end - allocation.start, shape, dtype)
    if allocation.end - allocation.start >= _FEWEST_BYTES_TO_TIME:
        # A kernel's outputs are allocated before it runs, and it computes nothing if they have no values.
        limits.drop_values_if_out_of_time(0)
    if is_huge(dtype, (allocation.end - allocation.start) // dtype.itemsize):
        allocation.forget_values()
        return
    # With deterministic algorithms, torch fills new memory itself.
    if is_deterministic() and torch.utils.deterministic.fill_uninitialized_memory:
        return
    origin = origin_here(shape, dtype)
    allocation.mark_uninitialised(origin)
    if graphs.is_capturing():
        graphs.record(lambda: pools.allocate_again(allocation, origin))


def origin_here(shape: tuple[int, ...], dtype: torch.dtype) -> Origin:
    caller: Any = sys._getframe()
    while caller.f_back and (
        caller.f_code.co_filename.startswith(GUEST_FOLDER) or caller.f_code.co_name == "__torch_function__"
    ):
        caller = caller.f_back
    return Origin(shape, dtype, caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name)


def _construct_storage(construct: Callable[..., None], storage: Any, /, *args: Any, **kwargs: Any) -> None:
    construct(storage, *args, **kwargs)
    if args and isinstance(args[0], int) and storage.device.type == "cuda":
        _mark(enter(storage), (storage.nbytes(),), torch.uint8)


def _resize_tensor(resize: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """An older torch cannot have the operator replaced, so only the calls that Python makes are seen."""
    if type(tensor) is not torch.Tensor or not (tensor.is_cuda and has_memory(tensor)):
        return resize(tensor, *args, **kwargs)
    _resize(tensor.untyped_storage(), tensor.dtype, forwards_a_call(lambda: resize(tensor, *args, **kwargs)))
    return tensor


def _resize_storage(resize: Callable[..., Any], storage: Any, /, size: int) -> Any:
    if type(storage) is not torch.UntypedStorage or storage.device.type != "cuda":
        return resize(storage, size)
    _resize(storage, torch.uint8, forwards_a_call(lambda: resize(storage, size)))
    return storage


def _resize(storage: torch.UntypedStorage, dtype: torch.dtype, resize: Callable[[], object]) -> None:
    """The bytes that the storage had keep their state, and those that it gains are uninitialised."""
    start, size = storage.data_ptr(), storage.nbytes()
    old = listed_at(start, storage) or Allocation(start, size, None)
    # Out of the table, the old bytes are plain memory to the copy that torch makes of them.
    TABLE.free(old)
    try:
        resize()
    finally:
        is_moved = (storage.data_ptr(), storage.nbytes()) != (start, size)
        if not is_moved and old.owner:
            TABLE.add(old)
    if not is_moved:
        return
    new, kept = enter(storage), min(size, storage.nbytes())
    if 0 < kept < size:
        shrunk_storages.add(identity_of(storage))
    if not old.has_values:
        new.forget_values()
    elif not probes.state.is_probing:
        _mark(new, (storage.nbytes() // dtype.itemsize,), dtype)
        carry_marks(Operand("", start, start + kept, old), Operand("", new.start, new.start + kept, new))
