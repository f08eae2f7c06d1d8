"""Masks, strides, views and block pointers."""

import torch
import triton
import triton.language as tl
from harness import case, case_if, release_of, same

HAS_BLOCK_POINTERS = release_of("triton") < (3, 9)


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr, MASKED: tl.constexpr = True):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MASKED:
        tl.store(y + offsets, tl.load(x + offsets, mask=offsets < n), mask=offsets < n)
    else:
        tl.store(y + offsets, tl.load(x + offsets))  # the missing mask


@triton.jit
def copy_rows(x, y, x_stride, y_stride, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(y + row * y_stride + columns, tl.load(x + row * x_stride + columns))


@triton.jit
def copy_blocks(x, y, rows, CHECKED: tl.constexpr):
    source = tl.make_block_ptr(x, (rows, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    target = tl.make_block_ptr(y, (rows, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    for _ in range(tl.cdiv(rows, 8)):
        tl.store(target, tl.load(source, boundary_check=CHECKED), boundary_check=(0,))
        source = tl.advance(source, (8, 0))
        target = target.advance((8, 0))


@triton.jit
def read_at(x, y, offset):
    tl.store(y, tl.load(x + offset))


@case
def masked():
    x, y = torch.randn(100), torch.empty(100)
    copy[lambda given: (triton.cdiv(given["n"], given["BLOCK"]),)](x, y, 100, BLOCK=32, num_warps=2)
    same(y, x)


@case
def missing_mask():
    # expect illegal-address: copy loads from offset 100 of `x`, which has 100 elements
    copy[(4,)](torch.randn(100), torch.empty(128), 100, 32, False)


@case
def views():
    x, y = torch.randn(6, 64)[1:5, 16:32], torch.zeros(4, 16)
    copy_rows[(4,)](x, y, x.stride(0), y.stride(0), 16)
    same(y, x)


@case
def wrong_stride():
    # expect illegal-address: copy_rows stores to offset 64 of `y`, which has 64 elements
    copy_rows[(4,)](torch.randn(4, 16), torch.zeros(4, 16), 16, 32, 16)


@case
def past_a_view():
    # expect illegal-address: offset 6 of `x`, a view of 4 elements whose storage runs from -4 to 5
    read_at[(1,)](torch.randn(10)[4:8], torch.zeros(1), 6)


@case
def before_the_start():
    # expect illegal-address: offset -1 of `x`
    read_at[(1,)](torch.randn(10), torch.zeros(1), -1)


@case
def empty_tensor():
    # expect illegal-address: offset 0 of `x`, which has 0 elements
    read_at[(1,)](torch.randn(0), torch.zeros(1), 0)


@case
def into_another_argument():
    x, y = torch.randn(16), torch.zeros(16)
    # expect illegal-address: of `x`, which has 16 elements
    read_at[(1,)](x, y, (y.data_ptr() - x.data_ptr()) // 4)


@case_if(HAS_BLOCK_POINTERS, "Triton 3.9 has no block pointers")
def block_pointers():
    x, y = torch.randn(20, 16), torch.zeros(20, 16)
    copy_blocks[(1,)](x, y, 20, (0,))
    same(y, x)


@case_if(HAS_BLOCK_POINTERS, "Triton 3.9 has no block pointers")
def no_boundary_check():
    # expect illegal-address: copy_blocks loads from offset 320 of `x`, which has 320 elements
    copy_blocks[(1,)](torch.randn(20, 16), torch.zeros(20, 16), 20, ())


@case
def grid_too_tall():
    # expect GridTooLarge: no GPU can launch a grid of (1, 65536, 1)
    copy[(1, 65_536)](torch.randn(1), torch.zeros(1), 1, 1)


@triton.jit
def sum_rows(x, starts, lengths, y, rows):
    row = tl.program_id(0)
    if row >= rows:
        return
    start, length, total = tl.load(starts + row), tl.load(lengths + row), 0.0
    for done in range(0, length, 8):
        offsets = done + tl.arange(0, 8)
        total += tl.sum(tl.load(x + start + offsets, mask=offsets < length, other=0))
    tl.store(y + row, total)


@case
def ragged_rows():
    lengths, y = torch.tensor([3, 0, 40, 17]), torch.zeros(4)
    x = torch.randn(60)
    sum_rows[(5,)](x, lengths.cumsum(0) - lengths, lengths, y, 4)
    same(y, torch.stack([part.sum() for part in x.split(lengths.tolist())]))


@case
def one_idle_program():
    x, y = torch.randn(64), torch.zeros(64)
    copy[(3,)](x, y, 64, 32)
    same(y, x)


@case
def only_a_middle_program_overruns():
    starts = torch.zeros(3000, dtype=torch.int64)
    starts[1234] = 55
    # expect illegal-address: program (1234, 0, 0) of the grid (3000, 1, 1), lane [5]
    sum_rows[(3000,)](torch.randn(60), starts, torch.full((3000,), 8), torch.zeros(3000), 3000)


@case
def compiled_ahead():
    x, y = torch.randn(10), torch.zeros(1)
    kernel = read_at.warmup(x, y, 3, grid=(1,))
    kernel[1, 1, 1](x, y, 7)
    same(y[0], x[7])


@case
def compiled_ahead_overruns():
    x, y = torch.randn(10), torch.zeros(1)
    # expect illegal-address: offset 11 of `x`
    read_at.warmup(x, y, 3, grid=(1,))[1, 1, 1](x, y, 11)


@case_if(hasattr(torch.library, "wrap_triton"), "needs torch.library.wrap_triton")
def wrap_triton_overruns():
    # expect illegal-address: copy loads from offset 100 of `x`
    torch.library.wrap_triton(copy)[(2,)](torch.ones(100), torch.zeros(100), 100, BLOCK=64, MASKED=False)


@triton.jit
def copy_aligned(x, y, start, BLOCK: tl.constexpr):
    offsets = tl.multiple_of(start + tl.program_id(0) * BLOCK, 16) + tl.arange(0, BLOCK)
    tl.store(y + tl.arange(0, BLOCK), tl.load(x + offsets))


@case
def hint_that_is_true_enough():
    x, y = torch.randn(2000), torch.zeros(1024)
    for start in (32, 4):
        copy_aligned[(1,)](x, y, start, 1024)
        same(y, x[start : start + 1024])


@triton.jit
def copy_row(x, y, start, LENGTH: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, tl.load(tl.multiple_of(x + start + lanes, 16), mask=lanes < LENGTH), mask=lanes < LENGTH)


@case
def false_hint_under_a_mask_that_keeps_loads_narrow():
    x, y = torch.randn(2004), torch.zeros(1002)
    copy_row[(1,)](x, y, 1002, 1002, 1024)
    same(y, x[1002:])


@case
def false_hint_under_a_mask_of_whole_vectors():
    # expect misaligned-address: offset 1002 of `x`, which is not aligned to 16 bytes
    copy_row[(1,)](torch.randn(2004), torch.zeros(1000), 1002, 1000, 1024)


@case
def false_hint():
    # expect misaligned-address: `tl.multiple_of` promised a multiple of 16, but got 3
    copy_aligned[(1,)](torch.randn(2000), torch.zeros(1024), 3, 1024)
