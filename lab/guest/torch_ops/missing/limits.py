"""Decides when a job is too large or too slow to compute, and from then on leaves its large floats without values."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ...device.host import tensors_in
from ...device.tensors import allocation_of, forget_values, has_values, is_huge
from ...internals.torch_names import has_memory, local_part_of, on_host, untraced
from ...internals.torch_patches import skip_truncating_a_normal_without
from ...protocol import LoadDecided
from ...reporting import activity, send_once, unchecked
from ...settings import SETTINGS
from ...wrapping import wrap
from .. import host_memory, traits
from ..schemas import Call, Schema

FEWEST_WEIGHTS = 1 << 16
"""In a job without values, a parameter with this many elements has none."""

_MOST_PARAMETER_BYTES = 2 << 30
_MOST_RESIDENT_BYTES = 4 << 30
_SHARE_OF_THE_TIMEOUT = 1 / 4
_MULTIPLICATIONS_A_SECOND = 2e10

# The modules are held, and not their parameters, because `swap_tensors` refuses a tensor that has a weak reference.
_modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
_parameter_bytes = 0
"""This includes parameters that have been freed since they were last counted."""
_next_count = 64 << 20


def install() -> None:
    torch.nn.modules.module.register_module_parameter_registration_hook(_on_parameter)
    wrap(torch.nn.Module, "to_empty", _to_empty)
    skip_truncating_a_normal_without(has_values)


def stop_computing_large_floats(why: str, *, is_due_to_load: bool = False) -> None:
    """`why` is a clause. Parameters lose their values at once, so that nothing more is computed from them."""
    if SETTINGS.has_dropped_values:
        return
    SETTINGS.has_dropped_values = True
    if is_due_to_load:
        send_once(LoadDecided())
    unchecked(f"Large tensors of floats were not computed, since {why.rstrip('.')}.")
    with on_host():
        _forget(_live_parameters())


def seconds_needed_for(schema: Schema, call: Call, allocated_bytes: int) -> float:
    """A rough figure, which is 0 for a call that is too small to matter."""
    shapes = [tensor.shape for tensor in tensors_in(call) if tensor.layout is torch.strided and not tensor.is_nested]
    multiplications = allocated_bytes * 10
    if schema.base in traits.MATRIX_PRODUCTS and len(shapes) > 1:
        multiplications += shapes[-2].numel() * shapes[-1][-1]
    elif "attention" in schema.base and len(shapes) > 2 and len(shapes[0]) == len(shapes[2]) > 2:
        multiplications += 2 * shapes[0].numel() * max(shapes[2][-3:-1])
    return multiplications / _MULTIPLICATIONS_A_SECOND if multiplications > 1e7 else 0


def drop_values_if_out_of_time(seconds: float) -> None:
    """Call this before work that takes about that long."""
    most = SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
    if _may_drop_early() and activity.seconds_spent() + seconds > most:
        # The estimate is the same in every run, but the time that was spent is not.
        why = "that would take more than a quarter of the timeout"
        stop_computing_large_floats(why, is_due_to_load=seconds <= most)


def drop_values_if_out_of_ram(needed: int) -> None:
    """Call this before writing that many bytes."""
    if _may_drop_early() and host_memory.resident_bytes() + needed > _MOST_RESIDENT_BYTES:
        stop_computing_large_floats(f"they would take more than {_MOST_RESIDENT_BYTES >> 30} GiB of RAM")
    elif not host_memory.has_room_for(needed):
        stop_computing_large_floats("they would not fit in this machine's RAM", is_due_to_load=True)


def _may_drop_early() -> bool:
    """A script that checks its numbers, as each test of a suite may, is untestable without them."""
    return SETTINGS.may_drop_values and not SETTINGS.checks_values and SETTINGS.test is None


def overwrites_without_values(schema: Schema, tensor: torch.Tensor) -> bool:
    """Whether an operator that writes this tensor computes nothing, even if all its inputs have values."""
    if schema.base == "zero_" and tensor.is_cuda and tensor.is_contiguous() and not SETTINGS.has_dropped_values:
        # Its pages go back to the system, and read as zeros.
        return False
    # A model that is built on the meta device initialises its shards before they are parameters.
    is_initialising = SETTINGS.has_dropped_values and schema.base in traits.INITIALISING
    return is_huge(tensor.dtype, tensor.numel()) or (is_initialising and tensor.numel() >= FEWEST_WEIGHTS)


@untraced
def _on_parameter(module: torch.nn.Module, name: str, parameter: torch.Tensor | None) -> None:
    _modules[id(module)] = module
    _count([] if parameter is None else [parameter])


def _to_empty(to_empty: Callable[..., Any], module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    result = to_empty(module, *args, **kwargs)
    _modules.update({id(each): each for each in module.modules()})
    _count(module.parameters())
    return result


def _count(new_parameters: Iterable[torch.Tensor]) -> None:
    """A module registers a parameter before it initialises it, so a parameter that is dropped here never takes RAM."""
    global _parameter_bytes, _next_count
    with on_host():
        new = _with_memory(new_parameters)
        _parameter_bytes += sum(tensor.nbytes for tensor in new)
        if not SETTINGS.has_dropped_values and _parameter_bytes > _next_count:
            live = {tensor.data_ptr(): tensor.nbytes for tensor in (*_live_parameters(), *new)}
            _parameter_bytes, most = sum(live.values()), _most_parameter_bytes()
            _next_count = max(most, _parameter_bytes + (64 << 20))
            if _parameter_bytes > most:
                stop_computing_large_floats(f"the parameters take more than {most / 2**30:.1f} GiB")
        if SETTINGS.has_dropped_values:
            _forget(new)


def _most_parameter_bytes() -> int:
    share = host_memory.total_bytes() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return min(_MOST_PARAMETER_BYTES, share // 8) if SETTINGS.may_drop_values else share * 3 // 4


def _live_parameters() -> list[torch.Tensor]:
    return _with_memory(each for module in list(_modules.values()) for each in module.parameters(recurse=False))


def _with_memory(parameters: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    tensors = (local_part_of(each) for each in parameters if not torch.nn.parameter.is_lazy(each))
    return [each for each in tensors if has_memory(each) and each.is_floating_point()]


def _forget(parameters: list[torch.Tensor]) -> None:
    for tensor in parameters:
        if tensor.numel() >= FEWEST_WEIGHTS and tensor.untyped_storage().data_ptr() and has_values(tensor):
            forget_values(allocation_of(tensor))
