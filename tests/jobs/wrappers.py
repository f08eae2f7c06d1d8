"""Wrappers of Triton kernels for `--grow`. Those whose names end in `_wraps` have a size at which an offset wraps."""

import torch
import triton
import triton.language as tl

LIMIT = 2**31


@triton.jit
def _double(x, y, columns, WIDE: tl.constexpr):
    row = tl.program_id(0)
    if WIDE:
        row = row.to(tl.int64)
    lanes = tl.arange(0, 4096)
    tl.store(y + row * columns + lanes, 2 * tl.load(x + row * columns + lanes, lanes < columns), lanes < columns)


def double(x, is_wide=False):
    y = torch.empty_like(x)
    _double[(len(x),)](x, y, x.shape[1], WIDE=is_wide)
    return y


def switches(x):
    return double(x, x.numel() >= LIMIT)


def refuses(x):
    if x.numel() >= LIMIT:
        raise ValueError("too large")
    return double(x)


def in_chunks(x):
    return [double(part) for part in x.split(1 << 18)]


@triton.jit
def _fill(x, columns):
    tl.store(x + tl.program_id(0) * columns, 1)


def asserts_too_late_wraps(x):
    assert x.numel() < 2_500_000_000
    _fill[(len(x),)](x, x.shape[1])


@triton.jit
def _gather(cache, table, out, page_stride, WIDE: tl.constexpr):
    page = tl.load(table + tl.program_id(0))
    if WIDE:
        page = page.to(tl.int64)
    tl.store(out + tl.program_id(0), tl.load(cache + page * page_stride))


def gather_wraps(cache, table):
    _gather[(table.numel(),)](cache, table, cache.new_empty(table.shape), cache.stride(0), WIDE=False)


@triton.jit
def _each_head(q, token_stride, head_stride):
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    tl.store(q + token * token_stride + head * head_stride, 0)


class Heads(torch.nn.Module):
    def forward(self, states):
        tokens, heads, _ = states.shape
        _each_head[(tokens, heads)](states, states.stride(0), states.stride(1))


def new(*shape):
    return torch.zeros(*shape, dtype=torch.bfloat16, device="cuda")


for wrapper in (switches, refuses, in_chunks, asserts_too_late_wraps):
    wrapper(new(6, 3000))
gather_wraps(new(10, 16, 8, 128), torch.tensor([[3, 1], [0, 7], [2, 5]], dtype=torch.int32, device="cuda"))
Heads()(new(32, 32, 128))
