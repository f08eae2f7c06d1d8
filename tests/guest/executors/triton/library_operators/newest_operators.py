# /// script
# dependencies = ["fla-core==0.6.2", "liger-kernel==0.8.7"]
#
# [tool.lab]
# environment = "cu132-torch2.16"
# date = 2026-12-26
# must-reach = ["fla", "liger_kernel"]
# ///
"""As operators.py, for further operators of later releases."""

import json
from functools import partial

import torch
import torch.nn.functional as F
from fla import modules
from fla import ops as fla
from fla.modules.rotary.ops import rotary_embedding
from fla.ops.hgrn import chunk_hgrn
from fla.ops.utils import chunk_global_cumsum, mean_pooling
from liger_kernel import ops as liger
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from references import compare, elementwise_recurrence, errors, recurrence, rms_norm, swiglu

torch.set_default_device("cuda")
torch.manual_seed(0)


def gate(raw):
    return -rates.exp().view(-1, *[1] * (raw.ndim - 3)) * F.softplus(raw)


def weighted_attention(weigh, q, k, v):
    """`weigh` turns the scores, with the heads before the tokens, into weights."""
    scores = torch.einsum("bthd,bshd->bhts", q, k) / q.shape[3] ** 0.5
    return torch.einsum("bhts,bshd->bthd", weigh(scores), v)


def forgetting_attention(q, k, v, decay):
    total = decay.cumsum(1).mT
    bias = (total[..., None] - total[..., None, :]).masked_fill(~is_past, -torch.inf)
    return weighted_attention(lambda scores: (scores + bias).softmax(-1), q, k, v)


def stick_breaking(scores):
    left_over = F.logsigmoid(-scores).tril(-1)
    return (F.logsigmoid(scores) + left_over.flip(-1).cumsum(-1).flip(-1) - left_over).exp().tril(-1)


def rwkv7(r, decay, k, v, a, b):
    state, outputs = r.new_zeros(1, 2, 24, 24), []
    for t in range(r.shape[1]):
        recalled = (a[:, t, :, :, None] * state).sum(2, keepdim=True)
        state = state * decay[:, t, :, :, None].exp() + b[:, t, :, :, None] * recalled
        state = state + k[:, t, :, :, None] * v[:, t, :, None]
        outputs.append((r[:, t, :, :, None] * state).sum(2))
    return torch.stack(outputs, 1)


def rotated(x):
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def liger_rope(q, k):
    both = angles.repeat(1, 2)[None]
    return torch.cat(liger.LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), both.cos(), both.sin()), 1)


def poly_norm(x, weight, bias):
    return sum(weight[3 - power] * F.rms_norm(x**power, x.shape[-1:], eps=1e-6) for power in (1, 2, 3)) + bias


def jensen_shannon(log_q, log_p):
    log_mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return sum((log.exp() * (log - log_mean)).sum() for log in (log_p, log_q)) / 2 / len(log_q)


def sparsemax(x):
    ordered, ranks = x.sort(descending=True).values, torch.arange(1, x.shape[-1] + 1)
    return (x - ((ordered.cumsum(-1) - 1) / ranks).amax(-1, keepdim=True)).relu()


def neighbourhood(q, k, v):
    is_near = (torch.arange(70)[:, None] - torch.arange(70)).abs() <= 3
    return F.scaled_dot_product_attention(q, k, v, is_near)


def experts(x, gate_up, down, shares):
    hidden = swiglu(*torch.einsum("td,tkid->tki", x, gate_up[chosen]).chunk(2, -1))
    return torch.einsum("tki,tkdi,tk->td", hidden, down[chosen], shares)


q, v = torch.randn(2, 1, 70, 2, 24)
k = F.normalize(torch.randn_like(q), dim=-1)
decay, beta, decays = -torch.rand(1, 70, 2) / 4, torch.rand(1, 70, 2), -torch.rand_like(q) / 4
rates, angles, is_past = torch.tensor([-2.0, -1.5]), torch.randn(70, 12), torch.ones(70, 70).tril().bool()
fixed_decay = (1 - 2 ** (-5.0 - torch.arange(2))).log().expand(1, 70, 2)
x, other = torch.randn(2, 1, 7, 50)
weight, bias = torch.randn(2, 50)
labels, head = torch.tensor([3, 49, -100, 0, 17, 8, 21]), torch.randn(60, 50) / 7
chosen = torch.randn(37, 5).topk(2).indices
gated = {"use_gate_in_kernel": True, "A_log": rates}

compare("fla kda", fla.chunk_kda, recurrence, q, k, v, decays, beta)
compare(
    "fla kda with its gate, bf16", partial(fla.chunk_kda, **gated),
    lambda q, k, v, raw, beta: recurrence(q, k, v, gate(raw), beta), q, k, v, v.flip(1), beta, dtype=torch.bfloat16,
)  # fmt: skip
compare(
    "fla recurrent kda with its gate, forward", partial(fla.fused_recurrent_kda, **gated),
    lambda q, k, v, raw, beta: recurrence(q, k, v, gate(raw), beta), q, k, v, v.flip(1), beta,
)  # fmt: skip
compare(
    "fla gated delta rule with its gate", partial(fla.chunk_gated_delta_rule, **gated),
    lambda q, k, v, raw, beta: recurrence(q, k, v, gate(raw), beta), q, k, v, v[..., 0], beta,
)  # fmt: skip
compare(
    "fla recurrent delta rule", fla.fused_recurrent_delta_rule, lambda *a: recurrence(*a[:3], beta=a[3]), q, k, v, beta
)
compare("fla retention", fla.chunk_retention, partial(recurrence, decay=fixed_decay), q, k, v)
compare("fla parallel simple gla", fla.parallel_simple_gla, recurrence, q, k, v, decay)
compare("fla fused simple gla", fla.fused_chunk_simple_gla, recurrence, q, k, v, decay)
compare("fla linear attention", partial(fla.chunk_linear_attn, normalize=False), recurrence, q, k, v)
compare("fla forgetting attention", fla.parallel_forgetting_attn, forgetting_attention, q, k, v, decay)
compare("fla stick-breaking", fla.parallel_stickbreaking_attn, partial(weighted_attention, stick_breaking), q, k, v)
compare("fla rwkv7, bf16", fla.chunk_rwkv7, rwkv7, q, decays, k, v, -k.flip(1), k.flip(1) / 2, dtype=torch.bfloat16)
compare("fla chunked hgrn", chunk_hgrn, elementwise_recurrence, x, -other.abs())
compare("fla rotary", lambda x: rotary_embedding(x, angles.cos(), angles.sin()), rotated, q)
compare("fla cumulative sum, forward", chunk_global_cumsum, lambda x: x.cumsum(1), q)
compare(
    "fla mean pooling", lambda x: mean_pooling(x, 32),
    lambda x: torch.stack([part.mean(1) for part in x.split(32, 1)], 1), q,
)  # fmt: skip
compare(
    "fla cross entropy",
    lambda x: modules.FusedCrossEntropyLoss()(x, labels),
    lambda x: F.cross_entropy(x, labels),
    x[0],
)
compare(
    "fla linear cross entropy", lambda x, w: modules.FusedLinearCrossEntropyLoss()(x, labels[None], w),
    lambda x, w: F.cross_entropy(x[0] @ w.T, labels), x, head,
)  # fmt: skip

compare("liger rope", liger_rope, lambda q, k: torch.cat([rotated(q), rotated(k)], 2).transpose(1, 2), q, k)
compare(
    "liger group norm", lambda x, w, b: liger.LigerGroupNormFunction.apply(x, w, b, 6, 3, 1e-6),
    lambda x, w, b: F.group_norm(x, 3, w, b, 1e-6), torch.randn(2, 6, 35), weight[:6], bias[:6],
)  # fmt: skip
compare(
    "liger add and rms norm", lambda *a: sum(liger.LigerFusedAddRMSNormFunction.apply(*a, 1e-6)),
    lambda x, rest, w: rms_norm(x + rest, w) + x + rest, x, other, weight,
)  # fmt: skip
compare("liger poly norm", liger.LigerPolyNormFunction.apply, poly_norm, x, weight[:3], bias[0])
compare("liger squared relu", liger.LigerReLUSquaredFunction.apply, lambda x: x.relu().square(), x)
compare("liger sparsemax", lambda x: liger.LigerSparsemaxFunction.apply(x, -1), sparsemax, x)
compare(
    "liger jensen-shannon", lambda x: liger.LigerJSDFunction.apply(x, other[0].log_softmax(1)),
    lambda x: jensen_shannon(x, other[0].log_softmax(1)), x[0].log_softmax(1),
)  # fmt: skip
compare(
    "liger total variation", lambda p: liger.LigerTVDLossFunction.apply(p, other[0].softmax(1)),
    lambda p: (p - other[0].softmax(1)).abs().sum() / 14, x[0].softmax(1),
)  # fmt: skip
compare(
    "liger neighbourhood attention", liger.LigerFusedNeighborhoodAttentionFunction.apply, neighbourhood,
    *[part.transpose(1, 2).contiguous() for part in (q, k, v)],
)  # fmt: skip
compare(
    "liger mixture of experts",
    lambda x, gate_up, down, shares: LigerFusedMoEFunction.apply(x, gate_up, down, chosen.int(), shares),
    experts, torch.randn(37, 48), torch.randn(5, 80, 48) / 7, torch.randn(5, 48, 40) / 7, torch.rand(37, 2),
)  # fmt: skip

print(json.dumps(errors))
