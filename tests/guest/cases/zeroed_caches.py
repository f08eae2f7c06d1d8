"""A cache that fills the card, is zeroed, and is then barely written."""

import ctypes
import gc
import re
from pathlib import Path

import torch
import triton
import triton.language as tl
from harness import case, has_values, without_values

SLOTS, WIDTH = 36 << 20, 1024
LAST = SLOTS - 1


def new_cache():
    """It takes 72 GiB, so that of the last case must be gone."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.zeros(SLOTS, WIDTH, dtype=torch.bfloat16)


def resident_mib():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@triton.jit
def store_rows(cache, rows, slots, WIDTH: tl.constexpr):
    columns, token = tl.arange(0, WIDTH), tl.program_id(0)
    tl.store(cache + tl.load(slots + token) * WIDTH + columns, tl.load(rows + token * WIDTH + columns))


@triton.jit
def add_one(cache, WIDTH: tl.constexpr):
    places = cache + tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    tl.store(places, tl.load(places) + 1)


@case
def operators_keep_its_values_at_the_cost_of_what_they_write():
    before, cache, slots = resident_mib(), new_cache(), torch.tensor([3, LAST])
    cache[slots] = torch.full((2, WIDTH), 2.0, dtype=cache.dtype)
    cache.index_copy_(0, slots - 1, cache[slots] + 1)
    cache[7].add_(5)
    assert cache[torch.tensor([2, 3, 4, 7, LAST - 1, LAST]), 0].tolist() == [3, 2, 0, 5, 3, 2]
    assert resident_mib() - before < 200


@case
def a_kernel_that_writes_a_few_slots_keeps_them():
    cache, rows = new_cache(), torch.randn(2, WIDTH, dtype=torch.bfloat16)
    store_rows[(2,)](cache, rows, torch.tensor([LAST, 5]), WIDTH)
    assert torch.equal(cache[torch.tensor([LAST, 5])], rows)


@case
def bytes_that_are_viewed_as_floats_keep_them():
    torch.cuda.empty_cache()
    cache = torch.zeros(2 * SLOTS * WIDTH, dtype=torch.int8).view(torch.bfloat16).view(SLOTS, WIDTH)
    cache[torch.tensor([LAST])] = 4.0
    assert cache[LAST - 1 :, 0].tolist() == [0, 4]


@case
def uninitialised_padding_costs_no_shadow():
    before, cache, padding = resident_mib(), new_cache(), torch.empty(1, WIDTH, dtype=torch.bfloat16)
    cache[torch.tensor([0])] = padding
    cache[1].copy_(padding[0] * 2)
    store_rows[(1,)](cache, padding, torch.tensor([2]), WIDTH)
    assert has_values(cache)
    assert resident_mib() - before < 200


@case
def a_slot_past_its_end():
    cache, rows = new_cache(), torch.ones(1, WIDTH, dtype=torch.bfloat16)
    # expect illegal-address: stores to offset 38654705664 of `cache`
    store_rows[(1,)](cache, rows, torch.tensor([SLOTS]), WIDTH)


@case
def whatever_goes_through_all_of_it_computes_nothing():
    before = resident_mib()
    for use in (lambda cache: cache.add_(1), lambda cache: cache.sum(), lambda cache: add_one[(SLOTS,)](cache, WIDTH)):
        use(cache := new_cache())
        assert not has_values(cache)
        del cache
    assert resident_mib() - before < 500
    torch.cuda.empty_cache()


@case
def a_launch_that_left_its_layer_is_checked_again_for_the_last_layer():
    layers, rows, slots = without_values(3, 4, WIDTH), without_values(1, WIDTH), torch.tensor([4])
    store_rows[(1,)](layers[0], rows, slots, WIDTH)
    store_rows[(1,)](layers[1], rows, slots, WIDTH)
    # expect illegal-address: stores to offset 4096 of `cache`
    store_rows[(1,)](layers[2], rows, slots, WIDTH)


@triton.jit
def clear_at(addresses, offset):
    tl.store(tl.load(addresses).to(tl.pointer_type(tl.int8)) + offset, 0)


@case
def a_cache_that_grows_within_reserved_addresses():
    """The program maps the first two of four granules itself, as vLLM does."""
    driver, granule = ctypes.CDLL("libcuda.so.1"), 2 << 20
    start, handle, size = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_size_t(granule)
    assert driver.cuMemAddressReserve(ctypes.byref(start), ctypes.c_size_t(4 * granule), None, None, None) == 0
    for number in range(2):
        assert driver.cuMemCreate(ctypes.byref(handle), size, (ctypes.c_int * 8)(1, 0, 1, 0), None) == 0
        assert driver.cuMemMap(ctypes.c_uint64(start.value + number * granule), size, None, handle, None) == 0
    clear_at[(1,)](torch.tensor([start.value]), 2 * granule - 1)
    # expect illegal-address: stores to offset 4194304
    clear_at[(1,)](torch.tensor([start.value]), 2 * granule)
