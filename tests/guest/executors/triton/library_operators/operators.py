# /// script
# dependencies = ["fla-core==0.4.1", "liger-kernel==0.7.0", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# must-reach = ["fla", "liger_kernel"]
# ///
"""Correct operators of fla and Liger Kernel. Prints each one's largest relative error against torch, over its
output and gradients. No size is a multiple of a block, so every mask matters."""

import json
from functools import partial

import torch
import torch.nn.functional as F
from fla.modules import activations, convolution, fused_norm_gate, l2norm, layernorm
from fla.modules.token_shift import token_shift
from fla.ops import (
    chunk_delta_rule,
    chunk_gated_delta_rule,
    chunk_gla,
    chunk_simple_gla,
    fused_recurrent_gated_delta_rule,
    fused_recurrent_gla,
    parallel_attn,
)
from fla.ops.hgrn import fused_recurrent_hgrn
from liger_kernel import ops as liger
from references import (
    attention,
    compare,
    elementwise_recurrence,
    errors,
    in_two_sequences,
    layer_norm,
    recurrence,
    rms_norm,
    short_convolution,
    swiglu,
)

torch.set_default_device("cuda")
torch.manual_seed(0)

q, v = torch.randn(2, 1, 70, 2, 24)
k = F.normalize(torch.randn_like(q), dim=-1)
decay, beta, decays = -torch.rand(1, 70, 2) / 4, torch.rand(1, 70, 2), -torch.rand_like(q) / 4
x, other = torch.randn(2, 1, 7, 50)
weight, bias = torch.randn(2, 50)
labels = torch.tensor([3, 49, -100, 0, 17, 8, 21])
packed = partial(chunk_gated_delta_rule, cu_seqlens=torch.tensor([0, 5, 70]))
bf16 = torch.bfloat16

compare("fla gated delta rule, bf16", chunk_gated_delta_rule, recurrence, q, k, v, decay, beta, dtype=bf16)
compare("fla gated delta rule, packed", packed, in_two_sequences, q, k, v, decay, beta)
compare(
    "fla recurrent gated delta rule, forward",
    lambda q, k, v, decay, beta: fused_recurrent_gated_delta_rule(q, k, v, g=decay, beta=beta),
    recurrence, q, k, v, decay, beta,
)  # fmt: skip
compare("fla delta rule, bf16", chunk_delta_rule, lambda *a: recurrence(*a[:3], beta=a[3]), q, k, v, beta, dtype=bf16)
compare("fla simple gla", chunk_simple_gla, recurrence, q, k, v, decay)
compare("fla gla", chunk_gla, recurrence, *[part[:, :20, :1] for part in (q, k, v, decays)])
compare("fla recurrent gla", fused_recurrent_gla, recurrence, *[part[:, :9] for part in (q, k, v, decays)])
compare("fla hgrn", fused_recurrent_hgrn, elementwise_recurrence, x, -other.abs())
compare("fla attention", parallel_attn, attention, q, k, v)
compare("fla rms norm", lambda x, w: layernorm.rms_norm(x, w, None, eps=1e-6), rms_norm, x, weight)
compare("fla layer norm", partial(layernorm.layer_norm, eps=1e-6), layer_norm, x, weight, bias)
compare(
    "fla gated norm",
    lambda x, gate, w: fused_norm_gate.rms_norm_gated(x, gate, w, None, eps=1e-6),
    lambda x, gate, w: swiglu(gate, rms_norm(x, w)), x, other, weight,
)  # fmt: skip
compare("fla l2 norm", l2norm.l2norm, partial(F.normalize, dim=-1), x)
compare("fla swiglu", activations.swiglu, swiglu, x, other)
compare("fla token shift", token_shift, lambda x: F.pad(x, (0, 0, 1, -1)) - x, x)
compare("fla convolution", partial(convolution.causal_conv1d, activation="silu"), short_convolution, x, other[0, :4].T)

compare("liger rms norm, bf16", lambda *a: liger.LigerRMSNormFunction.apply(*a, 1e-6), rms_norm, x, weight, dtype=bf16)
compare("liger layer norm", lambda *a: liger.LigerLayerNormFunction.apply(*a, 1e-6), layer_norm, x, weight, bias)
compare("liger swiglu, bf16", liger.LigerSiLUMulFunction.apply, swiglu, x, other, dtype=bf16)
compare("liger geglu", liger.LigerGELUMulFunction.apply, lambda a, b: F.gelu(a, approximate="tanh") * b, x, other)
compare("liger softmax", liger.LigerSoftmaxFunction.apply, partial(F.softmax, dim=-1), x)
compare(
    "liger dyt", liger.LigerDyTFunction.apply, lambda x, alpha, w, b: (alpha * x).tanh() * w + b,
    x, torch.tensor([0.5]), weight, bias,
)  # fmt: skip
compare(
    "liger cross entropy", lambda x: liger.LigerCrossEntropyFunction.apply(x, labels, None),
    lambda x: F.cross_entropy(x, labels), x[0],
)  # fmt: skip
compare(
    "liger linear cross entropy", lambda x, w: liger.LigerFusedLinearCrossEntropyFunction.apply(x, w, labels),
    lambda x, w: F.cross_entropy(x @ w.T, labels), x[0], torch.randn(60, 50) / 7,
)  # fmt: skip
compare(
    "liger kl divergence", lambda x: liger.LigerKLDivLossFunction.apply(x, other[0].softmax(1)),
    lambda x: F.kl_div(x, other[0].softmax(1), reduction="batchmean"), x[0].log_softmax(1),
)  # fmt: skip
compare(
    "liger embedding", lambda table: liger.LigerEmbeddingFunction.apply(table, labels % 7),
    lambda table: table[labels % 7], x[0],
)  # fmt: skip

print(json.dumps(errors))
