"""CUDA's rules for the capture of a graph."""

import ctypes
import threading
import warnings

import torch
from harness import case, case_if, release_of

cuda = ctypes.CDLL("libcuda.so.1")
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def handle(owner):
    return ctypes.c_void_p(owner.cuda_stream if isinstance(owner, torch.cuda.Stream) else owner.cuda_event)


def captured(work, mode=GLOBAL):
    """Returns the error that the work gives and the one at the end. A failure would spoil torch's own capture."""
    stream, graph = torch.cuda.Stream(), ctypes.c_void_p()
    assert cuda.cudaStreamBeginCapture(handle(stream), mode) == 0
    try:
        with torch.cuda.stream(stream):
            error = work(stream)
    finally:
        ending = cuda.cudaStreamEndCapture(handle(stream), ctypes.byref(graph))
        cuda.cudaGetLastError()
    return error, ending


def recorded(stream=None):
    event = torch.cuda.Event()
    event.record(stream)
    return event


def in_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


@case
def a_stream_with_work_must_come_back():
    x, side, last = torch.ones(4), torch.cuda.Stream(), torch.cuda.Stream()
    x += 1

    def fork(stream, has_work, way_back):
        side.wait_stream(stream)
        with torch.cuda.stream(side):
            for _ in range(has_work):
                x.add_(x)
        for earlier, later in zip([side, *way_back], way_back, strict=False):
            later.wait_stream(earlier)

    assert captured(lambda stream: fork(stream, True, [])) == (None, 904)
    assert captured(lambda stream: fork(stream, True, [last])) == (None, 904)
    assert captured(lambda stream: fork(stream, True, [last, stream])) == (None, 0)
    assert captured(lambda stream: fork(stream, False, [])) == (None, 0)


@case
def a_capture_waits_for_no_work_outside_it():
    outside = recorded()
    assert captured(lambda stream: cuda.cudaStreamWaitEvent(handle(stream), handle(outside), 0)) == (905, 901)
    assert captured(lambda stream: cuda.cudaStreamWaitEvent(handle(stream), handle(outside), 1)) == (0, 0)


@case
def the_default_stream_joins_no_capture():
    def wait(stream):
        inside = recorded(stream)
        return cuda.cudaStreamWaitEvent(None, handle(inside), 0)

    assert captured(wait) == (906, 901)


@case
def the_mode_says_who_may_query_an_event():
    outside = recorded()

    def query(*_):
        return cuda.cudaEventQuery(handle(outside))

    modes = (GLOBAL, THREAD_LOCAL, RELAXED)
    assert [captured(query, mode) for mode in modes] == [(900, 901), (900, 901), (0, 0)]
    assert [captured(lambda _: in_another_thread(query), mode) for mode in modes] == [(900, 901), (0, 0), (0, 0)]


@case_if(release_of("torch") == (2, 10), "older releases have one thread here, and newer ones do not fail")
def a_threads_first_product_cannot_be_captured():
    x, out = torch.ones(3, 7), torch.ones(3, 3)

    def multiply():
        try:
            return captured(lambda _: torch.mm(x, x.T, out=out))
        except RuntimeError as error:
            return str(error)

    assert "cublasCreate" in in_another_thread(multiply)


@case
def a_warmed_up_step_is_captured_and_replayed():
    layer, x, graph, side = torch.nn.Linear(4, 4), torch.ones(2, 4), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        layer(x).sum().backward()
    layer.zero_grad()
    with torch.cuda.graph(graph):
        layer(x).sum().backward()
    graph.replay()
    assert layer.bias.grad.tolist() == [2] * 4


@case
def a_replay_draws_once_for_an_operator_with_a_fresh_buffer():
    x, graph = -torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.nn.functional.rrelu(x, training=True)
    graph.replay()
    assert -1 < y.mean() < 0


@case
def a_replay_draws_what_eager_calls_would():
    x, graph = torch.ones(2_000_000), torch.cuda.CUDAGraph()

    def step():
        return torch.nn.functional.dropout(x) + torch.rand(1)

    torch.manual_seed(1)
    expected = [step(), step(), step()]
    with torch.cuda.graph(graph):
        drawn = step()
    torch.manual_seed(1)
    for each in expected[:2]:
        graph.replay()
        assert torch.equal(drawn, each)
    assert torch.equal(step(), expected[2])


@case
def torch_warns_of_an_empty_graph():
    with warnings.catch_warnings(record=True) as caught, torch.cuda.graph(torch.cuda.CUDAGraph()):
        warnings.simplefilter("always")
    assert "The CUDA Graph is empty" in str(caught[0].message)
