"""Operators on tensors that have a shape and no values.

A 32-bit offset only wraps in a tensor of gigabytes, and its floats almost never decide an address. So a huge tensor of
floats is allocated, and counted against the card's memory, but never written. An operator that takes or makes one
computes nothing, and its results have no values either. Where the script needs one of those values, it is untestable.
"""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from ..reporting import cannot_follow, note
from . import failures, library, probes
from .contents import HUGE_ELEMENTS, NO_VALUES_NOTE, Contents, contents_of, is_huge
from .host import host_alias, map_tensors, tensors_in
from .schemas import Call, Schema

_device_bytes = ctypes.c_uint64.in_dll(library.load(), "lab_all_used_bytes")
_META = torch.device("meta")


def may_exist() -> bool:
    """Every operator asks this, so it is quick."""
    return Contents.any_without_values or _device_bytes.value >= HUGE_ELEMENTS


def require_values(user: object, value: Any) -> None:
    """`user` names what is about to read or write the tensors in `value`."""
    if may_exist() and any(map(_lacks_values, tensors_in(value))):
        cannot_follow(
            f"{user} needs the values of a tensor that has none on the virtual GPU, as it is or comes from one of "
            f"{HUGE_ELEMENTS:,} floats or more; `--env LAB_HUGE_ELEMENTS=N` moves that limit"
        )


def pass_on_lack_of_values(taken: list[torch.Tensor], written: list[torch.Tensor]) -> bool:
    """Whether all that a kernel takes has values. If not, what it writes has none from now on."""
    if not (may_exist() and any(map(_lacks_values, taken))):
        return True
    note(NO_VALUES_NOTE)
    for tensor in written:
        contents_of(tensor).forget_values()
    return False


def is_involved(schema: Schema, call: Call, allocated_bytes: int) -> bool:
    """Whether the call takes or makes a tensor without values. A small tensor that it overwrites has values again."""
    written = [tensor for tensor in schema.written(call) if _lacks_values(tensor)]
    if any(map(_lacks_values, schema.read(call))) or not all(map(_is_small_and_whole, written)):
        return True
    if allocated_bytes >= HUGE_ELEMENTS and _makes_a_huge_tensor(schema, call):
        return True
    for tensor in written:
        contents_of(tensor).has_values = True
    return False


def skip(schema: Schema, call: Call, real_kernel: probes.RealKernel, device: torch.device) -> Any:
    """The call's results, without values."""
    written = schema.written(call)
    if schema.base == "_assert_async" or not all(tensor.is_cuda for tensor in written):
        require_values("a copy to the host" if schema.base == "copy_" else schema, call)
    require_values(f"the index of {schema}", schema.indices(call))
    # This reads the indices, and of the other tensors only their shapes.
    failures.report_bad_index(schema, call.map_tensors(host_alias))
    note(NO_VALUES_NOTE)
    outcome = probes.probe(schema, real_kernel, call)
    result = outcome.result if outcome.is_complete else _by_the_meta_kernel(schema, call, device)
    for tensor in (*written, *tensors_in(result)):
        if tensor.is_cuda and tensor.numel():
            contents_of(tensor).forget_values()
    return result


def _lacks_values(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda and tensor.layout is torch.strided and not contents_of(tensor).has_values)


def _is_small_and_whole(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and not is_huge(tensor.dtype, tensor.numel())


def _on_meta(call: Call) -> Call:
    def twin(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cuda:
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    twins = call.map_tensors(twin)
    return Call(twins.args, {**twins.kwargs, "device": _META}) if "device" in twins.kwargs else twins


def _run_on_meta(schema: Schema, twins: Call) -> Any:
    if schema.base == "_convolution":
        # Only the public operator has a meta kernel. It lacks the last arguments, which are cuDNN's settings.
        return torch.convolution(*twins.args[: schema.names.index("benchmark")])
    return schema.operator(*twins.args, **twins.kwargs)


def _makes_a_huge_tensor(schema: Schema, call: Call) -> bool:
    try:
        made = tensors_in(_run_on_meta(schema, _on_meta(call)))
    except Exception:
        # Its shapes depend on values, which the CPU kernel has.
        return False
    return any(is_huge(tensor.dtype, tensor.numel()) for tensor in made)


def _by_the_meta_kernel(schema: Schema, call: Call, device: torch.device) -> Any:
    """For the operators whose CUDA code cannot be run to its end, such as those that call cuBLAS."""
    twins = _on_meta(call)
    try:
        result = _run_on_meta(schema, twins)
    except Exception as error:
        require_values(schema, call)
        failures.blame_the_virtual_gpu(error, schema)
    originals = {id(twin): tensor for twin, tensor in zip(schema.written(twins), schema.written(call))}

    def on_the_card(twin: torch.Tensor) -> torch.Tensor:
        if (tensor := originals.get(id(twin))) is not None:
            return tensor if tensor.shape == twin.shape else tensor.resize_(twin.shape)
        return torch.empty_strided(twin.shape, twin.stride(), dtype=twin.dtype, device=device) if twin.is_meta else twin

    return map_tensors(on_the_card, result)
