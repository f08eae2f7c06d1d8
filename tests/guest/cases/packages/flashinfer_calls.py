"""Makes calls of FlashInfer for `flashinfer_cases.py`. Most return their largest difference from torch's attention."""

import itertools
import math

import flashinfer
import torch
from torch.nn.functional import scaled_dot_product_attention

HEADS, KV_HEADS, SIZE, PAGES = 4, 2, 64, 8
WORKSPACE = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def randn(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda").to(dtype)


def starts(counts):
    return ints([0, *itertools.accumulate(counts)])


class Batch:
    """Requests in a paged cache, with attention by torch to compare with."""

    def __init__(
        self, pages=((5, 2), (7,)), last=(3, 16), queries=None, page_size=16, heads=HEADS, dtype=torch.float16
    ):
        self.pages, self.last, self.page_size, self.heads = pages, last, page_size, heads
        self.queries = queries or (1,) * len(pages)
        self.q = randn(sum(self.queries), heads, SIZE)
        self.cache = randn(PAGES, 2, page_size, KV_HEADS, SIZE, dtype=dtype)
        self.lengths = [(len(own) - 1) * page_size + n if own else 0 for own, n in zip(pages, last, strict=True)]

    def tables(self, indices=None, indptr=None, dtype=torch.int32):
        indices = ints(indices or [page for own in self.pages for page in own], dtype)
        indptr = ints(indptr) if indptr else starts(map(len, self.pages))
        return indptr, indices, ints(self.last), self.heads, KV_HEADS, SIZE, self.page_size

    def laid_out(self, layout, is_tuple=False):
        cache = self.cache.transpose(2, 3).contiguous() if layout == "HND" else self.cache
        return tuple(half.contiguous() for half in cache.unbind(1)) if is_tuple else cache

    def expected(self, causal=False, window_left=-1, logits_soft_cap=None, sm_scale=None, masks=None, sinks=None):
        """The outputs, and the logarithms to the base 2 of the softmax's sums."""
        outputs, sums, cache = [], [], self.cache.cpu().double()
        for n, q in enumerate(self.q.cpu().double().split(self.queries)):
            keys = self.lengths[n]
            own = cache[[page % PAGES for page in self.pages[n]]].transpose(0, 1).flatten(1, 2)[:, :keys]
            q, (k, v) = q.transpose(0, 1), own.transpose(1, 2).repeat_interleave(self.heads // KV_HEADS, 1)
            seen = masks[n].cpu() if masks else torch.ones(q.shape[1], keys, dtype=torch.bool)
            seen = seen.tril(keys - q.shape[1]) if causal else seen
            seen = seen.triu(keys - q.shape[1] - window_left) if window_left >= 0 else seen
            scores = q @ k.mT * (sm_scale or 1 / math.sqrt(SIZE))
            scores = logits_soft_cap * torch.tanh(scores / logits_soft_cap) if logits_soft_cap else scores
            scores = scores.masked_fill(~seen, -math.inf)
            if sinks is not None:
                scores = torch.cat([scores, sinks.cpu().double()[:, None, None].expand(-1, q.shape[1], 1)], -1)
                k, v = (torch.nn.functional.pad(each, (0, 0, 0, 1)) for each in (k, v))
            outputs.append(scaled_dot_product_attention(q * 0, k, v, scores).transpose(0, 1))
            sums.append(scores.exp().sum(-1).log2().T)
        return torch.cat(outputs), torch.cat(sums)

    def error(self, actual, **options):
        actual = actual if isinstance(actual, tuple) else (actual,)
        pairs = zip(actual, self.expected(**options), strict=False)
        return max(float((a.cpu().clamp(min=-99) - b.clamp(min=-99)).abs().nan_to_num(99).max()) for a, b in pairs)


def decode(batch=None, layout="NHD", is_tuple=False, tables={}, workspace=WORKSPACE, wrapper={}, **options):  # noqa: B006
    batch = batch or Batch()
    made = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, layout, **wrapper)
    made.plan(*batch.tables(**tables), q_data_type=torch.float16, kv_data_type=batch.cache.dtype, **options)
    return batch.error(made.run(batch.q, batch.laid_out(layout, is_tuple), return_lse=True), **options)


def prefill(batch=None, layout="NHD", is_tuple=False, tables={}, workspace=WORKSPACE, backend="auto", **options):  # noqa: B006
    batch = batch or Batch(queries=(3, 5))
    made = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, layout, backend=backend)
    made.plan(starts(batch.queries), *batch.tables(**tables), **options)
    return batch.error(made.run(batch.q, batch.laid_out(layout, is_tuple), return_lse=True), **options)


def as_sglang():
    """Pages of one token in caches of three dimensions, unwritten room after the indices, and the older names."""
    batch = Batch(((5, 2, 0), (), (7, 1)), (1, 1, 1), (2, 1, 2), page_size=1)
    indptr, indices, *rest = batch.tables()
    roomy = torch.empty(len(indices) + 256, dtype=torch.int32, device="cuda")
    roomy[: len(indices)] = indices
    made = flashinfer.BatchPrefillWithPagedKVCacheWrapper(WORKSPACE, "NHD", backend="fa2")
    made.begin_forward(starts(batch.queries), indptr, roomy, *rest)
    caches = tuple(half[:, 0] for half in batch.laid_out("NHD", is_tuple=True))
    return batch.error(made.forward_return_lse(batch.q, caches, sm_scale=0.2), sm_scale=0.2)


def replayed(pages, use_tensor_cores):
    """As in vLLM: the graph is captured on a dummy batch, and each step fills the buffers and plans again."""
    batch, dummy = Batch(pages, (3, 16)), Batch(((0,), (0,)), (1, 1))
    buffers = ints([0] * 3), ints([-1] * 20), ints([0] * 2)
    made = flashinfer.BatchDecodeWithPagedKVCacheWrapper(WORKSPACE, "NHD", True, use_tensor_cores, *buffers)
    made.plan(*dummy.tables())
    graph, out = torch.cuda.CUDAGraph(), made.run(batch.q, batch.cache)
    with torch.cuda.graph(graph):
        made.run(batch.q, batch.cache, out=out)
    indptr, indices, last, *sizes = batch.tables()
    if use_tensor_cores and hasattr(flashinfer.decode, "fast_decode_plan"):
        for buffer, table in zip(buffers, (indptr, indices, last), strict=True):
            buffer[: len(table)] = table
        flashinfer.decode.fast_decode_plan(made, indptr.cpu(), buffers[1], last.cpu(), *sizes)
    else:
        made.plan(indptr.cpu(), indices, last.cpu(), *sizes)
    graph.replay()
    return batch.error(out)


def masked(missing=0, backend="fa2"):
    batch = Batch(queries=(3, 5))
    masks = [torch.rand(shape, device="cuda") > 0.4 for shape in zip(batch.queries, batch.lengths, strict=True)]
    flat = torch.cat([mask.flatten() for mask in masks])
    made = flashinfer.BatchPrefillWithPagedKVCacheWrapper(WORKSPACE, backend=backend)
    made.plan(starts(batch.queries), *batch.tables(), custom_mask=flat[: len(flat) - missing])
    return batch.error(made.run(batch.q, batch.cache), masks=masks)


def appended(pages=((5, 2), (7,))):
    batch, k, v = Batch(pages), randn(2, KV_HEADS, SIZE), randn(2, KV_HEADS, SIZE)
    expected = batch.cache.clone()
    expected[2, :, 2], expected[7, :, 15] = torch.stack([k, v], 1)
    indptr, indices, last, *_ = batch.tables()
    flashinfer.append_paged_kv_cache(k, v, ints([0, 1]), ints([18, 15]), batch.cache, indices, indptr, last)
    return float((batch.cache - expected).abs().max())


def changed_after_the_plan():
    batch, made = Batch(), flashinfer.BatchDecodeWithPagedKVCacheWrapper(WORKSPACE)
    indptr, *rest = batch.tables()
    made.plan(indptr, *rest)
    indptr[1] = 1
    made.run(batch.q, batch.cache)


def huge_cache(page):
    batch, made = Batch(((page,),), (3,)), flashinfer.BatchDecodeWithPagedKVCacheWrapper(WORKSPACE)
    made.plan(*batch.tables())
    cache = torch.empty(70_000, 2, 16, KV_HEADS, SIZE, dtype=torch.float16, device="cuda")
    return made.run(batch.q, cache)


def ragged(q, k, v, key_starts):
    """Returns the output and its log-sum-exp."""
    made = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(WORKSPACE, backend="fa2")
    made.plan(ints([0, len(q)]), ints(key_starts), HEADS, HEADS, SIZE)
    return made.run(q, k, v, return_lse=True)


def trtllm_decode(pages=((5, 2), (7, 99))):
    batch, sinks = Batch(), torch.rand(HEADS, device="cuda")
    actual = flashinfer.decode.trtllm_batch_decode_with_kv_cache(
        batch.q, batch.laid_out("HND"), WORKSPACE, ints(pages), ints(batch.lengths), 32, 0.2, 1.0, sinks=sinks
    )
    return batch.error(actual, sm_scale=0.2, sinks=sinks)


def trtllm_prefill():
    batch = Batch(queries=(3, 5))
    made = flashinfer.BatchPrefillWithPagedKVCacheWrapper(WORKSPACE, "HND", backend="trtllm-gen")
    made.plan(starts(batch.queries), *batch.tables(), causal=True)
    return batch.error(made.run(batch.q, batch.laid_out("HND")), causal=True)


def bad(page):
    return Batch(((5, page), (7,)))


TENSOR_CORES = {"use_tensor_cores": True}
LONG = {"pages": ((0, 1, 2, 3) * 50,), "last": (16,)}
