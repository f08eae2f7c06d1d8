"""Each condition of memory on each launch path. A path copies or computes `x` into a tensor that it returns."""

import ctypes

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from flash_attn import flash_attn_func
from harness import has_values, record, without_values

# Large enough for a segment of its own, which `empty_cache` can give back to the driver.
SHAPE = (2048, 16, 4, 64)
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)


@triton.jit
def double(x, y):
    offsets = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(y + offsets, tl.load(x + offsets) * 2)


def operator(x, y):
    return torch.add(x, y, out=y)


def triton_kernel(x, y):
    double[(y.numel() // 4096,)](x, y)
    return y


def package_call(x, y):
    return flash_attn_func(y[:1], y[:1], x[:1] if x.data_ptr() else x)


def collective(x, y):
    dist.all_gather_into_tensor(y, x)
    return y


def copy(x, y):
    return y.copy_(x)


def raw_copy(x, y):
    from _lab_guest.device.library import load

    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (y, x)]
    load().cudaMemcpy(*pointers, ctypes.c_size_t(y.nbytes), 3)
    return y


def ones():
    return torch.ones(SHAPE, dtype=torch.half)


def sound():
    return ones()


def freed():
    x = ones()
    x.untyped_storage().resize_(0)
    return x


def other_card():
    # A copy to that card would turn peer access on.
    x = torch.ones(SHAPE, dtype=torch.half, device="cuda:1")
    torch.cuda.synchronize(1)
    return x


def uninitialised():
    return torch.empty(SHAPE, dtype=torch.half)


def missing_values():
    return without_values(*SHAPE, dtype=torch.half)


class NoValues(Exception):
    pass


def read(result):
    result.flatten()[0].item()
    if not has_values(result):
        raise NoValues


def run(path, condition):
    read(path(condition(), ones()))


def replay(path, condition):
    x, y, graph = (sound if condition is freed else condition)(), ones(), torch.cuda.CUDAGraph()
    # A copy between cards also uses the other card's stream, and a default stream cannot join a capture.
    with torch.cuda.stream(torch.cuda.Stream(1)), torch.cuda.device(0), torch.cuda.graph(graph):
        result = path(x, y).flatten()[:4] * 2
    if condition is freed:
        del x
        torch.cuda.empty_cache()
    graph.replay()
    read(result)


for condition in (sound, freed, other_card, uninitialised, missing_values):
    for path in (operator, triton_kernel, package_call, collective, copy, raw_copy):
        torch.cuda.empty_cache()
        record(f"{path.__name__} {condition.__name__}", lambda: run(path, condition))  # noqa: B023
        if path is not raw_copy:
            record(f"replayed {path.__name__} {condition.__name__}", lambda: replay(path, condition))  # noqa: B023
