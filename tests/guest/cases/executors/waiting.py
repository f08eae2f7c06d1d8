"""Programs that wait for one another."""

import torch
import triton
import triton.language as tl
from harness import case


@triton.jit
def barrier(counter, round):
    tl.atomic_add(counter, 1)
    while tl.atomic_add(counter, 0) < round * tl.num_programs(0):
        pass


@triton.jit
def rotate_twice(x, y, counter, shift):
    own, count = tl.program_id(0), tl.num_programs(0)
    tl.store(x + own, own)
    barrier(counter, 1)
    tl.store(y + own, tl.load(x + (own + 1) % count))
    barrier(counter, 2)
    tl.store(x + own, tl.load(y + (own + 1) % count + shift))


def rotated(count, shift=0, **options):
    x, y, counter = (torch.zeros(size, dtype=torch.int32) for size in (count, count, 1))
    rotate_twice[(count,)](x, y, counter, shift, **options)
    return x.tolist()


@case
def barriers_of_the_whole_grid():
    assert rotated(6) == [2, 3, 4, 5, 0, 1]


@case
def a_fault_after_a_barrier():
    # expect illegal-address: loads from offset 7 of `y`
    rotated(6, shift=2)


@case
def a_barrier_of_more_programs_than_the_card_holds():
    # expect unsupported: waits for ever, as the card holds only 264 of its 300 programs at once
    rotated(300, num_warps=32)


@triton.jit
def in_reverse(turn, order):
    own = tl.program_id(0)
    tries = 0
    while tl.atomic_cas(turn, own, -1) != own:
        tries += 1
    tl.store(order + tl.num_programs(0) - 1 - own, own + 0 * tries)
    tl.atomic_xchg(turn, own - 1)


@case
def a_lock_that_later_programs_get_first():
    order = torch.zeros(4, dtype=torch.int32)
    in_reverse[(4,)](torch.tensor([3], dtype=torch.int32), order)
    assert order.tolist() == [3, 2, 1, 0]
