"""Tensor descriptors on an H100, where TMA moves their tiles."""

import contextvars

import torch
import triton
import triton.language as tl
from harness import case_if, release_of, same

case = case_if(release_of("triton") >= (3, 5), "descriptors cannot be rewritten as pointers")
requested = []


def allocate(size, alignment, stream):
    requested.append(size)
    return torch.empty(size, dtype=torch.int8)


@triton.jit
def double(x, rows, columns, stride, row, column):
    tiles = tl.make_tensor_descriptor(x, [rows, columns], [stride, 1], [16, 16])
    where = [row + 16 * tl.program_id(0), column]
    tiles.store(where, tiles.load(where) * 2)


def with_scratch_memory(launch, *arguments):
    context = contextvars.copy_context()
    context.run(triton.set_allocator, allocate)
    context.run(launch, *arguments)


def doubled(x, row=0, column=0, programs=1):
    with_scratch_memory(double[(programs,)], x, *x.shape, x.stride(0), row, column)
    return x


@case
def no_allocator():
    # expect RuntimeError: no allocator was set
    double[(1,)](torch.ones(16, 16), 16, 16, 16, 0, 0)


@case
def a_tile_past_the_edge_is_clipped():
    x = doubled(torch.ones(20, 32).half(), column=24, programs=2)
    same(x, (1 + (torch.arange(32) >= 24)).half().expand(20, 32))
    assert requested[-1] == 2 * 128


@case
def base():
    # expect misaligned-address: whose base is not aligned to 16 bytes
    doubled(torch.ones(16, 32).half()[:, 1:])


@case
def stride():
    # expect misaligned-address: the stride 20 in dimension 0; TMA needs a multiple of 8 elements
    doubled(torch.ones(16, 20).half())


@case
def last_offset():
    # expect illegal-instruction: the last offset 2; TMA needs a multiple of 4 elements
    doubled(torch.ones(16, 32), column=2)


@case
def negative_store():
    # expect illegal-instruction: stores at the offset -8
    doubled(torch.ones(16, 32), row=-8)


@case
def last_offset_without_values():
    x = torch.empty(2**20, 256)
    doubled(x, programs=2**16)
    # expect illegal-instruction: the last offset 6
    doubled(x, column=6, programs=2**16)


@triton.jit
def first_tile(tiles, out, column):
    tl.store(out + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16), tiles.load([-4, column]))


@case
def a_descriptor_from_the_host():
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, out = torch.randn(16, 32), torch.ones(16, 16)
    first_tile[(1,)](TensorDescriptor.from_tensor(x, [16, 16]), out, 4)
    same(out, torch.cat([torch.zeros(4, 16), x[:12, 4:20]]))
    # expect illegal-instruction: the last offset 5
    first_tile[(1,)](TensorDescriptor.from_tensor(x, [16, 16]), out, 5)


@triton.jit
def second_matrix(x, out):
    tile = tl.make_tensor_descriptor(x, [2, 16, 16], [256, 16, 1], [1, 16, 16]).load([1, 0, 0]).reshape(16, 16)
    tl.store(out + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16), tile)


@case
def a_load_that_drops_a_dimension():
    x, out = torch.randint(99, (2, 16, 16)).int(), torch.zeros(16, 16).int()
    with_scratch_memory(second_matrix[(1,)], x, out)
    same(out, x[1])
