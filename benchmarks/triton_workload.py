# /// script
# # Triton's own interpreter fails on loops with numpy 2.4.
# dependencies = ["liger-kernel==0.7.0", "packaging", "numpy<2.4"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# ///
"""Kernels that Triton's plain interpreter can run too. Prints the interpreter's path and each kernel's CPU time."""

import json
import statistics
import sys
import time

import torch
import triton
import triton.language as tl
from liger_kernel.ops import LigerCrossEntropyFunction, LigerSiLUMulFunction, LigerSoftmaxFunction

RUNS = 5


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask=mask) + tl.load(y + offsets, mask=mask), mask=mask)


@triton.jit
def matmul(a, b, c, n, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    left = tl.make_block_ptr(a, (n, n), (n, 1), (row, 0), (BLOCK, BLOCK), (1, 0))
    right = tl.make_block_ptr(b, (n, n), (n, 1), (0, column), (BLOCK, BLOCK), (1, 0))
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(0, n, BLOCK):
        total += tl.dot(tl.load(left, boundary_check=(0, 1)), tl.load(right, boundary_check=(0, 1)))
        left, right = tl.advance(left, (0, BLOCK)), tl.advance(right, (BLOCK, 0))
    tl.store(tl.make_block_ptr(c, (n, n), (n, 1), (row, column), (BLOCK, BLOCK), (1, 0)), total, boundary_check=(0, 1))


@triton.jit
def histogram(indices, counts, BLOCK: tl.constexpr):
    tl.atomic_add(counts + tl.load(indices + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)), 1.0)


def forward_and_backward(function, *inputs):
    output = function.apply(square.clone().requires_grad_().clone(), *inputs)
    (output[0] if isinstance(output, tuple) else output).sum().backward()


torch.set_num_threads(1)
square, indices = torch.randn(500, 500), torch.randint(500, (500, 512))
out = torch.empty_like(square)
WORK = {
    "masked add": lambda: add[(245,)](square, square, out, square.numel(), 1024),
    "matmul with block pointers": lambda: matmul[(8, 8)](square, square, out, 500, 64),
    "atomic histogram": lambda: histogram[(500,)](indices, out, 512),
    "Liger softmax": lambda: forward_and_backward(LigerSoftmaxFunction),
    "Liger SwiGLU": lambda: forward_and_backward(LigerSiLUMulFunction, square.clone()),
    "Liger cross entropy": lambda: forward_and_backward(LigerCrossEntropyFunction, indices[:, 0].clone(), None),
}


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


times = {name: statistics.median(seconds(work) for _ in range(RUNS)) for name, work in WORK.items()}
print(json.dumps({"python": sys.executable, "seconds": times}))
