"""CPU tensors without values, as of a model that is built or loaded before it moves to a card, or is offloaded."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ...device.host import CPU, tensor_without_memory, tensors_in
from ...device.launch import report_missing_values
from ...device.tensors import NO_RESERVE, enter, forget_values, has_values, is_whole, restore_values
from ...internals.overrides import CAN_KEEP_KERNELS, Override
from ...internals.torch_names import is_on_host, on_host, untraced
from ...reporting import activity, stop_if_own_error
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import wrap
from .. import ordering
from ..indices import find_bad_index
from ..schemas import Call, Schema
from . import operators, stand_ins
from .limits import overwrites_without_values

# The system refuses to reserve more than its RAM for one allocation.
_MOST_RESERVED_BYTES = 2 << 30
_FEWEST_ZEROS = 1 << 18
_MOST_FILLED_BYTES = 256 << 20

# A DataLoader's worker sends its tensors as plain bytes, so what it makes must have values.
_first_process = os.getpid()


def begin() -> None:
    """Call this once, before any CPU tensor loses its values."""
    global _first_process
    _first_process = os.getpid()
    map_huge_tensors()
    wrap(torch.Tensor, "numpy", _to_numpy)


def allocate_on_the_host(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    if size < _MOST_RESERVED_BYTES:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | NO_RESERVE)
    storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return tensor_without_memory(dtype).set_(storage, 0, shape, strides)


def lacks_values(schema: Schema, call: Call) -> bool:
    written = schema.written(call)
    may_drop = SETTINGS.has_dropped_values and os.getpid() == _first_process
    # Zeros are mostly an offloaded optimizer's state. Other new floats on the host are mostly a data set.
    if may_drop and schema.base == "zero_" and written[0].is_floating_point() and written[0].numel() >= _FEWEST_ZEROS:
        return True
    if all(map(has_values, tensors_in(call))):
        return False
    overwritten = schema.overwritten(call)
    if not all(map(has_values, schema.read(call))) or len(overwritten) < len(written):
        return True
    if all(is_whole(each) and not overwrites_without_values(schema, each) for each in overwritten):
        for tensor in overwritten:
            restore_values(tensor)
        return False
    return True


def without_values(schema: Schema, call: Call) -> Any:
    activity.begin()
    try:
        if schema.base == "_local_scalar_dense":
            return stand_ins.read(call.args[0]).item()
        if not all(map(has_values, schema.addresses(call))):
            report_missing_values(f"an index of {schema}")
        if operators.has_indices_to_check(schema, call) and (bad := find_bad_index(schema.base, schema.named(call))):
            raise IndexError(f"index out of range: {bad.explanation}")
        result = operators.results_by_shape(schema, call, CPU, allocate_on_the_host)
        operators.leave_without_values(schema, call, result)
        return result
    except Exception as error:
        stop_if_own_error(error)
        raise
    finally:
        activity.end()


@cache
def map_huge_tensors() -> None:
    """A flat buffer for all of a model's offloaded state can be larger than this machine's RAM."""
    if not CAN_KEEP_KERNELS:
        return

    @untraced
    @forwards_a_call
    def empty(size: Any, **options: Any) -> torch.Tensor:
        dtype = options.get("dtype") or torch.get_default_dtype()
        is_too_large = torch.Size(size).numel() * dtype.itemsize >= _MOST_RESERVED_BYTES and dtype.is_floating_point
        if not is_too_large or options.get("pin_memory") or is_on_host():
            return override.call_real_kernel((size,), options)
        with on_host():
            strides = torch.empty(size, device="meta", memory_format=options.get("memory_format")).stride()
            tensor = allocate_on_the_host(size, strides, dtype, CPU)
            if SETTINGS.has_dropped_values:
                forget_values(enter(tensor.untyped_storage()))
            return tensor

    override = Override("aten::empty.memory_format", empty, "CPU")


@untraced
def _to_numpy(to_numpy: Callable[..., Any], tensor: torch.Tensor, /, **options: Any) -> Any:
    array, is_the_labs_own = to_numpy(tensor, **options), is_on_host()
    with on_host():
        if not is_the_labs_own and not has_values(tensor):
            ordering.host_reads("numpy", tensor)
            stand_in = stand_ins.read(tensor)
            if array.nbytes <= _MOST_FILLED_BYTES:
                array[...] = to_numpy(stand_in)
    return array
