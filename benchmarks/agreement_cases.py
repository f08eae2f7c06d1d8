"""Small faults, each with a sound twin. `agreement.py` runs this with CASE set to a name, and PLANTED to 1 or 0."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def copy_kernel(source, target, count, shift, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets + shift, mask=offsets < count)
    tl.store(target + offsets, values, mask=offsets < count)


@triton.jit
def gather_kernel(table, indices, target, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    rows = tl.load(indices + offsets)
    values = tl.load(table + rows)
    tl.store(target + offsets, values)


@triton.jit
def count_kernel(bins, indices, BLOCK: tl.constexpr):
    chosen = tl.load(indices + tl.arange(0, BLOCK))
    tl.atomic_add(bins + chosen, 1)


@triton.jit
def mark_rows_kernel(rows, stride, IS_WIDE: tl.constexpr):
    row = tl.program_id(0)
    if IS_WIDE:
        row = row.to(tl.int64)
    tl.store(rows + row * stride, 1)


@triton.jit
def read_word_kernel(octets, target, offset):
    word = tl.load((octets + offset).to(tl.pointer_type(tl.int32)))
    tl.store(target, word)


@triton.jit(debug=True)
def positive_kernel(numbers, BLOCK: tl.constexpr):
    values = tl.load(numbers + tl.arange(0, BLOCK))
    tl.device_assert(values > 0, "a number is not positive")


def zeros(count, dtype=torch.float32):
    return torch.zeros(count, dtype=dtype, device="cuda")


def load_past_the_end(planted):
    copy_kernel[(4,)](zeros(1000), zeros(1000), 1000, 3 if planted else 0, BLOCK=256)


def store_past_the_end(planted):
    copy_kernel[(4,)](zeros(1024), zeros(1000), 1003 if planted else 1000, 0, BLOCK=256)


def bad_gather_index(planted):
    indices = torch.tensor([0, 5, 66 if planted else 63, 7], device="cuda")
    gather_kernel[(1,)](zeros(64), indices, zeros(4), BLOCK=4)


def atomic_past_the_end(planted):
    indices = torch.tensor([0, 1, 1, 16 if planted else 15], device="cuda")
    count_kernel[(1,)](zeros(16, torch.int32), indices, BLOCK=4)


def wrapped_offset(planted):
    rows = torch.empty(2**31 + 1, dtype=torch.int8, device="cuda")
    mark_rows_kernel[(3,)](rows, 2**30, IS_WIDE=not planted)


def misaligned_load(planted):
    read_word_kernel[(1,)](zeros(64, torch.int8), zeros(1, torch.int32), 6 if planted else 8)


def kernel_assertion(planted):
    positive_kernel[(1,)](torch.tensor([1, 2, 0 if planted else 3, 4], device="cuda"), BLOCK=4)


def unwritten_memory(planted):
    source, target = torch.empty(256, device="cuda"), zeros(256)
    source[: 128 if planted else 256] = 1
    copy_kernel[(1,)](source, target, 256, 0, BLOCK=256)
    print(target.tolist()[-1])


def bad_embedding_index(planted):
    tokens = torch.tensor([1, 10 if planted else 9], device="cuda")
    torch.nn.functional.embedding(tokens, zeros((10, 4)))


def bad_class_label(planted):
    labels = torch.tensor([0, 4 if planted else 3], device="cuda")
    torch.nn.functional.cross_entropy(zeros((2, 4)), labels)


globals()[os.environ["CASE"]](os.environ["PLANTED"] == "1")
