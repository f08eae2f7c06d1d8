"""RMS norm, and the steps of batch norm that SyncBatchNorm takes apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _last_dims(shape: list[int]) -> list[int]:
    return list(range(-len(shape), 0))


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> tuple[Tensor, Tensor]:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    scale = (x.square().mean(_last_dims(shape), keepdim=True) + eps).rsqrt()
    return (x * scale if weight is None else x * scale * weight), scale


def _rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], scale: Tensor, weight: Tensor | None, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    normal = x * scale
    grad_normal = grad if weight is None else grad * weight
    grad_x = (grad_normal - normal * (grad_normal * normal).mean(_last_dims(shape), keepdim=True)) * scale
    grad_weight = (grad * normal).sum_to_size(shape)
    return (grad_x if wanted[0] else None), (grad_weight if wanted[1] else None)


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def _statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _combine_statistics(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Each row of `means` and `inverse_deviations` is one rank's."""
    counts = means.new_full((len(means),), counts) if isinstance(counts, int) else counts
    total = counts.sum()
    shares = (counts / total)[:, None]
    mean = (means * shares).sum(0)
    variances = inverse_deviations.pow(-2) - eps + (means - mean).square()
    variance = torch.where(shares > 0, variances * shares, 0).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
    if running_variance is not None:
        running_variance.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + eps).rsqrt()


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse_deviation: Tensor, eps: float
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    output = (x - _per_channel(mean, x)) * _per_channel(scale, x)
    return output if bias is None else output + _per_channel(bias, x)


def _backward_sums(
    grad: Tensor, x: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    wants_x, wants_weight, wants_bias = wanted
    total = grad.sum(_all_but_channels(x))
    centred_total = (grad * (x - _per_channel(mean, x))).sum(_all_but_channels(x))
    return (
        total if wants_x else None,
        centred_total if wants_x else None,
        centred_total * inverse_deviation if wants_weight else None,
        total if wants_bias else None,
    )


def _backward_from_sums(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred_total: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = centred_total / count * inverse_deviation.square()
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    centred = x - _per_channel(mean, x)
    return (grad - _per_channel(total / count, x) - centred * _per_channel(slope, x)) * _per_channel(scale, x)


KERNELS: dict[str, Callable[..., Any]] = {
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats": _combine_statistics,
    "batch_norm_gather_stats_with_counts": _combine_statistics,
    "batch_norm_elemt": _normalize,
    "batch_norm_backward_reduce": _backward_sums,
    "batch_norm_backward_elemt": _backward_from_sums,
}
IN_FLOAT32 = {
    *KERNELS,
    "native_layer_norm",
    "native_layer_norm_backward",
    "native_batch_norm",
    "native_batch_norm_backward",
    "_native_batch_norm_legit",
    "_batch_norm_with_update",
    "batch_norm_backward",
}
