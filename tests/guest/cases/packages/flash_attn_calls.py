"""Makes calls of flash-attn for `flash_attn_cases.py`. Most return their largest difference from torch's attention."""

import itertools
import math

import torch
from flash_attn import (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
from torch.nn.functional import scaled_dot_product_attention

SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625], device="cuda")


def tensor(*shape, dtype=torch.float16):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def edges(*values):
    return torch.tensor(values, dtype=torch.int32)


def reference(q, k, v, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None, softmax_scale=None):
    """torch's attention over one sequence, with each option spelt out as a bias."""
    q, k, v = (each.double().transpose(0, 1) for each in (q, k, v))
    k, v = (each.repeat_interleave(len(q) // len(each), 0) for each in (k, v))
    queries, keys = q.shape[1], k.shape[1]
    seen = torch.ones(queries, keys, dtype=torch.bool)
    left, right = window_size[0], 0 if causal else window_size[1]
    seen = seen.tril(keys - queries + right) if right >= 0 else seen
    seen = seen.triu(keys - queries - left) if left >= 0 else seen
    bias = torch.zeros(len(q), queries, keys, dtype=torch.double)
    if alibi_slopes is not None:
        distance = torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)
        bias = bias - alibi_slopes[:, None, None] * distance.abs()
    if softcap:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        bias = bias + softcap * torch.tanh(scores / softcap) - scores
    return scaled_dot_product_attention(q, k, v, bias.masked_fill(~seen, -math.inf), scale=softmax_scale).transpose(
        0, 1
    )


def error_of(actual, expected, inputs):
    """The largest difference in the output and in every gradient."""
    weights = torch.randn_like(actual)
    pairs = [(actual, expected)]
    if inputs:
        pairs += zip(*(torch.autograd.grad(out, inputs, weights.to(out.dtype)) for out in pairs[0]), strict=True)
    return float(torch.stack([(a.double() - b.double()).detach().abs().max() for a, b in pairs]).max())


def packed(q_edges=(0, 5, 12), k_edges=None, k_heads=4, size=16, dtype=torch.float16, **options):
    k_edges = k_edges or q_edges
    q = tensor(max(q_edges), 4, size, dtype=dtype)
    k, v = (tensor(max(k_edges), k_heads, size, dtype=dtype) for _ in "kv")
    actual = flash_attn_varlen_func(q, k, v, edges(*q_edges), edges(*k_edges), len(q), len(k), **options)
    spans = zip(itertools.pairwise(q_edges), itertools.pairwise(k_edges), strict=True)
    expected = [reference(q[a:b], k[c:d], v[c:d], **options) for (a, b), (c, d) in spans if b > a]
    return error_of(actual, torch.cat(expected), (q, k, v))


def batched(queries=7, keys=7, **options):
    q, k, v = tensor(2, queries, 4, 16), tensor(2, keys, 2, 16), tensor(2, keys, 2, 16)
    expected = torch.stack([reference(*one, **options) for one in zip(q, k, v, strict=True)])
    return error_of(flash_attn_func(q, k, v, **options), expected, (q, k, v))


def qkv_in_one_tensor():
    qkv = tensor(1, 9, 3, 4, 16)
    return error_of(flash_attn_qkvpacked_func(qkv)[0], reference(*qkv[0].unbind(1)), (qkv,))


def paged(pages=(2, 0), keys=300, longest=None):
    q, k, v = tensor(3, 4, 16), tensor(3, 256, 4, 16), tensor(3, 256, 4, 16)
    table = edges(*pages)[None]
    actual = flash_attn_varlen_func(q, k, v, edges(0, 3), edges(0, keys), 3, longest or keys, block_table=table)
    return error_of(actual, reference(q, *(each[list(pages)].flatten(0, 1)[:keys] for each in (k, v))), ())


def short_max_seqlen_k(backward=False, **options):
    q, cu = tensor(8, 4, 16), edges(0, 8)
    actual = flash_attn_varlen_func(q, q, q, cu, cu, 8, 3, **options)
    return error_of(actual, reference(q, q, q, **options), (q,) if backward else ())


def rotated(tokens, positions, angles, interleaved):
    """A rotary embedding, as a product of complex numbers."""
    size = 2 * angles.shape[1]
    part = tokens[..., :size].double()
    pairs = part.unflatten(-1, (-1, 2)) if interleaved else part.unflatten(-1, (2, -1)).mT
    turns = torch.complex(angles.cos().half().double(), angles.sin().half().double())[positions, None]
    pairs = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * turns)
    return torch.cat([(pairs if interleaved else pairs.mT).flatten(-2).half(), tokens[..., size:]], -1)


@torch.no_grad()
def cached(lengths=(5, 9), new=2, queries=2, table=None, entries=None, pads=None, interleaved=None, size=32, **options):
    """The largest error in the output and in all of the cache, which the reference fills token by token."""
    batch, room = len(lengths), 256 * len(table[0]) if table else 20
    caches = [tensor(4, 256 if table else room, 2, size) for _ in "kv"]
    expected_caches = [cache.clone() for cache in caches]
    q, k, v = tensor(batch, queries, 4, size), tensor(batch, new, 2, size), tensor(batch, new, 2, size)
    angles = torch.rand(room, 8) * 6
    given = {"block_table": table, "cache_batch_idx": entries, "cache_leftpad": pads, "cache_seqlens": lengths}
    given = {name: edges(*values) for name, values in given.items() if values}
    if interleaved is not None:
        given.update(rotary_cos=angles.cos().half(), rotary_sin=angles.sin().half(), rotary_interleaved=interleaved)
    actual = flash_attn_with_kvcache(q, *caches, *((k, v) if new else ()), **given, **options)

    expected = []
    for n, length in enumerate(lengths):
        positions = range(pads[n] if pads else 0, length + new)
        # The mask hides whatever stands in for a page that the cache has dropped.
        places = [(max(table[n][p // 256], 0), p % 256) if table else ((entries or range(4))[n], p) for p in positions]
        own_q, own_k = q[n], k[n]
        if interleaved is not None:
            own_q = rotated(own_q, length + torch.arange(queries) * bool(options), angles, interleaved)
            own_k = rotated(own_k, length + torch.arange(new), angles, interleaved)
        for cache, tokens in zip(expected_caches, (own_k, v[n]), strict=True):
            for place, token in zip(places[len(places) - new :], tokens, strict=True):
                cache[place] = token
        rows = tuple(map(torch.tensor, zip(*places, strict=True)))
        expected.append(
            reference(own_q, *(cache[rows] for cache in expected_caches), **options) if places else q[n] * 0
        )
    pairs = zip([actual, *caches], [torch.stack(expected), *expected_caches], strict=True)
    return max(error_of(*pair, ()) for pair in pairs)


def cache_in_a_replay(page):
    q, k, cache = (tensor(*shape, 2, 16).detach() for shape in ((1, 1), (1, 1), (2, 256)))
    table, lengths, graph = edges(0)[None], edges(0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_with_kvcache(q, cache, cache, k, k, cache_seqlens=lengths, block_table=table)
    table.fill_(page)
    lengths.fill_(3)
    graph.replay()
    return error_of(out[0], reference(q[0], *[torch.cat([cache[page, :3], k[0]])] * 2), ())


def unwritten_lengths():
    q = tensor(1, 4, 2, 16)
    flash_attn_with_kvcache(q, q, q, cache_seqlens=torch.empty(1, dtype=torch.int32))


def dropout_is_the_same_backward():
    """The output is linear in v, so <out, w> equals <v, dv> only if both passes drop the same entries."""
    q, k, v = (tensor(1, 8, 2, 16) for _ in "qkv")
    out = flash_attn_func(q, k, v, dropout_p=0.5)
    assert not torch.allclose(out, flash_attn_func(q, k, v), atol=0.1)
    (dv,) = torch.autograd.grad(out, v, out.detach())
    return abs(float((v.float() * dv).sum().detach() / out.float().square().sum().detach()) - 1)


def many_heads_in_few_groups():
    q, k, v = tensor(1, 1, 65_536, 8), tensor(1, 3, 2, 8), tensor(1, 3, 2, 8)
    return error_of(flash_attn_func(q, k, v)[0], reference(q[0], k[0], v[0]), ())


def under_autocast():
    with torch.autocast("cuda", torch.bfloat16):
        return packed()


def call(cu_q=(0, 4, 8), cu_k=(0, 4, 8), longest=(8, 8), q=None, k=None, cu_dtype=torch.int32):
    q = tensor(8, 4, 16) if q is None else q
    k = q if k is None else k
    out = flash_attn_varlen_func(q, k, k, edges(*cu_q).to(cu_dtype), edges(*cu_k), *longest)
    return out.isnan().flatten(1).any(1).sum().item()


def backward_after_the_edges_changed():
    q, cu = tensor(8, 4, 16), edges(0, 4, 8)
    out = flash_attn_varlen_func(q, q, q, cu, cu, 8, 8)
    cu.data[-1] = 11
    out.sum().backward()


def replayed(cu_seqlens):
    """A graph is captured on other values, so only the replay can get these right, or find them wrong."""
    q, cu = tensor(8, 4, 16).detach(), edges(0, 4, 8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_varlen_func(q, q, q, cu + 0, cu, 8, 8)
    q.normal_()
    cu.copy_(edges(*cu_seqlens))
    graph.replay()
    return error_of(out, torch.cat([reference(*[q[a:b]] * 3) for a, b in itertools.pairwise(cu_seqlens)]), ())


def edges_on_the_cpu():
    q, cu = tensor(8, 4, 16), edges(0, 8).cpu()
    flash_attn_varlen_func(q, q, q, cu, cu, 8, 8)
