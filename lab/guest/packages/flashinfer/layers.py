"""FlashInfer's other kernels that servers use, by the names of their functions and parameters in its source."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..serving import flash_attention, layers, sampling
from ..serving.launching import Reference


def _either(array: Tensor | None, number: Any) -> Any:
    return number if array is None else array


def _softmax(
    workspace: Tensor, logits: Tensor, output: Tensor, temperatures: Tensor | None, temperature: float, /
) -> None:
    sampling.softmax(logits, output, _either(temperatures, temperature))


def _keeping(limit: str, *, are_logits: bool) -> Reference:
    def keep(
        scores: Tensor, output: Tensor, array: Tensor | None, number: float, /, workspace: object = None,
        row_states_buffer: object = None,
    ) -> None:  # fmt: skip
        sampling.keep_the_best(scores, output, are_logits=are_logits, **{limit: _either(array, number)})

    return keep


def _drawing(*, are_logits: bool) -> Reference:
    def draw(
        scores: Tensor, output: Tensor, /, valid: Tensor | None = None, maybe_indices: Tensor | None = None,
        maybe_top_k_arr: Tensor | None = None, top_k_val: float | None = None,
        maybe_top_p_arr: Tensor | None = None, top_p_val: float | None = None,
        maybe_min_p_arr: Tensor | None = None, min_p_val: float | None = None,
        seed_val: int = 0, offset_val: int = 0, philox_seed: int = 0, philox_offset: int = 0,
    ) -> None:  # fmt: skip
        sampling.draw(
            scores, output, seed=seed_val + offset_val + philox_seed + philox_offset, are_logits=are_logits,
            valid=valid, indices=maybe_indices, top_k=_either(maybe_top_k_arr, top_k_val),
            top_p=_either(maybe_top_p_arr, top_p_val), min_p=_either(maybe_min_p_arr, min_p_val),
        )  # fmt: skip

    return draw


def _rotate(
    q: Tensor, k: Tensor, q_rope: Tensor, k_rope: Tensor, table: Tensor, positions: Tensor, interleave: bool, /
) -> None:
    for source, target in ((q, q_rope), (k, k_rope)):
        if source.data_ptr() != target.data_ptr():
            target.copy_(source)
    layers.rotate(positions, q_rope, k_rope, q.shape[-1], table, not interleave)


REFERENCES: dict[str, Reference] = {
    "rmsnorm": layers.rms_norm,
    "fused_add_rmsnorm": layers.add_and_rms_norm,
    "gemma_rmsnorm": layers.gemma_norm,
    "gemma_fused_add_rmsnorm": layers.add_and_gemma_norm,
    "apply_rope_pos_ids_cos_sin_cache": _rotate,
    "merge_state": lambda a, a_lse, b, b_lse, out, lse, /: flash_attention.merge(out, lse, a, a_lse, b, b_lse, base=2),
    "softmax": _softmax,
    "top_k_mask_logits": _keeping("top_k", are_logits=True),
    "top_k_renorm_probs": _keeping("top_k", are_logits=False),
    "top_p_renorm_probs": _keeping("top_p", are_logits=False),
    "sampling_from_logits": _drawing(are_logits=True),
    **dict.fromkeys(
        (f"{limits}sampling_from_probs" for limits in ("", "top_k_", "top_p_", "min_p_", "top_k_top_p_")),
        _drawing(are_logits=False),
    ),
}
