"""Memory from `torch.empty` that is only partly written, and what becomes of the rest."""

import torch
import triton
import triton.language as tl
from addresses import copy
from harness import case, same
from large_offsets import lookup


def half_written(dtype=torch.float32):
    buffer = torch.empty(16, dtype=dtype)  # the allocation
    copy[(1,)](torch.ones(16, dtype=dtype), buffer, 8, 16)
    return buffer


@triton.jit
def total(x, y, n):
    offsets = tl.arange(0, 16)
    tl.store(y, tl.sum(tl.where(offsets < n, tl.exp(tl.load(x + offsets).to(tl.float32) - 1), 0)))


@case
def unwritten_but_masked_in_a_kernel():
    y = torch.empty(1)
    total[(1,)](half_written(), y, 8)
    assert y.item() == 8


@case
def unwritten_but_masked_by_torch():
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        x, is_valid = half_written(dtype), torch.arange(16) < 8
        assert (x * 2)[:8].sum().item() == torch.where(is_valid, x + 1, 0).sum().item() == 16
        assert x.clone()[is_valid].tolist() == [1] * 8
        assert x.mul_(3).masked_fill_(~is_valid, 0).sum().item() == 24


@case
def written_later():
    x = half_written()
    x[8:12] = 2
    x.index_copy_(0, torch.arange(12, 16), torch.zeros(4))
    same(x.sum().cpu(), torch.tensor(16.0, device="cpu"))


@case
def own_nan_is_no_finding():
    x = half_written()
    x[0] = float("nan")
    assert (x + 1)[:8].isnan().sum().item() == 1


@case
def unwritten_reaches_item():
    (half_written(torch.bfloat16).view(4, 4) @ torch.ones(4, 4).bfloat16()).float().mean().item()


@case
def unwritten_is_printed():
    repr(half_written())


@case
def unwritten_is_compared():
    bool((half_written() < -1).any())


@case
def unwritten_passes_through_a_kernel():
    y = torch.zeros(1)
    total[(1,)](half_written(torch.float16), y, 9)
    y.tolist()


@case
def unwritten_accumulator():
    x = torch.empty_like(torch.ones(4))
    x += 1
    x.cpu()


@case
def unwritten_address():
    lookup[(1,)](torch.zeros(10), half_written(torch.int32), torch.zeros(16), "address")


@case
def unwritten_branch():
    lookup[(1,)](torch.zeros(10), half_written(torch.int32), torch.zeros(1001), "branch")


@case
def unwritten_index():
    torch.zeros(4)[half_written(torch.int64)]
