"""Races between streams, and between a stream and the host, each beside the ways to order them."""

import faulthandler
import platform

import torch
import triton
import triton.language as tl
from harness import case, case_if, without_values
from torch.cuda import Event, Stream, current_stream, stream

DEFAULT_DEVICE = "cpu"


def ready(*shape):
    """A tensor that no stream is at work on."""
    tensor = torch.ones(shape, device="cuda")
    torch.cuda.synchronize()
    return tensor


def pinned(size=256):
    return torch.zeros(size).pin_memory()


@case
def a_tensor_from_before_the_first_stream():
    x = torch.ones(8, device="cuda")
    with stream(Stream()):
        # expect race: wait for the default stream in between, with `wait_stream`
        x.mul_(5)


@case
def a_write_after_a_read():
    x = ready(8)
    with stream(Stream()):
        x.sum()
    # expect race: aten.zero_ on the default stream writes a tensor float32[8] while aten.sum
    x.zero_()


@case
def reads_on_two_streams():
    x = ready(8)
    with stream(Stream()):
        x.sum()
    x.sum()


@case
def every_way_to_wait():
    side, between = Stream(), Stream()

    def through_a_third_stream():
        between.wait_stream(side)
        current_stream().wait_stream(between)

    def within_the_stream(fetch):
        with stream(side):
            fetch(torch.ones(1, device="cuda"))

    def a_generic_event():
        event = torch.Event("cuda")
        event.record(torch.Stream(side.stream_id, side.device_index, side.device_type))
        assert event.query()

    for wait in (
        lambda: current_stream().wait_stream(side),
        lambda: side.record_event().wait(),
        lambda: side.record_event().synchronize(),
        lambda: side.record_event().query(),
        side.query,
        side.synchronize,
        torch.cuda.synchronize,
        through_a_third_stream,
        a_generic_event,
        *(lambda fetch=fetch: within_the_stream(fetch) for fetch in (float, torch.nonzero, torch.Tensor.cpu, repr)),
    ):
        x = ready(8)
        with stream(side):
            x.add_(1)
        wait()
        x.add_(1)


@case
def a_call_of_a_library_is_no_wait():
    x = ready(8)
    with stream(Stream()):
        x.add_(x.dot(x) + x.erfinv())
        torch.conv1d(x[None], x[None, None])
    # expect race
    x.sum()


@case
def an_event_that_was_recorded_too_early():
    x, side = ready(8), Stream()
    event = side.record_event()
    with stream(side):
        x.add_(1)
    event.wait()
    # expect race
    x.sum()


@case
def views_that_interleave():
    x = ready(64, 8)
    with stream(Stream()):
        x[:, :4].add_(1)
    x[:, 4:].add_(1)


@case
def views_that_overlap():
    x = ready(64, 8)
    with stream(Stream()):
        x[:, :4].add_(1)
    # expect race: writes a tensor float32[8]
    x[63].add_(1)


@case
def rows_that_indices_choose():
    cache, rows = ready(8, 4), ready(1).long()
    torch.cuda.synchronize()
    with stream(Stream()):
        cache.index_fill_(0, rows, 0)
    # expect undecided
    cache[0].sum()


def read_on_a_side_stream_and_free(protect):
    # A size of its own makes the allocator hand out the same block again.
    torch.cuda.empty_cache()
    side, x, other = Stream(), ready(3 << 20), ready(5 << 20)
    with stream(side):
        x.sum(), other.sum()
    other.record_stream(side)
    protect(x, side)
    address = x.data_ptr()
    del other
    torch.empty(5 << 20, device="cuda")
    del x
    return address


@case
def memory_that_is_reused():
    address = read_on_a_side_stream_and_free(lambda x, side: None)
    # expect race: call the first tensor's `record_stream`
    assert torch.zeros(3 << 20, device="cuda").data_ptr() == address


@case
def memory_that_is_reused_after_record_stream():
    address = read_on_a_side_stream_and_free(torch.Tensor.record_stream)
    assert torch.zeros(3 << 20, device="cuda").data_ptr() == address


def copy_out_on_a_side_stream_and_free():
    torch.cuda.empty_cache()
    side, x = Stream(), ready(3 << 20)
    with stream(side):
        return x.to("cpu", non_blocking=True), side, x.data_ptr()


@case
def memory_that_is_reused_under_a_copy_that_nobody_keeps():
    address = copy_out_on_a_side_stream_and_free()[2]
    assert torch.zeros(3 << 20, device="cuda").data_ptr() == address


@case
def memory_that_is_reused_under_a_copy_that_is_kept():
    _copy, _, address = copy_out_on_a_side_stream_and_free()
    # expect race: call the first tensor's `record_stream`
    assert torch.zeros(3 << 20, device="cuda").data_ptr() == address


@case
def memory_that_is_reused_under_a_copy_that_was_passed_on():
    copy, side, address = copy_out_on_a_side_stream_and_free()
    with stream(side):
        _kept = copy[:8].to("cuda", non_blocking=True)
    del copy
    # expect race: call the first tensor's `record_stream`
    assert torch.zeros(3 << 20, device="cuda").data_ptr() == address


@case
def backward_on_two_streams():
    weight, side = ready(16, 16).requires_grad_(), Stream()
    for _ in range(3):
        hidden = weight @ weight
        side.wait_stream(current_stream())
        with stream(side):
            branch = hidden.sin()
        hidden.record_stream(side)
        current_stream().wait_stream(side)
        branch.record_stream(current_stream())
        (branch + hidden.cos()).sum().backward()


@case
def a_copy_between_cards():
    x = torch.ones(8, device="cuda:0")
    y = x.to("cuda:1", non_blocking=True)
    x.zero_(), y.add_(1)


@case
def floats_without_values():
    with torch.device("cuda"):
        x = without_values(8)
    with stream(Stream()):
        # expect race
        x + 1


@case
def a_stream_that_sleeps():
    torch.cuda._sleep(10**10)
    event = current_stream().record_event()
    assert not event.query()
    event.synchronize()
    assert current_stream().query()


@triton.jit
def fill(x, start, N: tl.constexpr):
    tl.store(x + start + tl.program_id(0) * N + tl.arange(0, N), 2.0)


@triton.jit
def count(x):
    tl.atomic_add(x, 1.0)


@case
def kernels_on_halves_of_one_tensor():
    x, total = ready(64), ready(1)
    with stream(Stream()):
        fill[(2,)](x, 0, 16), count[(2,)](total)
    fill[(2,)](x, 32, 16), count[(2,)](total)


@case
def kernels_on_the_same_elements():
    x = ready(64)
    with stream(Stream()):
        fill[(2,)](x, 0, 16)
    # expect race: fill on the default stream writes `x` while fill on side stream
    fill[(2,)](x, 16, 16)


# The host


@case
def numpy_rewrites_a_pinned_buffer():
    buffer = pinned()
    array = buffer.numpy()
    buffer.cuda(non_blocking=True)
    assert array.sum() == 0
    # expect race: the host writes a pinned tensor float32[256]
    array[17] = 1


@case
def threads_rewrite_a_large_pinned_buffer():
    buffer = pinned(1 << 22)
    buffer[-1024:].cuda(non_blocking=True)
    # expect race: the host writes a pinned tensor
    buffer.fill_(1)


@case
def the_host_reads_a_copy_that_does_not_block():
    result = ready(4).to("cpu", non_blocking=True)
    # expect race: call `synchronize()` on the default stream
    result.tolist()


@case_if(platform.machine() == "x86_64", "only x86 can watch a part of a page")
def halves_of_a_pinned_buffer():
    halves, events = pinned(64).chunk(2), [Event(), Event()]
    for step in range(4):
        events[step % 2].synchronize()
        halves[step % 2].fill_(step)
        halves[step % 2].cuda(non_blocking=True)
        events[step % 2].record()
    # expect race
    halves[0].fill_(9)


@case
def a_copy_stays_in_flight_behind_many_that_have_ended():
    buffer, other, x = pinned(), pinned(1 << 12), ready(1 << 12)
    with stream(Stream()):
        buffer.cuda(non_blocking=True)
    for _ in range(4200):
        x.copy_(other, non_blocking=True)
    current_stream().synchronize()
    # expect race: the host writes a pinned tensor float32[256]
    buffer.zero_()


@case
def only_one_of_two_copies_is_awaited():
    buffer = pinned()
    with stream(Stream()):
        buffer.cuda(non_blocking=True)
    buffer.cuda(non_blocking=True)
    current_stream().synchronize()
    # expect race: the host writes a pinned tensor float32[256]
    buffer.zero_()


@case
def a_copy_stays_in_flight_behind_one_that_reads_its_result():
    result = ready(4).to("cpu", non_blocking=True)
    result.cuda(non_blocking=True)
    # expect race: the host uses a pinned tensor float32[4]
    result.tolist()


@case
def copies_that_need_no_wait():
    pageable, buffer, x = torch.zeros(8), pinned(8), ready(8)
    for _ in range(3):
        pageable.fill_(1).cuda(non_blocking=True)
        pageable.copy_(x, non_blocking=True).sum()
        buffer.fill_(1).cuda()
        pinned(8).fill_(1).cuda(non_blocking=True)
    buffer.copy_(x, non_blocking=True).cuda(non_blocking=True)
    buffer.copy_(x, non_blocking=True)
    x[0].item()
    assert buffer.tolist() == [1] * 8


@case
def pinned_temporaries_order_nothing():
    buffer = pinned()
    buffer.cuda(non_blocking=True)
    for size in (3, 5, 7):
        pinned(size).cuda(non_blocking=True)
    faulthandler.enable()
    # expect race
    buffer.zero_()


@case
def a_loader_that_pins():
    data = torch.utils.data.TensorDataset(torch.arange(64.0).view(32, 2))
    loader = torch.utils.data.DataLoader(data, 2, pin_memory=True)
    assert sum(batch.cuda(non_blocking=True).sum() for (batch,) in loader) == 2016


# Graphs


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


@case
def a_graph_reads_a_pinned_buffer():
    buffer, x = pinned(8), ready(8)
    graph = captured(lambda: x.copy_(buffer, non_blocking=True))
    buffer.fill_(1)
    graph.replay()
    # expect race: the host writes a pinned tensor
    buffer.fill_(2)


@case
def a_replay_on_another_stream():
    x = ready(8)
    graph = captured(lambda: x.add_(1))
    with stream(Stream()):
        graph.replay()
    # expect race
    x.sum()


@case
def branches_of_a_graph():
    x, side = ready(8), Stream()

    def work():
        side.wait_stream(current_stream())
        with stream(side):
            x.add_(1)
        # expect race
        x.sum()
        current_stream().wait_stream(side)

    captured(work)


@case
def a_graph_on_a_weight_that_was_replaced():
    weights, out = [ready(7 << 20)], ready(1)
    graph = captured(lambda: out.copy_(weights[0][:4].sum()))
    graph.replay()
    address = weights.pop().data_ptr()
    other = ready(7 << 20)
    assert other.data_ptr() == address
    # expect race: whose memory was freed and now belongs to another tensor
    graph.replay()
