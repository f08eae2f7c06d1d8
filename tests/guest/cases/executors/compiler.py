"""What Triton's whole compiler decides, and what the code that it makes does on a card."""

import contextlib
import io

import torch
import triton
import triton.language as tl
from harness import case, case_if, release_of, same, without_values
from triton.language.extra import libdevice

RELEASE = release_of("triton")


@triton.jit
def fill(x):
    tl.store(x + tl.program_id(0), 1.0)


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets, offsets < n), offsets < n)


@triton.jit
def assembled(x, TEXT: tl.constexpr):
    tl.store(x, tl.inline_asm_elementwise(TEXT, "=r,r", [tl.load(x)], tl.int32, True, 1))


@case
def the_figures_are_the_real_compilers():
    kernel = copy[(1,)](torch.ones(1024), torch.zeros(1024), 1024, 1024)
    assert 8 <= kernel.n_regs <= 32
    assert (kernel.n_spills, kernel.metadata.shared, kernel.metadata.num_warps) == (0, 0, 4)
    assert ".target sm_90" in kernel.asm["ptx"]
    assert kernel.asm["cubin"].startswith(b"\x7fELF")


@case
def the_name_comes_from_its_repr():
    renamed = triton.jit(fill.fn, repr=lambda specialization: "fill_v2")
    assert renamed[(1,)](torch.zeros(1)).name == "fill_v2"


@case_if(RELEASE >= (3, 3), "ptxas's failure has no class of its own")
def ptxas_refuses_an_instruction():
    # expect PTXASError: ptxas
    assembled[(1,)](torch.zeros(1, dtype=torch.int32), "tanh.approx.s32 $0, $1;")


@case_if(RELEASE >= (3, 3), "the autotuner does not skip it")
def a_configuration_that_ptxas_refuses_is_skipped():
    texts = ("abs.u32 $0, $1;", "abs.s32 $0, $1;")
    tuned = triton.autotune([triton.Config({"TEXT": text}) for text in texts], key=[])(assembled)
    x = torch.full((1,), -3, dtype=torch.int32)
    tuned[(1,)](x)
    assert (x.item(), tuned.best_config.kwargs["TEXT"]) == (3, texts[1])


@case
def too_many_threads():
    # expect OutOfResources: threads
    fill[(1,)](torch.zeros(1), num_warps=64)


@case
def a_grid_without_programs_launches_nothing():
    x = torch.zeros(1)
    for grid in ((0, 70_000), (-1,)):
        fill[grid](x)
    assert x.item() == 0


@case_if(RELEASE >= (3, 3), "there are no cooperative launches")
def a_cooperative_grid_must_fit_at_once():
    fill[(132 * 16,)](torch.zeros(3000), launch_cooperative_grid=True)
    # expect GridTooLarge: holds 2112 of its programs at once
    fill[(132 * 16 + 1,)](torch.zeros(3000), launch_cooperative_grid=True)


def launch_again(kernel, *arguments):
    kernel[(1, 1, 1)](*arguments, *[1024] * (RELEASE >= (3, 3)))


@case
def compiled_for_an_aligned_pointer():
    x, y = torch.ones(1025), torch.zeros(1024)
    kernel = copy[(1,)](x, y, 1024, 1024)
    # expect misaligned-address: it was compiled for a `x` that is a multiple of 16
    launch_again(kernel, x[1:], y, 1024)


@case
def compiled_for_narrow_accesses():
    x, y = torch.arange(1025.0), torch.zeros(1024)
    launch_again(copy[(1,)](x, y, 1023, 1024), x[1:], y, 1023)
    same(y[:-1], x[1:-1])


@triton.jit
def rows_from(x, starts, out):
    first, columns = tl.multiple_of(tl.load(starts + tl.arange(0, 16)), 16), tl.arange(0, 64)[None, :]
    tl.store(out + tl.arange(0, 16)[:, None] * 64 + columns, tl.load(x + first[:, None] + columns))


@case
def a_hint_on_loaded_values_speaks_of_every_lane():
    starts = torch.arange(0, 1024, 64, dtype=torch.int32)
    rows_from[(1,)](torch.ones(2048), starts, torch.zeros(16, 64))
    starts[5] += 1
    # expect misaligned-address: loads from offset 321 of `x`
    rows_from[(1,)](torch.ones(2048), starts, torch.zeros(16, 64))


@triton.jit
def by_groups(scales, sizes, out, IS_GUARDED: tl.constexpr):
    offsets = tl.arange(0, 8)
    size = tl.load(sizes + offsets)
    tl.store(out + offsets, tl.load(scales + offsets // size, size != 0 if IS_GUARDED else None))


@case
def an_address_from_a_division_by_zero():
    sizes = torch.tensor([4] * 7 + [0])
    by_groups[(1,)](torch.ones(2), sizes, torch.zeros(8), True)
    # expect uninitialised-read: depends on a division by zero
    by_groups[(1,)](torch.ones(2), sizes, torch.zeros(8), False)


@triton.jit
def converted(x, narrow, wide, rounded):
    offsets = tl.arange(0, 4)
    values = tl.load(x + offsets)
    tl.store(narrow + offsets, values.to(tl.int32))
    tl.store(wide + offsets, values.to(tl.int64))
    tl.store(rounded + offsets, libdevice.round(values))


@case
def conversions_at_the_edges():
    narrow, wide, rounded = torch.zeros(4, dtype=torch.int32), torch.zeros(4, dtype=torch.int64), torch.zeros(4)
    converted[(1,)](torch.tensor([torch.nan, 0.49999997, -2.5, 2.0**23 + 1]), narrow, wide, rounded)
    assert (narrow[0].item(), wide[0].item(), rounded[1:].tolist()) == (0, -(2**63), [0, -3, 2**23 + 1])


@triton.jit
def gathered(x, indices, out, SIZE: tl.constexpr, COUNT: tl.constexpr):
    chosen = tl.load(indices + tl.arange(0, COUNT))
    tl.store(out + tl.arange(0, COUNT), tl.gather(tl.load(x + tl.arange(0, SIZE)), chosen, 0))


@case_if(RELEASE >= (3, 4), "tl.gather is missing, or needs no shared memory")
def a_gather_outside_shared_memory():
    indices = torch.full((512,), 1_000_000, dtype=torch.int32)
    # expect illegal-address: gathers the index 1000000 of 4096
    gathered[(1,)](torch.ones(4096), indices, torch.zeros(512), 4096, 512)


@case_if(RELEASE >= (3, 4), "tl.gather is missing, or needs no shared memory")
def a_gather_from_floats_without_values():
    x, indices = without_values(4096, dtype=torch.float32), torch.arange(512, dtype=torch.int32)
    gathered[(1,)](x, indices, torch.zeros(512), 4096, 512)
    # expect illegal-address: gathers the index 1000000 of 4096
    gathered[(1,)](x, indices + 1_000_000, torch.zeros(512), 4096, 512)


@case_if(RELEASE >= (3, 4), "tl.gather is missing, or needs no shared memory")
def a_gather_from_a_buffer_that_is_partly_written():
    indices = torch.full((512,), 1_000_000, dtype=torch.int32)
    # expect illegal-address: gathers the index 1000000 of 4096
    gathered[(1,)](torch.empty(4096), indices, torch.zeros(512), 4096, 512)


@triton.jit
def copy_after_a_descriptor(source, out):
    tl.store(out + tl.arange(0, 1024), source.load([0]))


@case_if(RELEASE >= (3, 6), "descriptors cannot be rewritten as pointers, or lose the promises")
def a_broken_promise_beside_a_descriptor():
    from triton.tools.tensor_descriptor import TensorDescriptor

    source, out = TensorDescriptor.from_tensor(torch.ones(1024), [1024]), torch.zeros(1025)
    compiled = copy_after_a_descriptor[(1,)](source, out)
    # expect misaligned-address: it was compiled for a `out` that is a multiple of 16
    compiled[(1, 1, 1)](source, out[1:])


@triton.jit
def scaled_product(a, a_scales, b, c):
    rows, depth = tl.arange(0, 64)[:, None], tl.arange(0, 64)
    left, scales = tl.load(a + rows * 32 + tl.arange(0, 32)), tl.load(a_scales + rows * 2 + tl.arange(0, 2))
    tl.store(c + rows * 64 + depth, tl.dot_scaled(left, scales, "e2m1", tl.load(b + rows * 64 + depth), None, "bf16"))


@case_if(RELEASE >= (3, 3), "tl.dot_scaled takes other arguments")
def a_product_of_scaled_four_bit_numbers():
    codes, exponents = torch.randint(16, (64, 64)), torch.randint(125, 129, (64, 2))
    b, c = torch.randn(64, 64).bfloat16(), torch.zeros(64, 64)
    scaled_product[(1,)]((codes[:, ::2] | codes[:, 1::2] << 4).byte(), exponents.byte(), b, c)
    numbers = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - 2 * (codes // 8))
    same(c, numbers * 2.0 ** (exponents - 127).repeat_interleave(32, 1) @ b.float(), rtol=1e-4, atol=1e-4)


class Pointer:
    def __init__(self, tensor):
        self.dtype, self.data_ptr = tensor.dtype, tensor.data_ptr


@case
def an_argument_that_only_has_a_data_ptr():
    x = torch.zeros(4)
    fill[(3,)](Pointer(x[1:]))
    assert x.tolist() == [0, 1, 1, 1]
    # expect illegal-address: stores to offset 3 of `x`
    fill[(4,)](Pointer(x[1:]))


@triton.jit
def prints(x):
    if tl.program_id(0) == 1:
        tl.device_print("x", tl.load(x + tl.arange(0, 2)))


@case
def device_print():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        prints[(3,)](torch.tensor([1.5, -2]))
    assert printed.getvalue() == "pid (1, 0, 0) idx (0) x: 1.500000\npid (1, 0, 0) idx (1) x: -2.000000\n"
