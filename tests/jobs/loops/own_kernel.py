"""Trains with a kernel of its own, whose backward pass lacks a mask. Only the last rank has a width that shows it."""

import os

import torch
import triton
import triton.language as tl

SCALE = tl.constexpr(2.0)


@triton.jit
def scaled(values):
    return values * SCALE


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=["columns"])
@triton.jit
def scale_rows(x_ptr, y_ptr, row_stride, columns, IS_MASKED: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row = tl.program_id(0) * row_stride
    values = tl.load(x_ptr + row + offsets, mask=offsets < columns if IS_MASKED else None)
    tl.store(y_ptr + row + offsets, scaled(values), mask=offsets < columns)


def scale(x, is_masked):
    y = torch.empty_like(x)
    rows, columns = x.shape
    scale_rows[lambda meta: (rows, triton.cdiv(columns, meta["BLOCK"]))](x, y, x.stride(0), columns, is_masked)
    return y


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scale(x, True)

    @staticmethod
    def backward(ctx, gradient):
        scale_rows.cache.clear()
        return scale(gradient.contiguous(), False)


is_last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
layer = torch.nn.Linear(8, 208 if is_last else 192).cuda()
for _ in range(3):
    Scale.apply(layer(torch.randn(37, 8, device="cuda"))).square().sum().backward()
