"""The entry points of DeepSpeedCPUAdam, DeepSpeedCPULion and DeepSpeedCPUAdagrad, which offloading uses.

They run on the host, but their tensors may lack values, and compiling them needs a toolkit in most releases.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...reporting import current_kernel, found, unsupported
from ..contracts import require
from ..references import pointer_into
from . import rules

_decouples_decay: dict[int, bool] = {}


def _create_adam(*settings: Any) -> int:
    """Each step gets the other settings again."""
    identity, _lr, _beta1, _beta2, _eps, _weight_decay, adamw_mode, _logs = settings
    _decouples_decay[identity] = adamw_mode
    return 0


def _keep_nothing(*settings: Any) -> int:
    return 0


WITHOUT_A_KERNEL: dict[str, dict[str, Callable[..., Any]]] = {
    "cpu_adam": {
        "create_adam": _create_adam,
        "destroy_adam": _keep_nothing,
        "adam_copy_supported": lambda: True,
        "adam_grad_scale_supported": lambda: True,
        # Eight vectors of AVX-512.
        "adam_block_numel": lambda: 128,
    },
    "cpu_lion": {"create_lion": _keep_nothing, "destroy_lion": _keep_nothing},
    "cpu_adagrad": {"create_adagrad": _keep_nothing, "destroy_adagrad": _keep_nothing},
}


def adam_update_scaled(
    identity: int, step: int, lr: float, beta1: float, beta2: float, eps: float, weight_decay: float,
    bias_correction: bool, param: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, grad_scale: float = 1.0,
) -> int:  # fmt: skip
    settings = (step, float(lr), beta1, beta2, eps, weight_decay, bias_correction, _decouples_decay[identity])
    return _update(rules.Adam(*settings, float(grad_scale)), grad, param, exp_avg=exp_avg, exp_avg_sq=exp_avg_sq)


adam_update = adam_update_scaled


def adam_update_scaled_copy(*arguments: Any) -> int:
    """The last argument gets the new parameters, in its own dtype."""
    *others, copy = arguments
    param = others[8]
    if copy.numel() < param.numel():
        message = f"{current_kernel()} copies {param.numel()} parameters into a tensor of {copy.numel()}"
        found("illegal-address", message)
    adam_update_scaled(*others)
    copy.view(-1)[: param.numel()].copy_(param.view(-1))
    return 0


adam_update_copy = adam_update_scaled_copy


def lion_update(
    identity: int, step: int, lr: float, beta1: float, beta2: float, weight_decay: float, param: Tensor, grad: Tensor,
    exp_avg: Tensor,
) -> int:  # fmt: skip
    return _update(partial(rules.lion, float(lr), beta1, beta2, weight_decay), grad, param, exp_avg=exp_avg)


def adagrad_update(
    identity: int, step: int, lr: float, eps: float, weight_decay: float, param: Tensor, grad: Tensor,
    exp_avg_sq: Tensor,
) -> int:  # fmt: skip
    return _update(partial(rules.adagrad, float(lr), eps, weight_decay), grad, param, exp_avg_sq=exp_avg_sq)


def _update(rule: rules.Rule, grad: Tensor, param: Tensor, **states: Tensor) -> int:
    """The loop takes its length and the gradient's dtype from the parameter, and checks neither."""
    dtype, state_dtype, elements = param.dtype, next(iter(states.values())).dtype, param.numel()
    require(
        dtype in (torch.float32, torch.float16, torch.bfloat16) and state_dtype in (dtype, torch.float32),
        f"an optimizer with param type {dtype} and state type {state_dtype} is not supported on current hardware",
    )
    for name, tensor in {"grad": grad, "param": param, **states}.items():
        if tensor.is_cuda:
            found("segfault", f"{current_kernel()} runs on the host, but `{name}` is on {tensor.device}", argument=name)
        if name != "grad" and not tensor.is_contiguous():
            unsupported(f"whether {current_kernel()} updates a `{name}` that is not contiguous depends on its release")
    grad = grad.contiguous()
    updated = {name: pointer_into(tensor, state_dtype, elements) for name, tensor in states.items()}
    rules.launch(rule, None, pointer_into(grad, dtype, elements), param=pointer_into(param, dtype, elements), **updated)
    return 0
