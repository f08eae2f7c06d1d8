"""The kernels of the 32-bit and blockwise 8-bit optimizers. Their parameters are the C functions'.

Release 0.44 added AdEMAMix, whose `beta3` and `alpha` every function has taken since, and made the blocks smaller.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, float32, uint8

from ..references import Pointer
from . import codes
from .launching import count_blocks, launch

_WITH_A_SECOND_STATE = ("adam", "ademamix")


class Settings(NamedTuple):
    rule: str
    beta1: float
    beta2: float
    beta3: float
    alpha: float
    eps: float
    weight_decay: float
    step: int
    lr: float
    gnorm_scale: float


def update_32bit(
    g: int, p: int, state1: int, state2: int, unorm: int, max_unorm: float, param_norm: float, *others: Any,
    rule: str, dtype: torch.dtype,
) -> None:  # fmt: skip
    *numbers, skip_zeros, n = others if len(others) == 11 else (*others[:2], 0, 0, *others[2:])
    settings = Settings(rule, *numbers)

    def reference(g: Tensor, p: Tensor, unorm: Tensor | None = None, **stored: Tensor) -> None:
        direction, states = _advance(settings, g, p, stored)
        if unorm is not None:
            unorm.copy_(direction.square().sum())
            direction = direction * (max_unorm * param_norm / unorm.sqrt()).nan_to_num(1).clamp(max=1)
        for tensor, new in ((p, _moved(settings, p, direction)), *((stored[name], states[name]) for name in stored)):
            tensor.copy_(torch.where(g == 0, tensor, new) if skip_zeros and rule != "ademamix" else new)

    writes = {"p": Pointer(p, dtype, n), **_states(rule, state1, state2, float32, n, n)}
    if max_unorm > 0:
        writes["unorm"] = Pointer(unorm, float32, 1)
    launch(n, reference, reads={"g": Pointer(g, dtype, n)}, writes=writes)


def update_8bit(p: int, g: int, state1: int, state2: int, *others: Any, rule: str, dtype: torch.dtype) -> None:
    others, block_size = (others, 256) if len(others) == 15 else ((*others[:2], 0, 0, *others[2:]), 2048)
    *betas, eps, step, lr, qmap1, qmap2, absmax1, absmax2, weight_decay, gnorm_scale, _, n = others
    settings = Settings(rule, *betas, eps, weight_decay, step, lr, gnorm_scale)  # type: ignore[call-arg]

    def reference(g: Tensor, p: Tensor, **stored: Tensor) -> None:
        tables = {name: stored["qmap2" if name == "state2" else "qmap1"] for name in states}
        scales = {name: stored[name.replace("state", "absmax")] for name in states}
        old = {name: codes.decode(stored[name], tables[name], scales[name], block_size) for name in states}
        direction, new = _advance(settings, g, p, old)
        if rule in _WITH_A_SECOND_STATE:
            # These kernels skip a gradient that is not finite, and forget its states.
            new = {name: torch.where(g.isfinite(), state, 0) for name, state in new.items()}
            p.copy_(torch.where(g.isfinite(), _moved(settings, p, direction), p))
        else:
            p.copy_(_moved(settings, p, direction))
        for name in states:
            encoded, largest = codes.encode(new[name], tables[name], block_size)
            stored[name].copy_(encoded)
            scales[name].copy_(largest)

    states = _states(rule, state1, state2, uint8, n, n)
    scales = _states(rule, absmax1, absmax2, float32, count_blocks(n, block_size), n // block_size)
    reads = {"g": Pointer(g, dtype, n), "qmap1": Pointer(qmap1, float32, 256)}
    if rule in _WITH_A_SECOND_STATE:
        reads["qmap2"] = Pointer(qmap2, float32, 256)
    writes = {"p": Pointer(p, dtype, n), **states, **{name.replace("state", "absmax"): scales[name] for name in scales}}
    launch(n, reference, reads=reads, writes=writes)


def _states(rule: str, first: int, second: int, dtype: torch.dtype, elements: int, offset: int) -> dict[str, Pointer]:
    """AdEMAMix keeps its slow average in the first state, from `offset` on."""
    states = {"state1": Pointer(first, dtype, elements)}
    if rule in _WITH_A_SECOND_STATE:
        states["state2"] = Pointer(second, dtype, elements)
    if rule == "ademamix":
        states["state1[1]"] = Pointer(first, dtype, elements, offset)
    return states


def _advance(settings: Settings, g: Tensor, p: Tensor, old: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """The direction against which the parameter moves, and the new states."""
    rule, beta1, beta2, beta3, alpha, eps, weight_decay, step, _, gnorm_scale = settings
    g, first = g.float() * gnorm_scale, old["state1"]
    if rule in _WITH_A_SECOND_STATE:
        new = {"state1": first.lerp(g, 1 - beta1), "state2": old["state2"].lerp(g * g, 1 - beta2)}
        mean = new["state1"] / (1 - beta1**step)
        if rule == "ademamix":
            new["state1[1]"] = old["state1[1]"].lerp(g, 1 - beta3)
            mean = mean + alpha * new["state1[1]"]
        return mean / (new["state2"].sqrt() / math.sqrt(1 - beta2**step) + eps), new
    if rule == "lion":
        return first.lerp(g, 1 - beta1).sign(), {"state1": first.lerp(g, 1 - beta2)}
    if weight_decay > 0:
        g = g + weight_decay * p.float()
    if rule == "momentum":
        first = g if step == 1 else first * beta1 + g
        return first, {"state1": first}
    first = first.lerp(g * g, 1 - beta1) if rule == "rmsprop" else first + g * g
    return g / (first.sqrt() + eps), {"state1": first}


def _moved(settings: Settings, p: Tensor, direction: Tensor) -> Tensor:
    kept = 1 - settings.lr * max(settings.weight_decay, 0)
    if settings.rule in _WITH_A_SECOND_STATE:
        return (p.float() - settings.lr * direction) * kept
    return p.float() * (kept if settings.rule == "lion" else 1) - settings.lr * direction
