"""Stand-ins for the modules that SGLang compiles at first use. Their functions take their arguments by position."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from ...reporting import current_kernel, unsupported
from ..call import Handler, KernelCall
from ..serving import caches, experts, launching, layers
from . import NAME, operators

Settings = tuple[str, ...]
"""The arguments of a module's C++ template."""


class JitModule:
    def __init__(self, handle: Handler, name: str, settings: Settings) -> None:
        self._handle, self._name, self._settings = handle, name, settings

    def __getattr__(self, function: str) -> Callable[..., Any]:
        if function.startswith("_"):
            raise AttributeError(function)
        check = partial(self._check, function)
        return lambda *args: self._handle(KernelCall(NAME, "sglang", f"{self._name}.{function}", check, args, {}))

    def _check(self, function: str, *args: Any) -> Any:
        reference = _REFERENCES.get(f"{self._name}.{function}")
        if reference is None:
            unsupported(f"the virtual GPU cannot run {current_kernel()} of SGLang, a CUDA kernel that has no checker")
        arguments = {f"number {position}": value for position, value in enumerate([self._settings, *args])}
        return launching.run(NAME, reference, arguments)


def _activate_and_multiply(settings: Settings, input: Tensor, out: Tensor, activation: str, /) -> None:
    layers.activate_and_multiply(out, input, activation)


def _activate_some(settings: Settings, input: Tensor, out: Tensor, ids: Tensor, step: int, activation: str, /) -> None:
    layers.activate_and_multiply(out, input, activation, ids, step)


def _norm_heads(settings: Settings, q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, eps: float, /) -> None:
    layers.rms_norm(q, q, q_weight, eps)
    layers.rms_norm(k, k, k_weight, eps)


def _rotate(settings: Settings, q: Tensor, k: Tensor, table: Tensor, positions: Tensor, /) -> None:
    layers.rotate(positions, q, k, q.shape[-1], table, settings[0] == "true")


def _rotate_and_store(
    settings: Settings, q: Tensor, k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor,
    positions: Tensor, slots: Tensor, /,
) -> None:  # fmt: skip
    _rotate(settings, q, k, table, positions)
    caches.store_in_rows(k, v, k_cache, v_cache, slots)


def _store(
    settings: Settings, k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor, first: int = 0,
    second: int | None = None, /,
) -> None:  # fmt: skip
    """Releases without a limit take only the number of warps here."""
    limits = () if second is None else (first, second)
    caches.store_in_rows(k, v, k_cache, v_cache, slots, *limits)


def _route(
    settings: Settings, weights: Tensor, ids: Tensor, logits: Tensor, workspace: Tensor, renormalize: bool,
    softcap: float, bias: Tensor | None, /,
) -> None:  # fmt: skip
    experts.route(weights, ids, logits, scoring="softmax", renormalize=renormalize, bias=bias, softcap=softcap)


def _sort_by_expert(
    settings: Settings, ids: Tensor, count: int, block_size: int, tokens: Tensor, blocks: Tensor, total: Tensor,
    scratch: Tensor, pads_tokens: bool, /,
) -> None:  # fmt: skip
    if "true" in settings[1:3]:
        unsupported(f"the SGLang checker does not support {current_kernel()} with the settings {', '.join(settings)}")
    operators.sort_by_expert(ids, count, block_size, tokens, blocks, total, scratch, pads_tokens, "true" in settings)


@launching.launched("positions")
def _last_positions(settings: Settings, positions: Tensor, lengths: Tensor, /) -> None:
    positions.copy_((lengths - 1).clamp(min=0))


_REFERENCES: dict[str, launching.Reference] = {
    "activation.run_activation": _activate_and_multiply,
    "activation.run_activation_filtered": _activate_some,
    "activation.run_unary_activation": lambda _, input, out, activation, /: layers.activate(out, input, activation),
    "clamp_position.clamp_position": _last_positions,
    "fused_add_rmsnorm.fused_add_rmsnorm": lambda _, x, residual, weight, eps, /: layers.add_and_rms_norm(
        x, residual, weight, eps
    ),
    "fused_rope.run_rope": _rotate,
    "fused_rope.run_rope_store": _rotate_and_store,
    "kvcache.store_cache": _store,
    "moe_align_block_size.moe_align_block_size": _sort_by_expert,
    "moe_topk_softmax.topk_softmax": _route,
    "qknorm.qknorm": _norm_heads,
    "rmsnorm.rmsnorm": lambda _, input, weight, out, eps, /: layers.rms_norm(out, input, weight, eps),
}
