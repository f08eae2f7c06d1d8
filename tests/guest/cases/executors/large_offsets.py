"""Offsets that wrap, and tensors without values."""

import torch
import triton
import triton.language as tl
from executors.addresses import HAS_BLOCK_POINTERS, copy_blocks, copy_rows
from harness import case, case_if, same, without_values


@triton.jit
def touch_rows(x, rows, stride, WIDE: tl.constexpr):
    for row in range(rows):
        tl.store(x + (row.to(tl.int64) if WIDE else row) * stride, 1)


@case
def wrapped_program_id():
    # expect illegal-address: offset -2147483648 of `x`, which has 2621440000 elements; a 32-bit offset wrapped, and
    #     should be 2147483648
    copy_rows[(40_000,)](without_values(40_000, 65_536), without_values(40_000, 16), 65_536, 16, 16)


@triton.jit
def touch_last_row(x, row, stride):
    tl.store(x + row * stride, 1)


@case
def wrapped_back_inside():
    # expect illegal-address: offset 0 of `x`, which has 4587520000 elements; a 32-bit offset wrapped, and should be
    #     4294967296
    touch_last_row[(1,)](without_values(70_000, 65_536), 65_536, 65_536)


@case
def wrapped_counter():
    # expect illegal-address: elements; a 32-bit offset wrapped, and should be
    touch_rows[(1,)](without_values(40_000, 65_536), 40_000, 65_536, False)


@case
def wrapped_with_values():
    # Only three pages of it are ever touched.
    # expect illegal-address: offset -2147483648 of `x`, which has 2147483649 elements; a 32-bit offset wrapped, and
    #     should be 2147483648
    touch_rows[(1,)](torch.empty(2**31 + 1, dtype=torch.int8), 3, 2**30, False)


@triton.jit
def split_and_join(x, first, rows, columns):
    index, total = first + tl.arange(0, 16), rows * columns
    tl.store(x + index // total * total + index % total, 1, mask=index // total < 1)


@case
def divisor_wraps():
    # expect illegal-address: elements; a 32-bit offset wrapped
    split_and_join[(1,)](without_values(32_769, 65_536), 32_769 * 65_536, 32_769, 65_536)


@triton.jit
def first_of_each_sequence(states, tokens, channels):
    index = tl.program_id(0).to(tl.int64) * 128 + tl.arange(0, 128)
    sequence, place = index // (tokens * channels), index % (tokens * channels)
    tl.store(states + sequence * channels + place % channels, 1, mask=place < channels)


@case
def divisor_wraps_in_a_band_before_the_last_of_millions_of_programs():
    # expect illegal-address: which has 4096 elements; a 32-bit divisor wrapped
    first_of_each_sequence[(524_289 * 32,)](without_values(4096), 524_289, 4096)


@case
def wide_counter():
    touch_rows[(1,)](without_values(40_000, 65_536), 40_000, 65_536, True)


@triton.jit
def hashed(x, y, seed):
    slots = (tl.arange(0, 16) + seed) * 1_103_515_245 & 15
    tl.store(y + tl.arange(0, 16), tl.load(x + slots))


@case
def wrapping_on_purpose():
    x, y = torch.randn(16), torch.zeros(16)
    hashed[(1,)](x, y, 12_345)
    same(y, x[(torch.arange(16) + 12_345) * 1_103_515_245 & 15])


@triton.jit
def walk(x, turns, RING: tl.constexpr):
    pointers, slot = x + tl.arange(0, 16), 0
    for _ in range(turns):
        tl.store(x + slot if RING else pointers, 1)
        pointers += 16
        slot = (slot + 1) % 4


@triton.jit
def lookup(x, indices, y, AS: tl.constexpr):
    offsets = tl.arange(0, 16)
    index = tl.load(indices + offsets, mask=offsets < 10)
    if AS == "address":
        tl.store(y + offsets, tl.load(x + index))
    elif AS == "mask":
        tl.store(y + offsets, 0, mask=index > 0)
    elif AS == "part of a mask":
        tl.store(y + offsets, 0, mask=(offsets < 10) & (index > 0))
    elif tl.sum(index) > 0:
        tl.store(y + 1000, 0)


@case
def moving_pointer():
    walk[(1,)](without_values(16_000), 1000, False)


@case
def moving_pointer_overruns():
    # expect illegal-address: offset 15999 of `x`, which has 15999 elements
    walk[(1,)](without_values(15_999), 1000, False)


@triton.jit
def recur(x, lengths, WIDE: tl.constexpr):
    offsets = tl.arange(0, 16).to(tl.int64 if WIDE else tl.int32)
    for _ in range(lengths * (tl.program_id(0) + 1)):
        tl.store(x + offsets, 1)
        offsets += 16


@case
def very_long_loop():
    recur[(2,)](without_values(3_200_000_000), 100_000_000, True)


@case
def last_turn_of_a_very_long_loop_overruns():
    # expect illegal-address: offset 3199999999 of `x`, which has 3199999999 elements
    recur[(2,)](without_values(3_199_999_999), 100_000_000, True)


@case
def wrapped_in_a_very_long_loop():
    # expect illegal-address: elements; a 32-bit offset wrapped, and should be 3199999968
    recur[(2,)](without_values(3_200_000_000), 100_000_000, False)


@case_if(HAS_BLOCK_POINTERS, "Triton 3.9 has no block pointers")
def moving_block_overruns():
    # expect illegal-address: offset 128016 of `x`, which has 128016 elements
    copy_blocks[(1,)](without_values(8001, 16), without_values(8001, 16), 8001, ())


@case
def ring_buffer():
    walk[(1,)](without_values(4), 1000, True)


@case
def unknown_address():
    # expect unsupported: loads from an address that depends on a tensor without values
    lookup[(1,)](without_values(10), without_values(10, dtype=torch.int32), without_values(16), "address")


@case
def unknown_mask():
    # expect unsupported: relies on a mask
    lookup[(1,)](without_values(10), without_values(10, dtype=torch.int32), without_values(10), "mask")


@case
def unknown_mask_within_a_known_one():
    lookup[(1,)](without_values(10), without_values(10, dtype=torch.int32), without_values(10), "part of a mask")


@case
def unknown_branch():
    # expect unsupported: branches on a value
    lookup[(1,)](without_values(10), without_values(10, dtype=torch.int32), without_values(10), "branch")


@case
def bad_index():
    # expect illegal-address: offset 10 of `x`
    lookup[(1,)](torch.zeros(10), torch.arange(1, 11), torch.zeros(16), "address")
