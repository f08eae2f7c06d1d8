"""Kernels with several configurations."""

import torch
import triton
import triton.language as tl
from harness import case, same


def tuned(*blocks, restore_value=("x",)):
    @triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"], restore_value=restore_value)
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


@case
def timing_changes_an_input_that_is_not_restored():
    # expect AssertionError: Tensor-likes are not close
    tuned(16, 32, restore_value=None)


def with_blocks(kernel, *blocks, **options):
    return triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=[], **options)(kernel)


def over(n):
    return lambda given: (triton.cdiv(n, given["BLOCK"]),)


@triton.jit
def sum_of_blocks(x, out, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    tl.atomic_add(out + tl.program_id(0) * STRIDE, total)


@case
def sums_that_differ_only_by_rounding():
    x, out = torch.randn(4096), torch.zeros(1)
    x -= x.mean()
    with_blocks(sum_of_blocks, 16, 1024, reset_to_zero=["out"])[over(4096)](x, out, 0)
    assert out.abs() < 0.01


@case
def partial_sums_for_each_block():
    out = torch.zeros(8)
    with_blocks(sum_of_blocks, 16, 64, reset_to_zero=["out"])[over(128)](torch.ones(128), out, 1)
    assert out.sum() == 128


@case
def one_configuration_sums_too_little():
    # expect wrong-result: stores to offset 0 of `out` 128 with BLOCK=128, num_warps=4, but 32 with BLOCK=32
    with_blocks(sum_of_blocks, 128, 32, reset_to_zero=["out"])[(1,)](torch.ones(128), torch.zeros(1), 0)


@triton.jit
def ones(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)


@case
def one_configuration_stores_too_little():
    # expect wrong-result: stores to offset 32 of `out` 1 with BLOCK=64, num_warps=4, but nothing with BLOCK=32
    with_blocks(ones, 64, 32)[(1,)](torch.zeros(64))


@case
def one_configuration_has_no_programs():
    # expect wrong-result: stores to offset 0 of `out` nothing with BLOCK=64, num_warps=4, but 1 with BLOCK=32
    with_blocks(ones, 64, 32)[lambda given: (32 // given["BLOCK"],)](torch.zeros(32))


@triton.jit
def ones_and_more(out, more, BLOCK: tl.constexpr):
    tl.store(out, 1.0)
    if BLOCK > 32:
        tl.store(more, 1.0)


@case
def one_configuration_leaves_out_a_tensor_that_may_be_scratch():
    # expect undecided: ones_and_more stores to `more` with BLOCK=64, num_warps=4, but not with BLOCK=32
    with_blocks(ones_and_more, 32, 64)[(1,)](torch.zeros(1), torch.zeros(1))


def with_an_input_as_scratch():
    configs = [triton.Config({"BLOCK": block}) for block in (32, 64)]
    return triton.autotune(configs, key=[], restore_value=["more"])(ones_and_more)[(1,)]


@case
def an_input_that_served_as_scratch_is_dropped_or_overwritten():
    kernel, out, more = with_an_input_as_scratch(), torch.zeros(1), torch.zeros(1)
    kernel(out, torch.zeros(1))
    kernel(out, more)
    assert (out + more.zero_()).item() == 1


@case
def an_input_that_served_as_scratch_is_read_after_a_later_launch():
    kernel, more = with_an_input_as_scratch(), torch.zeros(1)
    # expect undecided: ones_and_more stores to `more` with BLOCK=64, num_warps=4, but not with BLOCK=32
    kernel(torch.zeros(1), torch.zeros(1))
    kernel(torch.zeros(1), more)
    more.item()


@case
def an_input_that_served_as_scratch_goes_to_an_operator():
    # expect undecided: ones_and_more stores to `more`
    with_an_input_as_scratch()(torch.zeros(1), more := torch.zeros(1))
    more + 1


@case
def an_input_that_served_as_scratch_is_read_after_a_replay():
    kernel, out, more, graph = with_an_input_as_scratch(), torch.zeros(1), torch.zeros(1), torch.cuda.CUDAGraph()
    # expect undecided: ones_and_more stores to `more`
    kernel(out, torch.zeros(1))
    with torch.cuda.graph(graph):
        kernel(out, more)
    more.zero_()
    graph.replay()
    more.item()
