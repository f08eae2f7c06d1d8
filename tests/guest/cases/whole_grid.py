"""Launches without values are bounded over their whole grid, and what the bounds cannot clear is run."""

import random

import torch
import triton
import triton.language as tl
from harness import case, release_of, without_values

ROWS = 1 << 20


@triton.jit
def gather_rows(table, index, out, COLUMNS: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    tl.store(out + row * COLUMNS + columns, tl.load(table + tl.load(index + row) * COLUMNS + (columns + row) % COLUMNS))


def gather_with(index):
    gather_rows[(ROWS,)](without_values(1000, 4096), index, torch.empty(ROWS, 4096, dtype=torch.bfloat16), 4096)


@case
def a_million_sound_rows():
    gather_with(torch.randint(1000, (ROWS,)))


@case
def one_bad_index_among_a_million():
    index = torch.randint(1000, (ROWS,))
    index[654_321] = 1000
    # expect illegal-address: program (654321, 0, 0)
    gather_with(index)


@case
def one_unwritten_index_among_a_million():
    index = torch.empty(ROWS, dtype=torch.int64)
    index[:654_321], index[654_322:] = 0, 0
    # expect uninitialised-read: program (654321, 0, 0)
    gather_with(index)


@triton.jit
def one_odd_iteration(x, steps, odd):
    for step in range(steps):
        tl.store(x + tl.where(step == odd, -1, step), 0)


@case
def one_bad_iteration_in_the_middle_of_a_long_loop():
    # expect illegal-address: stores to offset -1 of `x`
    one_odd_iteration[(1,)](without_values(20_000), 20_000, 12_345)


@triton.jit
def tiles(x, y, rows, columns, stride, MASKED: tl.constexpr):
    """A grid of one axis that is cut into tiles, with a transposed tile that shares its offsets."""
    across = tl.cdiv(columns, 8)
    down, right = tl.program_id(0) // across * 8 + tl.arange(0, 8), tl.program_id(0) % across * 8 + tl.arange(0, 8)
    mask = (down[:, None] < rows) & (right[None, :] < columns) if MASKED else down[:, None] < rows
    tl.store(y + down[:, None] * stride + right[None, :], tl.load(x + right, right < columns)[None, :], mask)


@triton.jit
def one_block_on_two_axes(x, y, rows, columns, stride, MASKED: tl.constexpr):
    offsets = tl.program_id(0) % 3 + tl.arange(0, 8)
    mask = (offsets[:, None] < rows) & (offsets[None, :] < columns) if MASKED else offsets[:, None] < rows
    tl.store(y + offsets[:, None] + offsets[None, :] * stride, tl.load(x), mask)


@triton.jit
def moving_pointer(x, y, rows, columns, stride, MASKED: tl.constexpr):
    if tl.program_id(0) >= rows:
        return
    pointers, total = y + tl.program_id(0) * stride + tl.arange(0, 4), tl.zeros((4,), tl.float32)
    for start in range(0, columns, 4):
        total += tl.load(pointers, tl.arange(0, 4) < columns - start * MASKED, 0).to(tl.float32)
        pointers += 4
    tl.store(x + tl.program_id(0) % columns, tl.sum(total))


@triton.jit
def block_pointer(x, y, rows, columns, stride, MASKED: tl.constexpr):
    block = tl.make_block_ptr(y, (rows, columns), (stride, 1), (tl.program_id(0) % rows, 0), (2, 4), (1, 0))
    for _ in range(tl.cdiv(columns, 4)):
        tl.store(block, tl.load(x) + tl.zeros((2, 4), tl.float32), boundary_check=(0, 1) if MASKED else (0,))
        block = tl.advance(block, (0, 4))


@triton.jit
def odd_arithmetic(x, y, rows, columns, stride, MASKED: tl.constexpr):
    number = tl.program_id(0) - 20 + tl.arange(0, 4)
    row = tl.where(number >= 0, tl.minimum(number >> 1, rows - MASKED), -number % rows)
    column = (number & 7 | 1) % columns + tl.maximum(number // -3, 0) * (1 - MASKED)
    if tl.program_id(0) % 5 != stride % 5:
        tl.store(y + row * stride + column, tl.load(x + tl.max(column)))


def outcome_of(kernel, make, programs, sizes, *arguments):
    try:
        kernel[(programs,)](*(make(size) for size in sizes), *arguments)
    except RuntimeError as error:
        return str(error).partition("]")[0]
    return "ok"


@case
def bounds_clear_just_the_launches_that_running_every_program_does():
    draw, outcomes = random.Random(0), []
    # Triton 3.9 has no block pointers.
    kernels = [tiles, one_block_on_two_axes, moving_pointer, *[block_pointer] * (release_of("triton") < (3, 9))]
    for kernel in [*kernels, odd_arithmetic] * 60:
        rows, columns = draw.randrange(3, 80, 2), draw.randrange(3, 40, 2)
        stride = columns + draw.choice((0, 2, 4))
        sizes = [columns - (draw.random() < 0.1), (rows - 1) * stride + columns - (draw.random() < 0.2)]
        if kernel is one_block_on_two_axes:
            rows, columns = draw.randrange(3, 12, 2), draw.randrange(3, 12, 2)
            sizes[1] = (min(columns, 10) - 1) * stride + min(rows, 10) - (draw.random() < 0.2)
        launch = (draw.randrange(100, 600), sizes, rows, columns, stride, int(draw.random() < 0.7))
        outcomes.append(outcome_of(kernel, torch.zeros, *launch))
        bounded = outcome_of(kernel, lambda size: without_values(size, dtype=torch.float32), *launch)
        assert bounded == outcomes[-1], (kernel, launch)
    assert 0.2 < outcomes.count("ok") / len(outcomes) < 0.8, outcomes
