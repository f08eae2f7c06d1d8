# /// script
# dependencies = ["flash-attn==2.0.3"]
# [tool.lab]
# environment = "cu128-torch2.10"
# ///
"""Makes the calls that every release of flash-attn 2 has, and prints what came of each as JSON."""

import json

import flash_attn
import torch
from torch.nn.functional import scaled_dot_product_attention

IS_FIRST_SERIES = flash_attn.__version__.startswith("2.0.")
torch.set_default_device("cuda")
torch.manual_seed(0)


def tensor(*shape):
    return torch.randn(*shape, dtype=torch.float16, requires_grad=True)


def edges(*values):
    return torch.tensor(values, dtype=torch.int32)


def reference(q, k, v):
    """Causal attention. By flash-attn's changelog, the mask moved to the bottom right corner in 2.1."""
    seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(0 if IS_FIRST_SERIES else len(k) - len(q))
    return scaled_dot_product_attention(*(each.double().transpose(0, 1) for each in (q, k, v)), seen).transpose(0, 1)


def error_of(actual, expected, inputs=()):
    weights, pairs = torch.randn_like(actual), [(actual, expected)]
    if inputs:
        pairs += zip(*(torch.autograd.grad(out, inputs, weights.to(out.dtype)) for out in pairs[0]), strict=True)
    return float(torch.stack([(a.double() - b).detach().abs().max() for a, b in pairs]).max())


def batched(size):
    q, k, v = tensor(1, 5, 2, size), tensor(1, 9, 2, size), tensor(1, 9, 2, size)
    return error_of(flash_attn.flash_attn_func(q, k, v, causal=True)[0], reference(q[0], k[0], v[0]), (q, k, v))


def packed(end):
    q, k, v = (tensor(12, 2, 20) for _ in "qkv")
    actual = flash_attn.flash_attn_varlen_func(q, k, v, edges(0, 5, end), edges(0, 5, end), 8, 8, causal=True)
    return error_of(actual, torch.cat([reference(q[:5], k[:5], v[:5]), reference(q[5:], k[5:], v[5:])]), (q, k, v))


@torch.no_grad()
def cached(length):
    q, k, v, k_cache, v_cache = (tensor(1, tokens, 2, 16) for tokens in (2, 2, 2, 10, 10))
    expected = reference(q[0], torch.cat([k_cache[0, :length], k[0]]), torch.cat([v_cache[0, :length], v[0]]))
    actual = flash_attn.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=edges(length), causal=True)
    return error_of(actual[0], expected)


CALLS = {"batched": lambda: batched(16), "padded": lambda: batched(20), "packed": lambda: packed(12)}
CALLS["past q"] = lambda: packed(13)
if hasattr(flash_attn, "flash_attn_with_kvcache"):
    CALLS.update({"cache": lambda: cached(8), "past the cache": lambda: cached(9)})

outcomes = {}
for name, make_call in CALLS.items():
    try:
        outcomes[name] = make_call()
    except RuntimeError as error:
        outcomes[name] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
