"""Norms, activations and rotary embeddings. They compute in float32, as the kernels do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ...reporting import current_kernel, unsupported
from .launching import Reference, check_range, check_room, launched, require_rows

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
    "relu2": lambda x: x.relu().square(),
}


@launched("out")
def rms_norm(
    out: Tensor, input: Tensor, weight: Tensor | None, eps: float, /, offset: float = 0, *, has_values: bool
) -> None:
    """Gemma's norm has an `offset` of 1, which is added to the weight."""
    _check_norm(input, weight, out=out)
    if has_values:
        out.copy_(_normalised(input.float(), weight, eps, offset).view(out.shape))


@launched("input", "residual")
def add_and_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor | None, eps: float, /, offset: float = 0, *, has_values: bool
) -> None:
    _check_norm(input, weight, residual=residual)
    if has_values:
        total = input.float() + residual.float().view(input.shape)
        residual.copy_(total.view(residual.shape))
        input.copy_(_normalised(total, weight, eps, offset))


def gemma_norm(out: Tensor, input: Tensor, weight: Tensor, eps: float, /) -> None:
    rms_norm(out, input, weight, eps, offset=1)


def add_and_gemma_norm(input: Tensor, residual: Tensor, weight: Tensor, eps: float, /) -> None:
    add_and_rms_norm(input, residual, weight, eps, offset=1)


def _check_norm(input: Tensor, weight: Tensor | None, **outputs: Tensor) -> None:
    require_rows(weight=weight, **outputs)
    if weight is not None:
        check_room("weight", weight.flatten(), input.shape[-1], "elements")
    _check_sizes(input.numel(), **outputs)


def _check_sizes(elements: int, **outputs: Tensor) -> None:
    for name, tensor in outputs.items():
        if tensor.is_contiguous():
            check_room(name, tensor.view(-1), elements, "elements")
        if tensor.numel() != elements:
            unsupported(f"{current_kernel()} makes {elements} elements, and is given {tensor.numel()} for `{name}`")


def _normalised(x: Tensor, weight: Tensor | None, eps: float, offset: float) -> Tensor:
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    return x if weight is None else x * (weight.float() + offset)


@launched("out")
def activate(out: Tensor, input: Tensor, /, activation: str, *, has_values: bool) -> None:
    require_rows(out=out, input=input)
    _check_sizes(input.numel(), out=out)
    if has_values:
        out.copy_(ACTIVATIONS[activation](input.float()).view(out.shape))


@launched("out")
def activate_and_multiply(
    out: Tensor, input: Tensor, /, activation: str, expert_ids: Tensor | None = None, expert_step: int = 1, *,
    has_values: bool,
) -> None:  # fmt: skip
    """The first half of each row is the gate. The rows of an expert whose id is -1 are left as they are."""
    require_rows(out=out, input=input)
    _check_sizes(input.numel() // 2, out=out)
    if expert_ids is not None:
        check_room("expert_ids", expert_ids.flatten(), -(-len(input) // expert_step), "entries")
    if not has_values:
        return
    rows = ... if expert_ids is None else expert_ids.flatten().repeat_interleave(expert_step)[: len(input)] != -1
    gate, up = input[rows].float().chunk(2, -1)
    result = (ACTIVATIONS[activation](gate) * up).to(out.dtype)
    out[rows] = result.view(out.shape) if expert_ids is None else result


def gated_by(activation: str) -> Reference:
    return lambda out, input, /: activate_and_multiply(out, input, activation)


@launched("query", "key")
def rotate(
    positions: Tensor, query: Tensor, key: Tensor | None, head_size: int, cos_sin_cache: Tensor, is_neox: bool, /, *,
    has_values: bool,
) -> None:  # fmt: skip
    """Each row of the table has its cosines and then its sines. Only that many elements of a head are rotated."""
    check_range("positions", positions, len(cos_sin_cache), "position", "cos_sin_cache")
    require_rows(query=query, key=key)
    if not has_values:
        return
    cos, sin = cos_sin_cache[positions].float().unsqueeze(-2).chunk(2, -1)
    half = cos.shape[-1]
    halves = (slice(half), slice(half, 2 * half)) if is_neox else (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
    for tensor in (query, key):
        if tensor is not None:
            heads = tensor.view(*positions.shape, -1, head_size)
            x, y = (heads[..., each].to(torch.float32, copy=True) for each in halves)
            heads[..., halves[0]], heads[..., halves[1]] = x * cos - y * sin, y * cos + x * sin
