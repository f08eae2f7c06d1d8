"""The entry points of `causal_conv1d_cuda`: what their host code refuses, and what their kernels assume.

Tensors are (batch, channels, positions). The kernels for channels that are adjacent in memory can do more.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...reporting import found
from ..contracts import (
    ALIGNMENT_BYTES,
    check_alignment,
    check_unsigned_offsets,
    require,
    require_launchable,
    require_tensor,
    written_integers,
)
from ..extensions import release_of
from ..references import launch_on_data, launch_reference
from . import NAME, TAKES_RESULTS, reference

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# From this release on, a negative index marks padding.
_SKIPS_PADDING = (1, 5, 3)
_POSITIONS_PER_BLOCK = 64


def causal_conv1d_fwd(
    x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None, final_states: Tensor | None = None, out: Tensor | None = None,
) -> Tensor | None:  # fmt: skip
    _require_inputs(x, weight, bias, seq_idx, initial_states=initial_states, final_states=final_states)
    out = torch.empty_like(x) if out is None else out
    _check_accesses(x, _POSITIONS_PER_BLOCK, out=out, initial_states=initial_states, final_states=final_states)
    launch_on_data(
        NAME,
        partial(reference.forward, silu=silu, skips_padding=release_of(NAME) >= _SKIPS_PADDING),
        card=x.get_device(),
        reads={"x": x, "weight": weight, "bias": bias, "seq_idx": seq_idx, "initial_states": initial_states},
        writes={"out": out, "final_states": final_states},
    )
    return None if release_of(NAME) >= TAKES_RESULTS else out


def causal_conv1d_bwd(
    x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, dx: Tensor | None, silu: bool,
    seq_idx: Tensor | None = None, initial_states: Tensor | None = None, dfinal_states: Tensor | None = None,
    return_dinitial_states: bool = False, dweight: Tensor | None = None, dbias: Tensor | None = None,
    dinitial_states: Tensor | None = None,
) -> list[Tensor | None] | None:  # fmt: skip
    _require_inputs(x, weight, bias, seq_idx, initial_states=initial_states, dfinal_states=dfinal_states)
    require_tensor("dout", dout, dout.dtype, x.shape, dense=None)
    adjacent = 1 if _has_channels_last(x) else 2
    if dout.stride(adjacent) != 1:
        dout = dout.transpose(adjacent, 2).contiguous().transpose(adjacent, 2)
    if _has_channels_last(x):
        _require_strides_of_eight("dout", dout)
    dx = torch.empty_like(x) if dx is None else dx
    require_tensor("dx", dx, x.dtype, x.shape, dense=adjacent)
    if dweight is None:
        dweight = torch.zeros_like(weight, dtype=torch.float32)
        dbias = None if bias is None else torch.zeros_like(bias, dtype=torch.float32)
    require((bias is None) == (dbias is None), "bias and dbias must be given together")
    if return_dinitial_states:
        dinitial_states = x.new_empty(len(x), weight.shape[1] - 1, x.shape[1]).mT
    _check_accesses(x, 2 * _POSITIONS_PER_BLOCK, dout=dout, dx=dx, initial_states=initial_states)
    reads = {"x": x, "weight": weight, "bias": bias, "seq_idx": seq_idx, "initial_states": initial_states}
    launch_on_data(
        NAME,
        partial(reference.backward, silu=silu, skips_padding=release_of(NAME) >= _SKIPS_PADDING),
        card=x.get_device(),
        reads={**reads, "dout": dout, "dfinal_states": dfinal_states},
        writes={"dx": dx, "dweight": dweight, "dbias": dbias, "dinitial_states": dinitial_states},
    )
    if release_of(NAME) >= TAKES_RESULTS:
        return None
    gradients = [dx, dweight.to(weight.dtype), None if dbias is None else dbias.to(weight.dtype)]
    return [*gradients, dinitial_states] if release_of(NAME) >= (1, 2) else gradients


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, out: Tensor | None = None,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None,
) -> Tensor | None:  # fmt: skip
    takes_one_position = release_of(NAME) < (1, 4)
    require(x.dim() == 3 - takes_one_position, f"x has {x.dim()} dimensions")
    _require_filter(x, weight, bias)
    (batch, channels), width = x.shape[:2], weight.shape[1]
    length = width if takes_one_position else conv_state.shape[-1]
    require(length >= width - 1, f"conv_state holds {length} positions, but a width of {width} needs {width - 1}")
    rows = batch if conv_state_indices is None else len(conv_state)
    require_tensor("conv_state", conv_state, x.dtype, (rows, channels, length), dense=None)
    indices = {"cache_seqlens": cache_seqlens, "conv_state_indices": conv_state_indices}
    for name, tensor in indices.items():
        if tensor is not None:
            require_tensor(name, tensor, torch.int32, (batch,))
    require_launchable(batch, math.ceil(channels / 64))
    out = torch.empty_like(x) if out is None else out
    arguments = {"x": x, "conv_state": conv_state, "weight": weight, "bias": bias, "out": out, **indices}
    launch_reference(NAME, arguments, partial(_update, silu), card=x.get_device(), written=("out", "conv_state"))
    return None if release_of(NAME) >= TAKES_RESULTS else out


def _update(silu: bool, arguments: dict[str, Any], has_values: bool) -> None:
    x, conv_state, weight, bias, out, cache_seqlens, indices = arguments.values()
    rows = list(range(len(x))) if indices is None else written_integers("conv_state_indices", indices)
    for sequence, row in enumerate(rows):
        if row >= len(conv_state) or (row < 0 and release_of(NAME) < _SKIPS_PADDING):
            message = f"conv_state_indices names row {row} (at [{sequence}]), but conv_state has {len(conv_state)} rows"
            found("illegal-address", message, argument="conv_state_indices")
        if row * conv_state.stride(0) >= 2**32:
            message = f"the 32-bit offset of row {row} of conv_state wraps"
            found("wrong-result", message, argument="conv_state", wrapped=True)
    used = [sequence for sequence, row in enumerate(rows) if row >= 0]
    lengths = None if cache_seqlens is None else written_integers("cache_seqlens", cache_seqlens[used])
    for length in lengths or ():
        # C's remainder keeps the sign, and the kernel adds the ring's size only once.
        if math.fmod(length, conv_state.shape[2]) - (weight.shape[1] - 1) < -conv_state.shape[2]:
            message = f"cache_seqlens holds {length}, so the kernel starts before its row of conv_state"
            found("illegal-address", message, argument="cache_seqlens")
    if has_values:
        x, out = (tensor if tensor.dim() == 3 else tensor[..., None] for tensor in (x, out))
        out.zero_()
        for place, sequence in enumerate(used):
            seen = None if lengths is None else lengths[place]
            out[sequence] = reference.advance(x[sequence], conv_state[rows[sequence]], weight, bias, silu, seen)


def _has_channels_last(x: Tensor) -> bool:
    return bool(x.stride(1) == 1 and x.stride(2) > 1)


def _require_filter(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, tensor in (("x", x), ("weight", weight)):
        require(tensor.dtype in _FLOATS, f"{name} is {tensor.dtype}, but must be fp32, fp16 or bf16")
    require(x.is_cuda, "Expected x.is_cuda() to be true, but got false.")
    require_tensor("weight", weight, weight.dtype, (x.shape[1], weight.shape[-1]), dense=None)
    require(2 <= weight.shape[1] <= 4, "causal_conv1d only supports width between 2 and 4")
    if bias is not None:
        require_tensor("bias", bias, weight.dtype, (x.shape[1],))


def _require_inputs(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, **states: Tensor | None
) -> None:
    require(x.dim() == 3, f"x has {x.dim()} dimensions, but must have 3")
    _require_filter(x, weight, bias)
    batch, channels, positions = x.shape
    require(1 in x.stride()[1:], "neither the channels nor the positions of x are contiguous")
    if _has_channels_last(x):
        require(channels % 8 == 0, "causal_conv1d only supports channel dimension divisible by 8 for now")
        _require_strides_of_eight("x", x)
    for name, tensor in {"seq_idx": seq_idx, **states}.items():
        require(tensor is None or _has_channels_last(x), f"{name} is only supported for channel last layout")
    if seq_idx is not None:
        require_tensor("seq_idx", seq_idx, torch.int32, (batch, positions), dense=None)
        require(seq_idx.is_contiguous(), "seq_idx is not contiguous")
    for name, tensor in states.items():
        if tensor is not None:
            shape = (batch, channels, weight.shape[1] - 1)
            require_tensor(name, tensor, x.dtype, shape, dense=None if name == "dfinal_states" else 1)


def _require_strides_of_eight(name: str, tensor: Tensor) -> None:
    require(
        release_of(NAME) < (1, 2) or tensor.stride(0) % 8 == tensor.stride(2) % 8 == 0,
        f"causal_conv1d with channel last layout requires strides ({name}.stride(0) and {name}.stride(2)) to be "
        "multiples of 8",
    )


def _check_accesses(x: Tensor, positions_per_block: int, **others: Tensor | None) -> None:
    batch, channels, positions = x.shape
    tensors = {name: tensor for name, tensor in {"x": x, **others}.items() if tensor is not None}
    if _has_channels_last(x):
        require_launchable(batch, math.ceil(positions / positions_per_block), math.ceil(channels / 64))
        check_alignment(**{name: tensor.mT for name, tensor in tensors.items()})
    else:
        require_launchable(batch, channels)
        if positions * x.element_size() % ALIGNMENT_BYTES == 0:
            check_alignment(**tensors)
    check_unsigned_offsets(**tensors)
