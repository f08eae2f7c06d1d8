"""The entry points of FusedAdam, FusedLion and FusedLamb. Their parameters are the extensions', in the same order."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from ..contracts import require
from ..references import launch_on_data, pointer_into
from . import NAME, rules

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def multi_tensor_adam(
    chunk_size: int, noop_flag: Tensor, lists: list[list[Tensor]], lr: float, beta1: float, beta2: float, eps: float,
    step: int, mode: int, bias_correction: int, weight_decay: float,
) -> None:  # fmt: skip
    rule = rules.Adam(step, float(lr), beta1, beta2, eps, weight_decay, bias_correction == 1, decouples_decay=mode == 1)
    _apply_to_each(rule, lists, ("param", "exp_avg", "exp_avg_sq"))


def multi_tensor_lion(
    chunk_size: int, noop_flag: Tensor, lists: list[list[Tensor]], lr: float, beta1: float, beta2: float, step: int,
    weight_decay: float,
) -> None:  # fmt: skip
    _apply_to_each(partial(rules.lion, float(lr), beta1, beta2, weight_decay), lists, ("param", "exp_avg"))


def lamb(
    p: Tensor, p_copy: Tensor, m: Tensor, v: Tensor, g: Tensor, lr: float, beta1: float, beta2: float,
    max_coeff: float, min_coeff: float, eps: float, grad_scale: float, step: int, mode: int, bias_correction: int,
    decay: float,
) -> Tensor:  # fmt: skip
    """Returns the ratio by which it has scaled the step."""
    step_size = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step) if bias_correction == 1 else lr

    def reference(g: Tensor, p: Tensor, m: Tensor, v: Tensor, ratio: Tensor, p_copy: Tensor | None = None) -> None:
        g = g.to(p.dtype) / grad_scale
        m.lerp_(g, 1 - beta1)
        v.lerp_(g * g, 1 - beta2)
        update = m / (v.sqrt() + eps if mode else (v + eps).sqrt()) + decay * p
        size, update_size = p.norm(), update.norm()
        ratio.copy_(torch.where(size * update_size == 0, 1, (size / update_size).clamp(min_coeff, max_coeff)))
        p -= step_size * ratio * update
        if p_copy is not None:
            p_copy.copy_(p)

    writes = {"p": p, "m": m, "v": v, **({"p_copy": p_copy} if p_copy.numel() else {})}
    for name, tensor in {"g": g, **writes}.items():
        require(tensor.is_cuda and tensor.is_contiguous(), f"{name} must be a contiguous CUDA tensor")
        require(tensor.numel() == p.numel(), f"number of elements in {name} and p tensors should be equal")
    require(g.dtype in _FLOATS[:3], f"lamb_cuda_kernel is not implemented for {g.dtype}")
    wanted = torch.promote_types(g.dtype, torch.float32)
    require(p.dtype == m.dtype == v.dtype == wanted, f"with a gradient of {g.dtype}, p, m and v must be {wanted}")
    writes = {"ratio": p.new_empty(1), **{name: tensor.view(-1) for name, tensor in writes.items()}}
    launch_on_data(NAME, reference, card=p.get_device(), reads={"g": g.view(-1)}, writes=writes)
    return writes["ratio"]


def _apply_to_each(rule: rules.Rule, lists: list[list[Tensor]], names: tuple[str, ...]) -> None:
    """The kernel takes every tensor for one of the first gradient's dtype, and nothing checks that it is."""
    require(len(lists) == 1 + len(names), "tensor_lists.size() != depth")
    require(lists[0], "tensor_lists[0].size() is not > 0")
    first = lists[0][0]
    require(first.dtype in _FLOATS, f"the fused optimizer is not implemented for {first.dtype}")
    require(first.is_cuda, "expected input to be on cuda")
    for tensors in lists:
        require(len(tensors) == len(lists[0]), "Size mismatch among tensor lists")
        for tensor, grad in zip(tensors, lists[0]):
            is_dense = tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
            require(is_dense, "A tensor was not contiguous.")
            require(tensor.device == first.device, "A tensor was not on the same device as the first tensor")
            require(tensor.numel() == grad.numel(), "Size mismatch")
    for together in zip(*lists):
        grad, *updated = (pointer_into(tensor, first.dtype, tensor.numel()) for tensor in together)
        rules.launch(rule, first.get_device(), grad, **dict(zip(names, updated)))
