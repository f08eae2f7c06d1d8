"""FlashAttention 3 as xformers calls it. xformers has already checked the dtypes, head sizes and strides."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...reporting import found, unsupported
from ...torch_ops.kernels.sequences import SequenceAttention, as_batches, locate
from ..contracts import check_alignment, require, require_tensor, written_integers
from ..references import launch_reference
from . import FLASH_3, NAME

Compute = Callable[[SequenceAttention, list[Tensor], dict[str, Tensor]], object]


def mha_fwd(
    query: Tensor, key: Tensor, value: Tensor, p: float = 0.0, use_kvsplit: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    out = query.new_empty(*query.shape[:-1], value.shape[-1])
    softmax_lse = query.new_empty(_shape_of_log_sums(query), dtype=torch.float32)

    def compute(attention: SequenceAttention, log_sums: list[Tensor], tensors: dict[str, Tensor]) -> None:
        attention.forward(tensors["out"], log_sums)

    reads = {"query": query, "key": key, "value": value}
    _launch(compute, reads, {"out": out, "softmax_lse": softmax_lse}, **options)
    return out, softmax_lse


def mha_bwd(
    grads_share_storage: bool, dout: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor,
    softmax_lse: Tensor, **options: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    # The kernel takes only its address.
    shape = _shape_of_log_sums(query)
    if softmax_lse.numel() < math.prod(shape):
        message = f"softmax_lse has {softmax_lse.numel()} elements, but the backward pass reads {math.prod(shape)}"
        found("illegal-address", message, argument="softmax_lse")
    softmax_lse = softmax_lse.flatten()[: math.prod(shape)].view(shape)
    grads = sys.modules[FLASH_3]._create_dq_dk_dv(grads_share_storage, query, key, value)
    # The kernel sums dq in float32, and dk and dv too where heads share them.
    summed = (query,) if query.shape[-2] == key.shape[-2] else (query, key, value)
    scratch = [query.new_empty(each.numel(), dtype=torch.float32) for each in summed]

    def compute(attention: SequenceAttention, log_sums: list[Tensor], tensors: dict[str, Tensor]) -> None:
        attention.backward(tensors["dout"], tensors["out"], log_sums, [tensors[name] for name in ("dq", "dk", "dv")])

    reads = {"query": query, "key": key, "value": value, "dout": dout, "out": out, "softmax_lse": softmax_lse}
    _launch(compute, reads, dict(zip(("dq", "dk", "dv"), grads)), **options)
    del scratch
    return tuple(grads)


def _shape_of_log_sums(query: Tensor) -> tuple[int, ...]:
    return (*query.shape[:-3], query.shape[-2], query.shape[-3])


def _launch(
    compute: Compute, reads: dict[str, Tensor], writes: dict[str, Tensor], *, cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None, max_seqlen_q: int, max_seqlen_k: int, softmax_scale: float, is_causal: bool,
    seqused_k: Tensor | None = None, window_left: int = -1, window_right: int = -1, **others: Any,
) -> None:  # fmt: skip
    for name, given in others.items():
        if given is not None:
            unsupported(f"the xformers checker does not support {name} in FlashAttention 3")
    reads = {name: tensor if tensor.stride(-1) == 1 else tensor.contiguous() for name, tensor in reads.items()}
    query, key, value = reads["query"], reads["key"], reads["value"]
    require(query.shape[-2] % key.shape[-2] == 0, "Number of heads in key/value must divide number of heads in query")
    check_alignment(query=query, key=key, value=value)
    indices = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "seqused_k": seqused_k}
    indices = {name: tensor for name, tensor in indices.items() if tensor is not None}
    is_packed = cu_seqlens_q is not None
    for name, tensor in indices.items() if is_packed else ():
        require_tensor(name, tensor, torch.int32, (len(cu_seqlens_q) - (name == "seqused_k"),))  # type: ignore[arg-type]
    names, index_names = [*reads, *writes], list(indices)

    def reference(given: dict[str, Any], has_values: bool) -> None:
        for name in index_names:
            written_integers(name, given[name])
        tensors = dict(zip(names, as_batches(is_packed, *(given[name] for name in names))))
        inputs = tensors["query"], tensors["key"], tensors["value"]
        sequences = locate(*inputs[:2], given.get("cu_seqlens_q"), given.get("cu_seqlens_k"), given.get("seqused_k"))
        for spans, stated in ((sequences.queries, max_seqlen_q), (sequences.keys, max_seqlen_k)):
            if is_packed and any(span.stop - span.start > stated for span in spans):
                unsupported(f"whether FlashAttention 3 skips the tokens past {stated} depends on its scheduler")
        if has_values:
            attention = SequenceAttention(
                *inputs, sequences, softmax_scale, window_left, 0 if is_causal else window_right
            )
            compute(attention, [tensors["softmax_lse"][..., rows] for rows in sequences.queries], tensors)

    launch_reference(NAME, {**reads, **writes, **indices}, reference, card=query.get_device(), written=tuple(writes))
