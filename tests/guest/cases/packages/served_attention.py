"""A batch of requests over a paged cache, with the attention that plain torch gives for it."""

import itertools
import math

import torch

HEADS, KV_HEADS, SIZE, PAGE = 4, 2, 64, 16


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def halves(*shape):
    return torch.randn(*shape).bfloat16()


def near(actual, expected):
    torch.testing.assert_close(actual.float(), expected.float(), atol=0.04, rtol=0.02)


class Batch:
    """Two requests are alike, one is padding, and one is long enough for another way to compute it."""

    queries, lengths = (3, 1, 1, 0, 130), (9, 20, 20, 0, 130)

    def __init__(self):
        self.q, self.starts = halves(sum(self.queries), HEADS, SIZE), ints([0, *itertools.accumulate(self.queries)])
        self.k, self.v = halves(32, PAGE, KV_HEADS, SIZE), halves(32, PAGE, KV_HEADS, SIZE)
        self.table = torch.randint(32, (len(self.queries), 9), dtype=torch.int32)

    def expected(self, window=math.inf, sinks=None):
        results = []
        for q, pages, length in zip(self.q.float().split(self.queries), self.table, self.lengths, strict=True):
            k, v = (each[pages].flatten(0, 1)[:length].float().repeat_interleave(2, 1) for each in (self.k, self.v))
            behind = torch.arange(length - len(q), length)[:, None] - torch.arange(length)
            scores = torch.einsum("qhd,khd->hqk", q, k) / math.sqrt(SIZE)
            scores = scores.masked_fill((behind < 0) | (behind > window), -math.inf)
            if sinks is not None:
                scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, len(q), 1)], -1)
            results.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., :length], v))
        return torch.cat(results)
