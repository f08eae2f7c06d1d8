"""The steps of DeepSpeed's optimizers, which are the same on the card and on the host. Tensors are flat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..references import Pointer, launch_on_data
from . import NAME

# One partition of ZeRO can hold most of a model, so its temporaries are made a piece at a time.
_PIECE = 1 << 22

Rule = Callable[..., None]
"""Takes the gradient, the parameter and its states in float32 or wider, and updates all but the first."""


@dataclass(frozen=True)
class Adam:
    step: int
    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    corrects_bias: bool
    decouples_decay: bool
    grad_scale: float = 1.0

    def __call__(self, grad: Tensor, param: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor) -> None:
        grad = grad * self.grad_scale
        if self.decouples_decay:
            param *= 1 - self.lr * self.weight_decay
        else:
            grad += self.weight_decay * param
        exp_avg.lerp_(grad, 1 - self.beta1)
        exp_avg_sq.lerp_(grad * grad, 1 - self.beta2)
        first, second = (1 - beta**self.step if self.corrects_bias else 1 for beta in (self.beta1, self.beta2))
        param -= self.lr * (exp_avg / first) / ((exp_avg_sq / second).sqrt() + self.eps)


def lion(
    lr: float, beta1: float, beta2: float, weight_decay: float, grad: Tensor, param: Tensor, exp_avg: Tensor
) -> None:
    param.mul_(1 - lr * weight_decay).sub_(torch.where(exp_avg.lerp(grad, 1 - beta1) > 0, lr, -lr))
    exp_avg.lerp_(grad, 1 - beta2)


def adagrad(lr: float, eps: float, weight_decay: float, grad: Tensor, param: Tensor, exp_avg_sq: Tensor) -> None:
    grad = grad + weight_decay * param
    exp_avg_sq += grad * grad
    param -= lr * grad / (exp_avg_sq.sqrt() + eps)


def launch(rule: Rule, card: int | None, grad: Pointer, **updated: Pointer) -> None:
    if grad.elements:
        launch_on_data(NAME, partial(_apply, rule), card=card, reads={"grad": grad}, writes=updated)


def _apply(rule: Rule, grad: Tensor, **updated: Tensor) -> None:
    dtype = torch.promote_types(grad.dtype, torch.float32)
    for start in range(0, len(grad), _PIECE):
        pieces = [tensor[start : start + _PIECE] for tensor in (grad, *updated.values())]
        wide = [piece.to(dtype, copy=True) for piece in pieces]
        rule(*wide)
        for piece, result in zip(pieces[1:], wide[1:]):
            piece.copy_(result)
