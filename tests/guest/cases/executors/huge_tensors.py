"""Tensors of gigabytes on the virtual GPU, which have a shape and no values."""

import torch
import triton
import triton.language as tl
from executors.addresses import copy
from harness import case, has_values, without_values


def huge():
    return torch.randn(40_000, 65_536, dtype=torch.bfloat16)


@triton.jit
def take_rows(x, rows, y, WIDE: tl.constexpr):
    row, columns = tl.load(rows + tl.program_id(0)), tl.arange(0, 16)
    tl.store(y + tl.program_id(0) * 16 + columns, tl.load(x + (row.to(tl.int64) if WIDE else row) * 65_536 + columns))


@triton.jit
def decode(codes, bytes_table, nibbles_table, y):
    lanes = tl.program_id(0) * 64 + tl.arange(0, 64)
    code = tl.load(codes + lanes)
    high, low = (code >> 4).to(tl.int32), (code & 15).to(tl.int32)
    scale = tl.load(bytes_table + code.to(tl.int32))
    tl.store(y + lanes, scale * tl.load(nibbles_table + high) * tl.load(nibbles_table + low))


def decoded(bytes_entries, nibbles_entries):
    codes = without_values(4096, dtype=torch.uint8)
    decode[(64,)](codes, torch.ones(bytes_entries), torch.ones(nibbles_entries), torch.empty(4096))


@case
def codes_without_values_lie_within_full_tables():
    decoded(256, 16)


@case
def codes_without_values_may_pass_a_short_table_of_bytes():
    # expect unsupported: depends on a tensor without values
    decoded(255, 16)


@case
def codes_without_values_may_pass_a_short_table_of_nibbles():
    # expect unsupported: depends on a tensor without values
    decoded(256, 15)


@case
def huge_training_step():
    x, layer = torch.randn(9, 32_768, 8192, dtype=torch.bfloat16), torch.nn.Linear(8192, 8192, dtype=torch.bfloat16)
    y = torch.nn.functional.layer_norm(layer(x).relu(), (8192,))
    y.sum().backward()
    assert (y.shape, layer.weight.grad.shape) == ((9, 32_768, 8192), (8192, 8192))


@case
def huge_convolution():
    layer = torch.nn.Conv2d(4, 8, 3, stride=2, dtype=torch.bfloat16)
    y = layer(torch.randn(32, 4, 4096, 4096, dtype=torch.bfloat16))
    y.sum().backward()
    assert (y.shape, layer.weight.grad.shape) == ((32, 8, 2047, 2047), (8, 4, 3, 3))


@case
def small_tensors_keep_their_values():
    total = huge().sum()
    assert total.fill_(2).item() + torch.arange(4).sum().item() == 8


@case
def rows_from_loaded_indexes():
    take_rows[(3,)](huge(), torch.tensor([5, 39_999, 7]).int(), torch.zeros(48), True)


@case
def wrapped_loaded_index():
    # expect illegal-address: elements; a 32-bit offset wrapped, and should be 2621374464
    take_rows[(3,)](huge(), torch.tensor([5, 39_999, 7]).int(), torch.zeros(48), False)


@case
def value_of_a_huge_product():
    assert not has_values((torch.ones(20_000, 1) @ torch.ones(1, 20_000))[:2, :2].cpu())


@case
def value_that_a_kernel_took_from_one():
    y = torch.zeros(16)
    copy[(1,)](huge(), y, 16, 16)
    assert not has_values(y)


@case
def bad_index_into_a_huge_tensor():
    # expect device-assert: index 40000 at [0]
    huge()[torch.tensor([40_000])]


@triton.jit
def scattered(x, n):
    offsets = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    tl.store(x + offsets * 7919 % n, 0)


@case
def sampled():
    x = huge()
    scattered[(x.numel() // 1024,)](x, x.numel())


@triton.jit
def flag_one(x, flags, n):
    offsets = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    tl.store(x + offsets * 7919 % n, 0)
    if tl.program_id(0) == 1_234_567:
        tl.store(flags, 1)


@case
def value_of_a_program_that_was_only_bounded():
    x, flags = huge(), torch.zeros(1, dtype=torch.int32)
    flag_one[(x.numel() // 1024,)](x, flags, x.numel())
    assert not has_values(flags)


@triton.jit
def copy_rows(table, rows, out, shift):
    columns = tl.arange(0, 64)
    row = tl.load(rows + tl.program_id(0)) + shift
    tl.store(out + tl.program_id(0) * 64 + columns, tl.load(table + row * 64 + columns))


def fails_after_a_sound_launch(**changes):
    sound = {"table": without_values(8, 64), "rows": torch.tensor([5, 0]), "out": without_values(2, 64), "shift": 2}
    copy_rows[(2,)](**sound)
    try:
        copy_rows[(changes.pop("programs", 2),)](**{**sound, **changes})
    except Exception as error:
        return type(error).__name__ == "CheckerFinding"
    return False


@case
def a_launch_that_differs_in_anything_is_checked_again():
    assert not fails_after_a_sound_launch()
    assert fails_after_a_sound_launch(shift=3)
    assert fails_after_a_sound_launch(programs=3)
    assert fails_after_a_sound_launch(rows=torch.tensor([5, 6]))
    assert fails_after_a_sound_launch(rows=torch.empty(2, dtype=torch.int64))
    assert fails_after_a_sound_launch(table=without_values(7, 64))
    assert fails_after_a_sound_launch(table=without_values(8, 64)[1:])
