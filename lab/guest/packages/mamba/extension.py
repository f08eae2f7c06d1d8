"""The entry points of `selective_scan_cuda`: what their host code refuses, and what their kernels assume."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, float32

from ...reporting import found, unsupported
from ..contracts import check_alignment, check_unsigned_offsets, require, require_launchable, require_tensor
from ..extensions import release_of
from ..references import launch_on_data
from . import NAME, reference
from .reference import CHUNK

_HAS_WIDE_OFFSETS = (2, 3, 2)
LARGEST_STATE = 256


def fwd(inputs: dict[str, Any], softplus: bool) -> list[Tensor]:
    _require_inputs(**inputs)
    results = {"out": torch.empty_like(inputs["delta"]), "x": inputs["A"].new_empty(_shape_of_states(inputs))}
    if inputs["z"] is not None:
        results["out_z"] = torch.empty_like(inputs["z"])
    _launch(partial(reference.forward, softplus=softplus), inputs, results)
    return list(results.values())


def bwd(
    inputs: dict[str, Any], dout: Tensor, x: Tensor | None, out: Tensor | None, dz: Tensor | None, softplus: bool,
    recompute_out_z: bool,
) -> list[Tensor | None]:  # fmt: skip
    _require_inputs(**inputs)
    u, z = inputs["u"], inputs["z"]
    require(z is None or out is not None, "the backward pass needs out together with z")
    require(u.shape[2] <= CHUNK or x is not None, f"the backward pass of more than {CHUNK} positions needs x")
    for name, tensor in {"dout": dout, **({} if z is None else {"out": out, "dz": dz})}.items():
        if tensor is not None:
            require_tensor(name, tensor, u.dtype, u.shape)
    if x is not None:
        require_tensor("x", x, inputs["A"].dtype, _shape_of_states(inputs))
        require(x.is_contiguous(), "x is not contiguous")
    gradients = {"du": torch.empty_like(u), "ddelta": torch.empty_like(inputs["delta"])}
    for name in ("A", "B", "C", "D", "delta_bias"):
        tensor = inputs[name]
        wide = None if tensor is None or tensor.is_complex() else float32
        gradients[f"d{name}"] = None if tensor is None else torch.zeros_like(tensor, dtype=wide)
    if z is not None:
        gradients["dz"] = torch.empty_like(z) if dz is None else dz
    if recompute_out_z:
        gradients["out_z"] = None if z is None else torch.empty_like(out)
    reads = {**inputs, "dout": dout, "out": None if z is None else out}
    _launch(partial(reference.backward, softplus=softplus), reads, gradients)
    narrowed = {f"d{name}": gradients[f"d{name}"].to(inputs[name].dtype) for name in "BC"}
    return list({**gradients, **narrowed}.values())


def _shape_of_states(inputs: dict[str, Any]) -> tuple[int, ...]:
    batch, channels, positions = inputs["u"].shape
    return batch, channels, math.ceil(positions / CHUNK), 2 * inputs["A"].shape[1]


def _require_inputs(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None,
) -> None:  # fmt: skip
    require(u.dtype in (float32, torch.float16, torch.bfloat16), f"u is {u.dtype}, but must be fp32, fp16 or bf16")
    require(A.dtype in (float32, torch.complex64), f"A is {A.dtype}, but must be float32 or complex64")
    require(u.dim() == 3 and A.dim() == 2, f"u and A have {u.dim()} and {A.dim()} dimensions, but must have 3 and 2")
    (batch, channels, positions), states = u.shape, A.shape[1]
    require(states <= LARGEST_STATE, f"selective_scan only supports state dimension <= {LARGEST_STATE}")
    require_tensor("A", A, A.dtype, (channels, states), dense=None)
    for name, tensor in (("u", u), ("delta", delta), ("z", z)):
        if tensor is not None:
            require_tensor(name, tensor, u.dtype, u.shape)
    groups = B.shape[1] if B.dim() >= 3 else 1
    for name, tensor in (("B", B), ("C", C)):
        if tensor.dim() >= 3:
            require_tensor(name, tensor, u.dtype, (batch, groups, states, positions * (1 + A.is_complex())))
        else:
            require_tensor(name, tensor, A.dtype, A.shape, dense=None)
    for name, tensor in (("D", D), ("delta_bias", delta_bias)):
        if tensor is not None:
            require_tensor(name, tensor, float32, (channels,))
    require_launchable(batch, channels)
    if groups > channels:
        unsupported(f"the selective scan divides by zero with {groups} groups for {channels} channels")
    if channels % groups:
        last = (channels - 1) // (channels // groups)
        found("illegal-address", f"the last of {channels} channels reads group {last} of B's {groups}", argument="B")


def _launch(compute: Any, reads: dict[str, Any], writes: dict[str, Any]) -> None:
    u = reads["u"]
    by_position = {name: each for name, each in {**reads, **writes}.items() if each is not None and each.dim() >= 3}
    # A block moves 16 bytes at a time if the positions fill it. The sums for B and C go one number at a time.
    if u.shape[2] in (256, 512, 1024) or u.shape[2] % CHUNK == 0:
        check_alignment(**{name: each for name, each in by_position.items() if name not in ("x", "dB", "dC")})
    if release_of(NAME) < _HAS_WIDE_OFFSETS:
        check_unsigned_offsets(**by_position)
    launch_on_data(NAME, compute, card=u.get_device(), reads=reads, writes=writes)
