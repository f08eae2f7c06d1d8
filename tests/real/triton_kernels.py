# /// script
# [tool.lab]
# environment = "cu128-torch2.10"
# ///
"""Small kernels, right and wrong. Prints what became of each case: "ok", or the exception that it raised."""

import json
import os

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = os.environ["LAB_DEVICE"]
torch.set_default_device(DEVICE)
torch.manual_seed(0)
outcomes = {}
same = torch.testing.assert_close
exp = tl.exp


def case(function):
    try:
        function()
        outcomes[function.__name__] = "ok"
    except Exception as error:
        outcomes[function.__name__] = f"{type(error).__name__}: {error}"


def meta(*shape, dtype=torch.int8):
    return torch.empty(shape, dtype=dtype, device="meta")


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr, MASKED: tl.constexpr = True):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MASKED:
        tl.store(y + offsets, tl.load(x + offsets, mask=offsets < n), mask=offsets < n)
    else:
        tl.store(y + offsets, tl.load(x + offsets))  # the missing mask


@triton.jit
def copy_rows(x, y, x_stride, y_stride, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(y + row * y_stride + columns, tl.load(x + row * x_stride + columns))


@triton.jit
def copy_blocks(x, y, rows, CHECKED: tl.constexpr):
    source = tl.make_block_ptr(x, (rows, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    target = tl.make_block_ptr(y, (rows, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    for _ in range(tl.cdiv(rows, 8)):
        tl.store(target, tl.load(source, boundary_check=CHECKED), boundary_check=(0,))
        source = tl.advance(source, (8, 0))
        target = target.advance((8, 0))


@triton.jit
def read_at(x, y, offset):
    tl.store(y, tl.load(x + offset))


@case
def masked():
    x, y = torch.randn(100), torch.empty(100)
    copy[lambda given: (triton.cdiv(given["n"], given["BLOCK"]),)](x, y, 100, BLOCK=32, num_warps=2)
    same(y, x)


@case
def missing_mask():
    copy[(4,)](torch.randn(100), torch.empty(128), 100, 32, False)


@case
def views():
    x, y = torch.randn(6, 64)[1:5, 16:32], torch.zeros(4, 16)
    copy_rows[(4,)](x, y, x.stride(0), y.stride(0), 16)
    same(y, x)


@case
def wrong_stride():
    copy_rows[(4,)](torch.randn(4, 16), torch.zeros(4, 16), 16, 32, 16)


@case
def past_a_view():
    read_at[(1,)](torch.randn(10)[4:8], torch.zeros(1), 6)


@case
def before_the_start():
    read_at[(1,)](torch.randn(10), torch.zeros(1), -1)


@case
def empty_tensor():
    read_at[(1,)](torch.randn(0), torch.zeros(1), 0)


@case
def into_another_argument():
    x, y = torch.randn(16), torch.zeros(16)
    read_at[(1,)](x, y, (y.data_ptr() - x.data_ptr()) // 4)


@case
def block_pointers():
    x, y = torch.randn(20, 16), torch.zeros(20, 16)
    copy_blocks[(1,)](x, y, 20, (0,))
    same(y, x)


@case
def no_boundary_check():
    copy_blocks[(1,)](torch.randn(20, 16), torch.zeros(20, 16), 20, ())


@case
def grid_too_tall():
    copy[(1, 65_536)](torch.randn(1), torch.zeros(1), 1, 1)


# Offsets that wrap


@triton.jit
def touch_rows(x, rows, stride, WIDE: tl.constexpr):
    for row in range(rows):
        tl.store(x + (row.to(tl.int64) if WIDE else row) * stride, 1)


@case
def wrapped_program_id():
    copy_rows[(40_000,)](meta(40_000, 65_536), meta(40_000, 16), 65_536, 16, 16)


@case
def wrapped_back_inside():
    copy_rows[(70_000,)](meta(70_000, 65_536), meta(70_000, 16), 65_536, 16, 16)


@case
def wrapped_counter():
    touch_rows[(1,)](meta(40_000, 65_536), 40_000, 65_536, False)


@case
def wrapped_with_values():
    # Only three pages of it are ever touched.
    touch_rows[(1,)](torch.empty(2**31 + 1, dtype=torch.int8), 3, 2**30, False)


@case
def wide_counter():
    touch_rows[(1,)](meta(40_000, 65_536), 40_000, 65_536, True)


@triton.jit
def hashed(x, y, seed):
    slots = (tl.arange(0, 16) + seed) * 1_103_515_245 & 15
    tl.store(y + tl.arange(0, 16), tl.load(x + slots))


@case
def wrapping_on_purpose():
    x, y = torch.randn(16), torch.zeros(16)
    hashed[(1,)](x, y, 12_345)
    same(y, x[(torch.arange(16) + 12_345) * 1_103_515_245 & 15])


# Shapes only


@triton.jit
def walk(x, turns, RING: tl.constexpr):
    pointers, slot = x + tl.arange(0, 16), 0
    for _ in range(turns):
        tl.store(x + slot if RING else pointers, 1)
        pointers += 16
        slot = (slot + 1) % 4


@triton.jit
def lookup(x, indices, y, AS: tl.constexpr):
    offsets = tl.arange(0, 16)
    index = tl.load(indices + offsets, mask=offsets < 10)
    if AS == "address":
        tl.store(y + offsets, tl.load(x + index))
    elif AS == "mask":
        tl.store(y + offsets, 0, mask=index > 0)
    elif AS == "part of a mask":
        tl.store(y + offsets, 0, mask=(offsets < 10) & (index > 0))
    elif tl.sum(index) > 0:
        tl.store(y + 1000, 0)


@case
def moving_pointer():
    walk[(1,)](meta(16_000), 1000, False)


@case
def moving_pointer_overruns():
    walk[(1,)](meta(15_999), 1000, False)


@case
def moving_block_overruns():
    copy_blocks[(1,)](meta(8001, 16), meta(8001, 16), 8001, ())


@case
def irregular_step():
    walk[(1,)](meta(4), 1000, True)


@case
def unknown_address():
    lookup[(1,)](meta(10), meta(10, dtype=torch.int32), meta(16), "address")


@case
def unknown_mask():
    lookup[(1,)](meta(10), meta(10, dtype=torch.int32), meta(10), "mask")


@case
def unknown_mask_within_a_known_one():
    lookup[(1,)](meta(10), meta(10, dtype=torch.int32), meta(10), "part of a mask")


@case
def unknown_branch():
    lookup[(1,)](meta(10), meta(10, dtype=torch.int32), meta(10), "branch")


@case
def bad_index():
    lookup[(1,)](torch.zeros(10), torch.arange(1, 11), torch.zeros(16), "address")


# Atomics


@triton.jit
def count(indices, counts, HOW: tl.constexpr):
    pointers = counts + tl.load(indices + tl.arange(0, 8))
    if HOW == "add":
        tl.atomic_add(pointers, 1)
    elif HOW == "max":
        tl.atomic_max(pointers, tl.arange(0, 8).to(tl.float32) - 4)
    else:
        tl.atomic_cas(pointers, tl.zeros([8], tl.int32), tl.full([8], 7, tl.int32))


INDICES = torch.tensor([0, 1, 1, 3, 3, 3, 0, 1])


@case
def atomics():
    for dtype in (torch.int32, torch.float32, torch.float16, torch.bfloat16):
        counts = torch.zeros(4, dtype=dtype)
        count[(2,)](INDICES, counts, "add")
        assert counts.tolist() == [4, 6, 0, 6]
    largest, swapped = torch.full((4,), -9.0), torch.tensor([0, 2, 0, 0], dtype=torch.int32)
    count[(1,)](INDICES, largest, "max")
    count[(1,)](INDICES, swapped, "cas")
    assert (largest.tolist(), swapped.tolist()) == ([2, 3, -9, 1], [7, 2, 0, 7])


@case
def atomic_add_overruns():
    count[(1,)](INDICES, torch.zeros(3), "add")


@case
def atomic_cas_overruns():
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
    take_turns[(2,)](torch.zeros(1, dtype=torch.int32), torch.zeros(1), True)


# Pointers that come from elsewhere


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


PARTS = [torch.randn(8), torch.randn(8)]
TABLE = torch.tensor([part.data_ptr() for part in PARTS])


@case
def pointer_table():
    y = torch.zeros(16)
    through_table[(2,)](TABLE, y, 0, 8)
    same(y, torch.cat(PARTS))


@case
def pointer_table_overruns():
    through_table[(2,)](TABLE, torch.zeros(32), 0, 16)


@case
def pointer_table_into_its_neighbour():
    through_table[(1,)](TABLE, torch.zeros(8), int(TABLE[1] - TABLE[0]), 8)


@case
def null_pointer():
    through_table[(1,)](torch.tensor([0]), torch.zeros(8), 0, 8)


@case
def pointer_from_nowhere():
    through_table[(1,)](torch.tensor([1 << 50]), torch.zeros(8), 0, 8)


@case
def chosen_pointers():
    y = torch.zeros(16)
    either[(1,)](tuple(PARTS), y, 8)
    same(y, torch.cat(PARTS))


@case
def chosen_pointer_overruns():
    either[(1,)](tuple(PARTS), torch.zeros(16), 7)


@case
def cast_pointer():
    x, y = torch.arange(8, dtype=torch.int8), torch.zeros(1, dtype=torch.int32)
    as_words[(1,)](x, y, 4)
    same(y, x.view(torch.int32)[1:])


@case
def cast_pointer_overruns():
    as_words[(1,)](torch.zeros(7, dtype=torch.int8), torch.zeros(1), 4)


@case
def misaligned():
    as_words[(1,)](torch.zeros(8, dtype=torch.int8), torch.zeros(1), 2)


@triton.jit
def copy_described(source, y, rows):
    target = tl.make_tensor_descriptor(y, [rows, 8], [8, 1], [4, 8])
    target.store([tl.program_id(0) * 4, 0], source.load([tl.program_id(0) * 4, 0]))


@case
def descriptors():
    x, y = torch.randn(6, 8), torch.zeros(6, 8)
    copy_described[(2,)](TensorDescriptor.from_tensor(x, [4, 8]), y, 6)
    same(y, x)


@case
def descriptor_overruns():
    copy_described[(2,)](TensorDescriptor.from_tensor(torch.randn(6, 8), [4, 8]), torch.zeros(6, 8), 7)


# Autotuning


def tuned(*blocks):
    @triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"])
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
    tuned(16, 64, 32)


# The language


@triton.jit
def guarded(x, y, n):
    index = tl.program_id(0)
    if index < n and tl.load(x + index) > 0:
        tl.store(y, 1)


@case
def and_does_not_guard_a_load():
    guarded[(5,)](torch.ones(4), torch.zeros(1), 4)


@triton.jit
def linear_step(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def compute(x, y, WHAT: tl.constexpr):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    block = tl.load(x + offsets)
    if WHAT == "arithmetic":
        result = tl.abs(-block * block + 0.5) - tl.maximum(block, 0.25)
    elif WHAT == "dot":
        result = tl.dot(block, block.T)
    elif WHAT == "softmax":
        weights = exp(block.to(tl.float32) - block.max(1)[:, None])
        result = weights / tl.sum(weights, 1, keep_dims=True)
    elif WHAT == "libdevice":
        result = libdevice.tanh(block) + libdevice.rsqrt(libdevice.pow(block, 2.0) + 1) + tl.erf(block)
    elif WHAT == "sort":
        result = tl.flip(tl.sort(block), 1) + tl.argmax(block, 1)[:, None]
    elif WHAT == "scan":
        result = tl.associative_scan((block * 0 + 0.5, block), 0, linear_step)[1] + tl.cumsum(block, 1, reverse=True)
    elif WHAT == "branching reduction":
        result = block + tl.reduce(block, 0, larger)[None, :]
    elif WHAT == "random":
        result = tl.rand(7, offsets)
    elif WHAT == "assembly":
        result = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [block], tl.float32, True, 1)
    else:
        result = libdevice.j0(block)
    tl.store(y + offsets, result)


def computed(what, dtype=torch.float32, out=None):
    x, y = torch.randn(16, 16).to(dtype), torch.zeros(16, 16, dtype=out or dtype)
    compute[(1,)](x, y, what)
    return x, y


@case
def narrow_floats():
    for dtype in (torch.bfloat16, torch.float16):
        x, y = computed("arithmetic", dtype)
        assert torch.equal(y, (-x * x + 0.5).abs() - x.clamp(min=0.25))
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
        x, y = computed("dot", dtype, torch.float32)
        same(y, x.float() @ x.float().T)
    x, y = computed("softmax", torch.bfloat16, torch.float8_e4m3fn)
    same(y.float(), x.float().softmax(1), rtol=0.07, atol=2e-3)


@case
def library_functions():
    x, y = computed("libdevice")
    same(y, x.tanh() + (x * x + 1).rsqrt() + x.erf())
    x, y = computed("sort")
    same(y, x.sort(descending=True).values + x.argmax(1, keepdim=True))
    _, y = computed("random")
    assert 0.4 < y.mean() < 0.6
    assert len(y.unique()) == 256


@case
def own_reductions():
    x, y = computed("scan")
    rows = torch.arange(16)
    same(y, (0.5 ** (rows[:, None] - rows)).tril() @ x + x.flip(1).cumsum(1).flip(1))
    x, y = computed("branching reduction")
    same(y, x + x.amax(0))


@case
def assembly():
    computed("assembly")


@case
def unknown_function():
    computed("Bessel")


@triton.jit
def asserts(x):
    tl.device_assert(tl.load(x) > 0, "x is positive")


@case
def assertion_is_off():
    asserts[(1,)](torch.zeros(1))


@case
def assertion_is_on():
    asserts[(1,)](torch.zeros(1), debug=True)


@case
def compiled_kernel():
    print(asserts[(1,)](torch.ones(1)).n_regs)


@case
def believes_in_a_gpu():
    x = torch.zeros(1, device=torch.cuda.current_device())
    with torch.cuda.device(x.device):
        assert x.is_cuda
    assert triton.runtime.driver.active.get_current_target().arch == 80
    assert torch.cuda.get_device_properties(x.device).multi_processor_count == 108
    assert torch.cuda.is_available() == (DEVICE == "cuda")


print(json.dumps(outcomes))
