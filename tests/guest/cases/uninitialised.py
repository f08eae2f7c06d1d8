"""Uninitialised memory: every way to allocate it, to carry it about, and to use it."""

import copy
import io
import math
import reprlib

import numpy as np
import torch
import triton
import triton.language as tl
from harness import case, case_if, release_of, same

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float8_e4m3fn),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
)


@triton.jit
def fill(x, n):
    offsets = tl.arange(0, 16)
    tl.store(x + offsets, 1, mask=offsets < n)


@triton.jit
def total(x, y, n):
    offsets = tl.arange(0, 16)
    tl.store(y, tl.sum(tl.where(offsets < n, tl.exp(tl.load(x + offsets).to(tl.float32) - 1), 0)))


@triton.jit
def lookup(table, indices, y, BRANCH: tl.constexpr):
    if BRANCH:
        if tl.load(indices + 12) > 0:
            tl.store(y, 1)
    else:
        offsets = tl.arange(0, 16)
        tl.store(y + offsets, tl.load(table + tl.load(indices + offsets)))


def half_written(dtype=torch.float32):
    buffer = torch.empty(16, dtype=dtype)
    buffer[:8] = torch.ones(8).to(dtype)
    return buffer


def is_marked(element):
    try:
        element.item()
    except RuntimeError as error:
        return "[uninitialised-read]" in str(error)
    return False


@case
def every_dtype_is_marked():
    for dtype in DTYPES:
        x, copied = half_written(dtype), half_written(dtype).clone()
        assert list(map(is_marked, (x[7], x[8], copied[7], copied[8]))) == [False, True] * 2, dtype


@case
def every_way_to_allocate_marks():
    like = torch.ones(2, 3)
    made = [
        torch.empty_like(like),
        torch.empty_strided((2, 3), (1, 2)),
        torch.empty_permuted((2, 3), (1, 0)),
        like.new_empty(2, 3),
        like.new_empty_strided((2, 3), (3, 1)),
        like.new(2, 3),
        torch.nn.Linear(3, 2, device="meta").to_empty(device="cuda").weight,
        torch.ones(0).set_(torch.UntypedStorage(24, device="cuda")).view(2, 3),
        getattr(torch, "em" + "pty")(2, 3),
    ]
    assert [is_marked(each[1, 2]) for each in made] == [True] * len(made)


@case
def a_tensor_that_grows_keeps_what_it_had():
    x = torch.ones(4).resize_(8)
    assert (x[3].item(), is_marked(x[4])) == (1, True)


@case
def a_storage_that_is_allocated_again_is_marked():
    x = torch.ones(4)
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(16)
    assert is_marked(x[0])


@case
def real_data_is_never_taken_for_a_mark():
    for dtype in (torch.uint8, torch.int8):
        x = torch.empty(300, dtype=dtype)
        x[:256] = torch.arange(256).to(dtype)
        assert x.cpu()[:256].long().abs().sum() > 0
    x = half_written()
    x[0] = math.nan
    assert (x + 1)[:8].isnan().sum().item() == 1


@case
def masked_in_a_kernel():
    y = torch.empty(1)
    total[(1,)](half_written(), y, 8)
    assert y.item() == 8


@case
def masked_by_torch():
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.int8):
        x, is_valid = half_written(dtype), torch.arange(16) < 8
        assert (x * 2)[:8].sum().item() == torch.where(is_valid, x + 1, 0).sum().item() == 16
        assert x.clone()[is_valid].tolist() == [1] * 8
        assert x.mul_(3).masked_fill_(~is_valid, 0).sum().item() == 24


@case
def written_later():
    x = half_written()
    x[8:12:2], x[9:12:2] = 2, 2
    x.index_copy_(0, torch.arange(12, 16), torch.zeros(4))
    assert x.sum().item() == 16


@case
def a_kernel_writes_only_its_own_lanes():
    x = torch.empty(16, dtype=torch.int8)
    fill[(1,)](x, 9)
    assert (x[:9].sum().item(), is_marked(x[9])) == (9, True)


@case
def copies_to_the_host_are_no_use():
    x = half_written()
    assert x.cpu()[:8].mean() == x.cpu().numpy()[:8].mean() == (x.cpu().double() * 1)[:8].mean() == 1
    assert x.tolist()[:8] == x.cpu().tolist()[:8] == x.cpu().cuda()[:8].tolist() == [1] * 8
    same(copy.deepcopy(x.cpu())[:8], torch.ones(8, device="cpu"))
    torch.save({"on the card": x, "on the host": x.cpu()}, io.BytesIO())


@case
def a_copy_on_the_host_can_be_written_there():
    for write in (lambda x: x[8:].zero_(), lambda x: np.copyto(x.numpy()[8:], 0)):
        x = half_written().cpu()
        write(x)
        assert x.sum().item() == x.cuda().sum().item() == 8


@case
def a_fresh_buffer_may_be_printed():
    x = torch.empty(4)
    assert "size=(4,)" in repr(x) + str(x.cpu()) + f"{x[:4]}"


@case
def a_traceback_may_print_anything():
    assert "..." in reprlib.repr(half_written() + 1)


@case
def reaches_item():
    product = half_written(torch.bfloat16).view(4, 4) @ torch.ones(4, 4).bfloat16()
    # expect uninitialised-read: the host reads a value that comes from memory that was never written: `buffer`, the bf
    product.float().mean().item()


@case
def a_result_is_printed():
    # expect uninitialised-read: `buffer`, the float32[16] allocated at uninitialised.py:
    repr(half_written())


@case
def is_compared():
    # expect uninitialised-read: `buffer`
    bool((half_written() < -1).any())


@case
def passes_through_a_kernel():
    y = torch.zeros(1)
    total[(1,)](half_written(torch.float16), y, 9)
    # expect uninitialised-read: `buffer`, the float16[16]
    y.tolist()


@case
def is_an_accumulator():
    x = torch.empty_like(torch.ones(4))
    x += 1
    on_the_host = x.cpu()
    # expect uninitialised-read: `x`, the float32[4]
    on_the_host.mean().item()


@case
def is_compared_on_the_host():
    # expect uninitialised-read: `buffer`
    bool((half_written().cpu().reshape(4, 4).T.contiguous() < 2).all())


@case
def is_compared_by_numpy():
    # expect uninitialised-read: `buffer`
    np.testing.assert_allclose(half_written().cpu().numpy(), 1)


@case
def is_summed_as_a_list():
    values = half_written(torch.int32).tolist()
    # expect uninitialised-read: `buffer`
    sum(values)


@case
def goes_to_the_host_and_back():
    # expect uninitialised-read: `buffer`
    half_written().cpu().cuda().sum().item()


@case
def leaves_for_another_library():
    # expect unsupported: cannot check what another library does
    np.asarray(half_written().cpu())


@case
def is_a_kernels_address():
    # expect uninitialised-read: lookup loads from an address that depends on memory that was never written
    lookup[(1,)](torch.zeros(10), half_written(torch.int32), torch.zeros(16), False)


@case
def is_a_kernels_branch():
    # expect uninitialised-read: lookup branches on a value that depends on memory that was never written
    lookup[(1,)](torch.zeros(10), half_written(torch.int32), torch.zeros(16), True)


@case
def is_an_index():
    # expect uninitialised-read: an index of aten.index.Tensor comes from
    torch.zeros(4)[half_written(torch.int64)]


@case_if(release_of("torch") >= (2, 9), "older releases have no grouped product")
def no_group_has_written_the_row():
    x, weights = torch.ones(64, 64).bfloat16(), torch.ones(2, 64, 64).bfloat16()
    y = torch._grouped_mm(x, weights.mT, offs=torch.tensor([16, 32]).int())
    assert y[:32].sum().item() > 0
    # expect uninitialised-read: `y`, the bfloat16[64, 64]
    (y * (torch.arange(64) < 32)[:, None]).sum().item()


@case
def a_graph_allocates_afresh_in_each_replay():
    count, graph = torch.tensor([16]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        buffer = torch.empty(16)
        result = torch.where(torch.arange(16) < count, 1.0, buffer).sum()
        del buffer
    graph.replay()
    assert result.item() == 16
    count.fill_(15)
    graph.replay()
    # expect uninitialised-read: `buffer`
    result.item()


def one_and_anything():
    x = torch.empty(2, device="cuda")
    x[0] = 1
    return x


@case
def a_test_of_equality():
    assert (one_and_anything() == 1)[0]
    assert not torch.equal(one_and_anything(), torch.full((2,), 15.0, device="cuda"))
    # expect uninitialised-read
    assert one_and_anything().sum() != 15


@case
def a_test_of_equality_of_whole_tensors():
    # expect uninitialised-read
    torch.equal(one_and_anything(), torch.ones(2, device="cuda"))
