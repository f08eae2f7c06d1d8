"""Kernels with several configurations."""

import torch
import triton
import triton.language as tl
from harness import case, same


def tuned(*blocks):
    @triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"])
    @triton.heuristics({"STEP": lambda given: given["n"] // 32})
    @triton.jit
    def add_to(x, n, BLOCK: tl.constexpr, STEP: tl.constexpr):
        tl.static_assert(BLOCK < 1000)
        pointers = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(pointers, tl.load(pointers) + STEP)

    x = torch.zeros(96)
    add_to[lambda given: (triton.cdiv(96, given["BLOCK"]),)](x, 96)
    same(x, torch.full((96,), 3.0))


@case
def autotuned():
    tuned(1024, 16, 32)


@case
def one_configuration_overruns():
    # expect illegal-address: offset 96 of `x`, which has 96 elements (with BLOCK=64)
    tuned(16, 64, 32)
