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

torch.set_default_device("cuda")
torch.manual_seed(0)
errors = {}


def compare(name, operator, reference, *inputs, dtype=torch.float32):
    results = []
    for function, as_type in ((operator, dtype), (reference, torch.float32)):
        leaves = [tensor.to(dtype).to(as_type).clone().requires_grad_() for tensor in inputs]
        # Some operators write over their inputs.
        output = function(*[leaf.clone() for leaf in leaves])
        output = (output[0] if isinstance(output, tuple) else output).float()
        kept = output.detach().clone()
        if "forward" not in name:
            (output * torch.linspace(0.5, 1.5, output.numel()).view(output.shape)).sum().backward()
        results.append([kept, *(leaf.grad.float() for leaf in leaves if "forward" not in name)])
    each = [(got - wanted).norm() / wanted.norm() for got, wanted in zip(*results, strict=True)]
    errors[name] = torch.stack(each).max().item()


def recurrence(q, k, v, decay=None, beta=None):
    """Linear attention, token by token. With beta, the delta rule."""
    state, outputs = q.new_zeros(len(q), q.shape[2], q.shape[3], v.shape[3]), []
    for t in range(q.shape[1]):
        if decay is not None:
            state = state * decay[:, t].exp().reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = (value - (k[:, t, :, :, None] * state).sum(2)) * beta[:, t, :, None]
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(2))
    return torch.stack(outputs, 1) / q.shape[3] ** 0.5


def in_two_sequences(*inputs):
    return torch.cat([recurrence(*[part[:, rows] for part in inputs]) for rows in (slice(5), slice(5, None))], 1)


def elementwise_recurrence(x, decay):
    states = [x[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(states[-1] * decay[:, t].exp() + x[:, t])
    return torch.stack(states, 1)


def attention(*inputs):
    return F.scaled_dot_product_attention(*[part.transpose(1, 2) for part in inputs], is_causal=True).transpose(1, 2)


def rms_norm(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-6)


def swiglu(gate, x):
    return F.silu(gate) * x


def short_convolution(x, weight):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight[:, None], groups=len(weight))).mT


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
