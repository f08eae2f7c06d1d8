"""Atomics, locks, and pointers that are chosen, cast, described or read from a table."""

import torch
import triton
import triton.language as tl
from executors.descriptors import with_scratch_memory
from harness import case, case_if, release_of, same


@triton.jit
def count(indices, counts, HOW: tl.constexpr):
    pointers = counts + tl.load(indices + tl.arange(0, 8))
    if HOW == "add":
        tl.atomic_add(pointers, 1)
    elif HOW == "max":
        tl.atomic_max(pointers, tl.arange(0, 8).to(tl.float32) - 4)
    else:
        tl.atomic_cas(pointers, tl.zeros([8], tl.int32), tl.full([8], 7, tl.int32))


INDICES = torch.tensor([0, 1, 1, 3, 3, 3, 0, 1], device="cuda")


@case
def atomics():
    for dtype in (torch.int32, torch.float32, torch.float16, *[torch.bfloat16] * (release_of("triton") >= (3, 4))):
        counts = torch.zeros(4, dtype=dtype)
        count[(2,)](INDICES, counts, "add")
        assert counts.tolist() == [4, 6, 0, 6]
    largest, swapped = torch.full((4,), -9.0), torch.tensor([0, 2, 0, 0], dtype=torch.int32)
    count[(1,)](INDICES, largest, "max")
    count[(1,)](INDICES, swapped, "cas")
    assert (largest.tolist(), swapped.tolist()) == ([2, 3, -9, 1], [7, 2, 0, 7])


@case
def atomic_add_overruns():
    # expect illegal-address: does an atomic on offset 3 of `counts`
    count[(1,)](INDICES, torch.zeros(3), "add")


@case
def atomic_cas_overruns():
    # expect illegal-address: does an atomic on offset 3 of `counts`
    count[(1,)](INDICES, torch.zeros(3, dtype=torch.int32), "cas")


@triton.jit
def take_turns(lock, total, WAIT_FOR_LAST: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if WAIT_FOR_LAST:
        while tl.load(total, volatile=True) == 0:
            pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0)


@case
def lock():
    total = torch.zeros(1)
    take_turns[(5,)](torch.zeros(1, dtype=torch.int32), total, False)
    assert total.item() == 5


@case
def waits_for_another_program():
    # expect unsupported: waits for ever, as all its programs wait
    take_turns[(2,)](torch.zeros(1, dtype=torch.int32), torch.zeros(1), True)


@triton.jit
def through_table(table, y, byte_offset, BLOCK: tl.constexpr):
    source = (tl.load(table + tl.program_id(0)) + byte_offset).to(tl.pointer_type(tl.float32))
    tl.store(y + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.load(source + tl.arange(0, BLOCK)))


@triton.jit
def either(pair, y, split):
    offsets = tl.arange(0, 16)
    tl.store(y + offsets, tl.load(tl.where(offsets < split, pair[0] + offsets, pair[1] + offsets - split)))


@triton.jit
def as_words(x, y, start):
    address = x.to(tl.int64) + start
    tl.store(y, tl.load(address.to(tl.pointer_type(tl.int32))))


PARTS = [torch.randn(8, device="cuda"), torch.randn(8, device="cuda")]
TABLE = torch.tensor([part.data_ptr() for part in PARTS], device="cuda")


@case
def pointer_table():
    y = torch.zeros(16)
    through_table[(2,)](TABLE, y, 0, 8)
    same(y, torch.cat(PARTS))


@case
def pointer_table_overruns():
    # expect illegal-address: offset 8 of a tensor that was passed by its address
    through_table[(2,)](TABLE, torch.zeros(32), 0, 16)


@case
def pointer_table_into_its_neighbour():
    # expect illegal-address: passed by its address, which has 8 elements
    through_table[(1,)](TABLE, torch.zeros(8), int(TABLE[1] - TABLE[0]), 8)


@case
def null_pointer():
    # expect illegal-address: loads from a null pointer
    through_table[(1,)](torch.tensor([0]), torch.zeros(8), 0, 8)


@case
def pointer_from_nowhere():
    # expect unsupported: cannot be traced
    through_table[(1,)](torch.tensor([1 << 50]), torch.zeros(8), 0, 8)


@case_if(release_of("triton") >= (3, 3), "needs Triton 3.3")
def chosen_pointers():
    y = torch.zeros(16)
    either[(1,)](tuple(PARTS), y, 8)
    same(y, torch.cat(PARTS))


@case_if(release_of("triton") >= (3, 3), "needs Triton 3.3")
def chosen_pointer_overruns():
    # expect illegal-address: offset 8 of `pair[1]`
    either[(1,)](tuple(PARTS), torch.zeros(16), 7)


@case
def cast_pointer():
    x, y = torch.arange(8, dtype=torch.int8), torch.zeros(1, dtype=torch.int32)
    as_words[(1,)](x, y, 4)
    same(y, x.view(torch.int32)[1:])


@case
def cast_pointer_overruns():
    # expect illegal-address: offset 4 of `x`, which has 7 elements
    as_words[(1,)](torch.zeros(7, dtype=torch.int8), torch.zeros(1), 4)


@case
def misaligned():
    # expect misaligned-address: as_words loads from byte 2 of `x` in pieces of 4 bytes
    as_words[(1,)](torch.zeros(8, dtype=torch.int8), torch.zeros(1), 2)


def described(x):
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(x, [4, 8])


@triton.jit
def copy_described(source, y, rows):
    target = tl.make_tensor_descriptor(y, [rows, 8], [8, 1], [4, 8])
    target.store([tl.program_id(0) * 4, 0], source.load([tl.program_id(0) * 4, 0]))


@case_if(release_of("triton") >= (3, 4), "needs Triton 3.4")
def descriptors():
    x, y = torch.randn(6, 8), torch.zeros(6, 8)
    with_scratch_memory(copy_described[(2,)], described(x), y, 6)
    same(y, x)


@case_if(release_of("triton") >= (3, 4), "needs Triton 3.4")
def descriptor_overruns():
    # expect illegal-address: stores to offset 48 of `y`
    with_scratch_memory(copy_described[(2,)], described(torch.randn(6, 8)), torch.zeros(6, 8), 7)
