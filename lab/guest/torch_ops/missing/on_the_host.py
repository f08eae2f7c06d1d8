"""CPU tensors without values, as of a model that is built or loaded before it moves to a card, or is offloaded.

Once a process has one, each of its CPU operators passes through here first. Until then they cost nothing more.
"""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ...device.host import CPU, tensor_without_memory, tensors_in
from ...device.launch import report_missing_values
from ...device.tensors import NO_RESERVE, enter, forget_values, has_values, is_whole, restore_values
from ...internals import overrides
from ...internals.overrides import CAN_KEEP_KERNELS, Interception, Override
from ...internals.torch_names import is_on_host, on_host, operators_with_a_kernel, untraced
from ...reporting import activity, stop_if_own_error
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import wrap
from .. import ordering, traits
from ..indices import find_bad_index
from ..schemas import Call, Schema, launches_kernels
from . import operators, stand_ins
from .limits import overwrites_without_values

# The system refuses to reserve more than its RAM for one allocation.
_MOST_RESERVED_BYTES = 2 << 30
_FEWEST_ZEROS = 1 << 18
_MOST_FILLED_BYTES = 256 << 20

_lock = threading.Lock()
_is_watching = False
# A DataLoader's worker sends its tensors as plain bytes, so what it makes must have values.
_first_process = os.getpid()


def watch() -> None:
    """Call this before a CPU tensor loses its values."""
    global _is_watching, _first_process
    with _lock:
        if _is_watching:
            return
        _is_watching, _first_process = True, os.getpid()
        for name in {*operators_with_a_kernel("CPU"), *traits.ALSO_REPLACED, "aten::convolution_backward"}:
            is_wanted = name.startswith("aten::") and (launches_kernels(name) or "_local_scalar_dense" in name)
            if is_wanted and Interception.is_possible_for(name):
                _intercept(name)
        map_huge_tensors()
        wrap(torch.Tensor, "numpy", _to_numpy)


def allocate_on_the_host(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    if size < _MOST_RESERVED_BYTES:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | NO_RESERVE)
    storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return tensor_without_memory(dtype).set_(storage, 0, shape, strides)


def _intercept(name: str) -> None:
    schema_of = cache(lambda: Schema(name))

    @untraced
    @forwards_a_call
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        key = overrides.key_of_the_device(keys)
        if key == "CUDA" and name in overrides.KERNELS_FOR_A_CARD:
            # This spares a second trip through the dispatcher.
            return overrides.KERNELS_FOR_A_CARD[name](*args, **kwargs)
        schema, call, is_the_labs_own = schema_of(), Call(args, kwargs), is_on_host()
        with on_host():
            if not is_the_labs_own and key == "CPU":
                ordering.host_computes(schema, call)
            if not is_the_labs_own and key == "CPU" and _lacks_values(schema, call):
                return _without_values(schema, call)
            if not is_the_labs_own and key.endswith("CPU") and not all(map(has_values, tensors_in(call))):
                report_missing_values(f"{schema} on a sparse or nested tensor")
            return interception.pass_on(keys, *schema.with_numbers_as_tensors(call))

    interception = Interception(name, kernel)


def _lacks_values(schema: Schema, call: Call) -> bool:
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


def _without_values(schema: Schema, call: Call) -> Any:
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
