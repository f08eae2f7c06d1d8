"""Gives torch's own recurrent layers the limits of cuDNN's, which a card would run in their place."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch

from ..reporting.own_errors import forwards_a_call

_DTYPES_OF_CUDNN = (torch.float16, torch.float32, torch.float64)


def limit_as_cudnn_does() -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        setattr(torch._VF, name, partial(_run, getattr(torch._VF, name)))


@forwards_a_call
def _run(layer: Callable[..., Any], data: torch.Tensor, /, *args: Any) -> Any:
    is_cudnns = data.is_cuda and data.dtype in _DTYPES_OF_CUDNN and torch.backends.cudnn.enabled
    if not (is_cudnns and torch.is_grad_enabled() and data.numel()):
        return layer(data, *args)
    # A packed sequence has its batch sizes as a further argument, and no `batch_first` at the end.
    is_training = args[-2 if isinstance(args[2], list) else -3]

    def watched(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(watched, value))
        return _Input.apply(value, is_training) if getattr(value, "requires_grad", False) else value

    return layer(watched(data), *watched(args))


class _Input(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, is_training: bool) -> torch.Tensor:
        context.is_training = is_training
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        if not context.is_training:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        return _Gradient.apply(gradient), None


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> NoReturn:
        raise NotImplementedError("the derivative for '_cudnn_rnn_backward' is not implemented")
