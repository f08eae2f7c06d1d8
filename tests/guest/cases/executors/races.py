"""Races between the programs of one launch."""

import torch
import triton
import triton.language as tl
from harness import case, same, without_values


@triton.jit
def store_to_first(x, out, SCALE: tl.constexpr):
    tl.store(out, tl.load(x + tl.program_id(1) * SCALE))


@case
def different_values():
    # expect race: stores to offset 0 of `out`, which another program stores a different value to
    store_to_first[(1, 4)](torch.arange(4.0), torch.zeros(4), 1)


@case
def equal_values():
    store_to_first[(1, 4)](torch.arange(4.0) + 1, torch.zeros(4), 0)


@triton.jit
def blocks(out, stride, N: tl.constexpr):
    tl.store(out + tl.program_id(0) * stride + tl.arange(0, N), tl.program_id(0))


@case
def neighbouring_bytes():
    blocks[(64,)](torch.zeros(64, dtype=torch.int8), 1, 1)


@triton.jit
def last_overlaps(out):
    """A batch holds 256 of these programs."""
    tl.store(out + 2**18 + tl.program_id(0) % 256 * 1024 + tl.arange(0, 1024), tl.program_id(0))


@case
def blocks_of_different_batches_that_overlap():
    # expect race: stores to offset 262144 of `out`
    last_overlaps[(257,)](torch.zeros(2**19, dtype=torch.int64))


@triton.jit
def shift(x, out, n, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + at, tl.load(x + at + 1, at + 1 < n, 0.0) * 2)


@case
def a_shift_in_place():
    x = torch.arange(64.0)
    shift[(4,)](x, torch.zeros(64), 64, 16)
    shift[(1,)](x, x, 64, 64)
    # expect race: loads from offset 16 of `x`, which another program stores to
    shift[(4,)](x, x, 64, 16)


@case
def a_shift_that_changes_nothing():
    x = torch.zeros(64)
    shift[(4,)](x, x, 64, 16)


@triton.jit
def shift_rows(x, out):
    at = tl.program_id(1) * 16 + tl.arange(0, 16)
    tl.store(out + at, tl.load(x + at + 16))


@case
def a_shift_in_place_without_values():
    x = without_values(64)
    shift_rows[(1, 3)](x, without_values(64))
    # expect race: loads from offset 16 of `x`
    shift_rows[(1, 3)](x, x)


@triton.jit
def increment(total):
    tl.store(total, tl.load(total) + 1)


@case
def every_program_adds_the_same():
    # expect race: loads from offset 0 of `total`
    increment[(4,)](torch.zeros(1))


@triton.jit
def reread(scratch, out):
    tl.store(scratch, 7.0)
    tl.store(out + tl.program_id(0), tl.load(scratch))


@case
def every_program_reads_the_value_that_it_has_stored():
    reread[(4,)](torch.zeros(1), torch.zeros(4))


@triton.jit
def zero_then_add(total):
    if tl.program_id(0) == 0:
        tl.store(total, 0.0)
    tl.atomic_add(total, 1.0)


@case
def one_program_zeroes_what_the_others_add_to():
    # expect race: does an atomic on offset 0 of `total`, which another program stores to
    zero_then_add[(4,)](torch.zeros(1))


@triton.jit
def add_under_a_lock(lock, total, LEAVES_EARLY: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    before = tl.load(total)
    if LEAVES_EARLY:
        tl.atomic_xchg(lock, 0)
    tl.store(total, before + 1)
    if not LEAVES_EARLY:
        tl.atomic_xchg(lock, 0)


@case
def a_lock():
    total = torch.zeros(1)
    add_under_a_lock[(8,)](torch.zeros(1, dtype=torch.int32), total, False)
    assert total.item() == 8


@case
def a_lock_that_is_released_too_early():
    # expect race: offset 0 of `total`
    add_under_a_lock[(8,)](torch.zeros(1, dtype=torch.int32), torch.zeros(1), True)


@triton.jit
def last_one_sums(parts, arrived, out, N: tl.constexpr):
    tl.store(parts + tl.program_id(0), 1.0)
    if tl.atomic_add(arrived, 1) == N - 1:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, N))))
        tl.store(arrived, 0)


@case
def the_last_program_sums():
    out = torch.zeros(1)
    last_one_sums[(8,)](torch.zeros(8), torch.zeros(1, dtype=torch.int32), out, 8)
    same(out, torch.full((1,), 8.0))


@case
def a_lock_without_values():
    add_under_a_lock[(8,)](torch.zeros(1, dtype=torch.int32), without_values(1), False)


@triton.jit
def add_after_a_swap(lock, total):
    tl.atomic_cas(lock, 0, 1)
    tl.store(total, tl.load(total) + 1)


@case
def a_lock_that_is_not_waited_for_without_values():
    # expect race: offset 0 of `total`
    add_after_a_swap[(8,)](torch.zeros(1, dtype=torch.int32), without_values(1))


@triton.jit
def shift_after_a_barrier(x, out, arrived):
    own = tl.program_id(0)
    tl.store(x + own, 1.0)
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass
    tl.store(out + own, tl.load(x + (own + 1) % tl.num_programs(0)))


@case
def a_barrier_without_values():
    shift_after_a_barrier[(8,)](without_values(8), without_values(8), torch.zeros(1, dtype=torch.int32))


@case
def a_race_behind_a_barrier_without_values():
    x = without_values(8)
    # expect race: of `x`, which another program stores to
    shift_after_a_barrier[(8,)](x, x, torch.zeros(1, dtype=torch.int32))


@triton.jit
def shift_if_positive(scores, x, out, stores_surely, loads_surely):
    lanes = tl.arange(0, 4)
    at, is_positive = tl.program_id(0) * 4 + lanes, tl.load(scores + lanes) > 0
    tl.store(out + at, tl.load(x + at + 4, is_positive | (lanes < loads_surely)), is_positive | (lanes < stores_surely))


@case
def lanes_that_are_surely_on_in_a_mask_without_values():
    x = without_values(16)
    # expect race: loads from offset 4 of `x`
    shift_if_positive[(3,)](without_values(4), x, x, 2, 2)


@case
def programs_that_keep_apart_whatever_the_mask():
    shift_if_positive[(3,)](without_values(4), without_values(16), without_values(16), 2, 2)


@case
def a_store_that_may_be_masked_off():
    x = without_values(16)
    # expect undecided: cannot tell whether the programs of shift_if_positive
    shift_if_positive[(2,)](without_values(4), x, x, 0, 4)


@case
def a_load_that_may_be_masked_off():
    x = without_values(16)
    # expect undecided: cannot tell whether the programs of shift_if_positive
    shift_if_positive[(2,)](without_values(4), x, x, 4, 0)


@triton.jit
def flag_if_positive(scores, flag, step):
    tl.store(flag, 1 + step * tl.program_id(0), tl.load(scores + tl.program_id(0)) > 0)


@case
def one_flag_under_a_mask_without_values():
    flag_if_positive[(2,)](without_values(4), torch.zeros(1, dtype=torch.int32), 0)


@case
def different_values_under_a_mask_without_values():
    # expect undecided: cannot tell whether the programs of flag_if_positive
    flag_if_positive[(3,)](without_values(4), torch.zeros(1, dtype=torch.int32), 2)


@case
def different_values_under_an_uninitialised_mask():
    # expect undecided: cannot tell whether the programs of flag_if_positive
    flag_if_positive[(3,)](torch.empty(4), torch.zeros(1, dtype=torch.int32), 2)


@triton.jit
def fill_by_address(table, value):
    target = tl.load(table).to(tl.pointer_type(tl.bfloat16))
    tl.store(target + tl.arange(0, 8), tl.load(value))


def fill_on(side, table, value):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        fill_by_address[(1,)](table, value)


@case
def a_stream_uses_a_table_of_pointers_without_values():
    x, other, value = (without_values(8) for _ in range(3))
    table = torch.tensor([x.data_ptr()])
    fill_on(torch.cuda.Stream(), table, value)
    other.neg()
    # expect race: while fill_by_address on side stream
    x.neg()


@case
def a_branch_of_a_graph_uses_a_table_of_pointers():
    x, value, side = torch.ones(8, dtype=torch.bfloat16), torch.ones(1, dtype=torch.bfloat16), torch.cuda.Stream()
    table = torch.tensor([x.data_ptr()])
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        fill_on(side, table, value)
        # expect undecided: whatever a table of pointers names
        x.neg()
        torch.cuda.current_stream().wait_stream(side)
