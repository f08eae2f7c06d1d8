"""What kernels compute: numbers of each type, atomics, inline assembly, and CUDA's libraries of templates.

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <mma.h>
"""

import torch
from harness import case, same

from .building import build, launch, own_library, raw, surface_errors


@case
def functions_of_floats():
    """KERNEL(const float *x, float *out) {
        float v = x[threadIdx.x], *row = out + 10 * threadIdx.x, sine, cosine;
        sincosf(v, &sine, &cosine);
        float results[] = {rsqrtf(v), __expf(v), std::tanh(v), erfinvf(v), normcdff(v), pow(v, 3), sine, cosine,
                           __fdividef(1, v), max(v, 0.5)};
        for (int i = 0; i < 10; i++) row[i] = results[i];
    }"""
    x, out = torch.rand(32) * 0.98 + 0.01, torch.empty(32, 10)
    launch(1, 32, x, out)
    results = [x.rsqrt(), x.exp(), x.tanh(), x.erfinv(), torch.special.ndtr(x), x**3, x.sin(), x.cos(), 1 / x]
    same(out, torch.stack([*results, x.clamp(min=0.5)], 1))


@case
def conversions_and_shifts_are_a_cards():
    """KERNEL(long *out, float large, float nan, int distance) {
        out[0] = (int)large, out[1] = (unsigned)-large, out[2] = (int)nan, out[3] = (1u << distance) - 1;
        out[4] = -8 >> distance, out[5] = __float2int_rn(2.5f), out[6] = __float2int_rd(-0.5f), out[7] = __clz(0);
        out[8] = __byte_perm(0x03020100, 0x07060504, 0x7531), out[9] = __vaddus4(0xff01ff01, 0x02020202);
        out[10] = __dp4a(0x01ff0203, 0x01010101, 10), out[11] = __funnelshift_l(0x80000000, 1, 1), out[12] = __ffs(8);
    }"""
    out = torch.empty(13, dtype=torch.long)
    launch(1, 1, out, 1e20, float("nan"), 32)
    assert out.tolist() == [2**31 - 1, 0, 0, 2**32 - 1, -1, 2, -1, 32, 0x07050301, 0xFF03FF03, 15, 3, 4]


@case
def halves():
    """KERNEL(const __half2 *x, const __half2 *y, __half2 *out) {
        __half2 a = x[threadIdx.x], b = y[threadIdx.x], *at = out + threadIdx.x;
        at[0] = a + b, at[32] = __hfma2(a, b, a), at[64] = __hmax2(a, b), at[96] = h2exp(a), at[128] = __hgt2(a, b);
        at[160] = __halves2half2(a.x / b.x, a.y / b.y), at[192] = __habs2(-a);
    }"""
    (x, y), out = torch.randn(2, 64, dtype=torch.half), torch.empty(7, 64, dtype=torch.half)
    launch(1, 32, x, y, out)
    fused = (x.float() * y.float() + x.float()).half()
    same(out, torch.stack([x + y, fused, x.maximum(y), x.exp(), (x > y).half(), x / y, x.abs()]))


@case
def bfloat16():
    """KERNEL(const float *x, __nv_bfloat16 *out) {
        __nv_bfloat162 a = __floats2bfloat162_rn(x[2 * threadIdx.x], x[2 * threadIdx.x + 1]);
        __nv_bfloat162 *at = (__nv_bfloat162 *)out + threadIdx.x;
        at[0] = a, at[32] = a * a, at[64] = __hsub2(a, __float2bfloat162_rn(1)), at[96] = __hmin2(a, -a);
    }"""
    x, out = torch.randn(64), torch.empty(4, 64, dtype=torch.bfloat16)
    launch(1, 32, x, out)
    x = x.bfloat16()
    same(out, torch.stack([x, x * x, x - 1, -x.abs()]), rtol=0, atol=0)


@case
def floats_of_eight_bits():
    """KERNEL(const float *x, unsigned char *out, float *back) {
        int i = threadIdx.x;
        unsigned short pair;
        unsigned halves;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x[i]));
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
        out[i] = pair, out[512 + i] = __nv_fp8_e4m3(x[i]).__x, back[i] = __half2float(__ushort_as_half(halves));
    }"""
    x, out, back = (
        torch.randn(512) * torch.logspace(-4, 3, 512),
        torch.empty(2, 512, dtype=torch.uint8),
        torch.empty(512),
    )
    launch(1, 512, x, out, back)
    rounded = x.clamp(-448, 448).to(torch.float8_e4m3fn)
    same(out, rounded.view(torch.uint8).expand(2, 512))
    same(back, rounded.float())


@case
def atomics():
    """KERNEL(int *whole, float *real, __half *half, __nv_bfloat16 *brain, double *wide) {
        int i = threadIdx.x;
        atomicAdd(whole, i), atomicMax(whole + 1, i), atomicMin(whole + 2, -i), atomicOr(whole + 3, 1 << i % 8);
        atomicInc((unsigned *)whole + 4, 9), atomicSub(whole + 5, 2), atomicAdd(real, 0.5f), atomicAdd(wide, 0.25);
        atomicAdd(half, __float2half(1)), atomicAdd(brain, __float2bfloat16(1));
        for (int old = whole[6], seen; (seen = atomicCAS(whole + 6, old, old + 3)) != old;) old = seen;
    }"""
    whole = torch.zeros(7, dtype=torch.int32)
    others = [torch.zeros(2, dtype=each) for each in (torch.float, torch.half, torch.bfloat16, torch.double)]
    launch(2, 32, whole, *others)
    assert whole.tolist() == [992, 31, -31, 255, 4, -128, 192]
    assert [each[0].item() for each in others] == [32, 64, 64, 16]


@case
def inline_assembly():
    r"""KERNEL(unsigned *out, unsigned x) {
        asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(out[0]) : "r"(x), "n"(0xff), "n"(0x6400), "n"((0xf0 & 0xcc) | 0xaa));
        asm("bfe.u32 %0, %1, 4, 8;" : "=r"(out[1]) : "r"(x));
        asm("bfe.s32 %0, %1, 4, 4;" : "=r"(out[2]) : "r"(x));
        asm("bfi.b32 %0, %1, %2, 8, 4;" : "=r"(out[3]) : "r"(5), "r"(x));
        asm("{ .reg .pred p; setp.gt.u32 p, %1, 7; mov.u32 %0, 1; @!p mov.u32 %0, 2; }" : "=r"(out[4]) : "r"(x));
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, low}; }" : "=r"(out[5]) : "r"(x));
        asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(out[6]) : "f"(-300.f));
        out[7] = 1;
        asm("{ .reg .pred p;\n again: shl.b32 %0, %0, 1; setp.lt.u32 p, %0, 100; @p bra again; }" : "+r"(out[7]));
        asm("add.cc.u32 %0, %2, 0xffffffff; addc.u32 %1, 0, 0;" : "=r"(out[8]), "=r"(out[9]) : "r"(x));
    }"""
    out = torch.empty(10, dtype=torch.int32)
    launch(1, 1, out, 0x123456C8)
    assert out.tolist() == [0x64C8, 0x6C, -4, 0x123455C8, 1, 0x56C81234, -128, 128, 0x123456C7, 1]


@case
def an_asynchronous_copy():
    """KERNEL(const float *x, float *out) {
        __shared__ float4 tile[32];
        __pipeline_memcpy_async(tile + threadIdx.x, (const float4 *)x + threadIdx.x, 16);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        out[threadIdx.x] = tile[31 - threadIdx.x].y;
    }"""
    x, out = torch.randn(32, 4), torch.empty(32)
    launch(1, 32, x, out)
    same(out, x[:, 1].flip(0))
    # expect illegal-address: of `x`, which has 31 elements of 16 bytes
    launch(1, 32, x[1:].clone(), out)


@case
def an_instruction_that_is_not_reached():
    """KERNEL(int *out, int n) { if (n) asm volatile("wgmma.fence.sync.aligned;"); *out = 1; }"""
    out = torch.zeros(1, dtype=torch.int32)
    launch(1, 1, out, 0)
    # expect unsupported: reaches the PTX instruction wgmma.fence.sync.aligned
    launch(1, 1, out, 1)


@case
def a_product_of_matrices_in_assembly():
    """KERNEL(const __half *a, const __half *b, float *out, int stride) {
        __shared__ __align__(16) __half left[16 * 16], right[16 * 8];
        int lane = threadIdx.x;
        for (int i = lane; i < 256; i += 32) left[i] = a[i];
        for (int i = lane; i < 128; i += 32) right[i] = b[i];
        __syncwarp();
        unsigned x[4], y[2], row = __cvta_generic_to_shared(left + lane % 16 * stride + lane / 16 * 8);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row));
        row = __cvta_generic_to_shared(right + lane * 8);
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(y[0]), "=r"(y[1]) : "r"(row));
        float sums[4] = {1, 1, 1, 1};
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
        for (int i = 0; i < 4; i++) out[i / 2 * 64 + lane * 2 + i % 2] = sums[i];
    }"""
    a, b, out = torch.empty(16, 16).half(), torch.randn(16, 8).half(), torch.empty(16, 8)
    a[:13] = torch.randn(13, 16)
    launch(1, 32, a, b, out, 16)
    same(out[:13], a[:13].float() @ b.float() + 1)
    # expect misaligned-address: with an access that needs a multiple of 16
    launch(1, 32, a, b, out, 12)


@case
def a_name_that_nothing_declares():
    # expect RuntimeError: use of undeclared identifier 'missing'
    build("__global__ void fill(int *out) { *out = missing; }")


@case
def a_function_that_only_the_devices_pass_sees():
    source = "#ifdef __CUDA_ARCH__\n__device__ int one() { return 1; }\n#endif\n"
    # expect RuntimeError: which nvcc may: use of undeclared identifier 'one'
    build(source + "__global__ void fill(int *out) { *out = one(); }")


@case
def tensor_cores():
    """KERNEL(const __half *x) {
        nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 16, 16, 16, __half, nvcuda::wmma::row_major> a;
        nvcuda::wmma::load_matrix_sync(a, x, 16);
    }"""
    # expect unsupported: reaches an operation of the tensor cores
    launch(1, 32, torch.zeros(256, dtype=torch.half))


@case
def recursion_and_virtual_calls():
    """__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    struct Shape { __device__ virtual int sides(const int *extra) const { return *extra; } };
    struct Square : Shape { __device__ int sides(const int *extra) const override { return 4 + extra[1]; } };
    KERNEL(int *out, const int *extra, int n) {
        Shape shape;
        Square square;
        const Shape *chosen = n ? &square : &shape;
        out[0] = fibonacci(n), out[1] = chosen->sides(extra);
    }"""
    out = torch.empty(2, dtype=torch.int32)
    launch(1, 1, out, torch.tensor([0, 1], dtype=torch.int32), 10)
    assert out.tolist() == [55, 5]
    # expect illegal-address: loads from offset 1 of `extra`
    launch(1, 1, out, torch.zeros(1, dtype=torch.int32), 10)


@case
def cub_within_a_block():
    """KERNEL(const float *x, float *sums, float *sorted, float *largest, int n) {
        using Load = cub::BlockLoad<float, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
        using Scan = cub::BlockScan<float, 128>;
        using Sort = cub::BlockRadixSort<float, 128, 4>;
        using Reduce = cub::BlockReduce<float, 128>;
        __shared__ union { Load::TempStorage load; Scan::TempStorage scan; Sort::TempStorage sort; Reduce::TempStorage reduce; } storage;
        float items[4], running[4];
        Load(storage.load).Load(x, items, n, 0.f);
        __syncthreads();
        Scan(storage.scan).InclusiveSum(items, running);
        __syncthreads();
        Sort(storage.sort).Sort(items);
        __syncthreads();
        float top = Reduce(storage.reduce).Reduce(items[3], [](float a, float b) { return max(a, b); }, 100);
        for (int i = 0; i < 4; i++) sums[4 * threadIdx.x + i] = running[i], sorted[4 * threadIdx.x + i] = items[i];
        if (threadIdx.x == 0) *largest = top;
    }"""
    x, sums, ordered, largest = torch.rand(500), torch.empty(512), torch.empty(512), torch.empty(())
    launch(1, 128, x, sums, ordered, largest, 500)
    same(sums[:500], x.cumsum(0))
    same(ordered[12:], x.sort().values)
    same(largest, ordered[399])


@case
def cub_over_the_whole_card():
    """extern "C" void scan_and_sum(int *x, int *sums, int *total, int n) {
        size_t bytes = 1 << 20;
        void *scratch;
        cudaMalloc(&scratch, bytes);
        cub::DeviceScan::InclusiveSum(scratch, bytes, x, sums, n);
        cub::DeviceReduce::Sum(scratch, bytes, x, total, n);
        cudaFree(scratch);
    }"""
    x = torch.randint(10, (20_001,), dtype=torch.int32)
    sums, total = torch.empty_like(x), torch.empty((), dtype=torch.int32)
    own_library().scan_and_sum(raw(x), raw(sums), raw(total), len(x))
    surface_errors()
    same(sums.long(), x.cumsum(0))
    same(total.long(), x.sum())


@case
def groups_of_threads():
    """namespace groups = cooperative_groups;
    __device__ void wait_for(groups::thread_group any) { if (any.size() > 1) any.sync(); }
    KERNEL(const float *x, float *out) {
        auto block = groups::this_thread_block();
        wait_for(block);
        auto tile = groups::tiled_partition<16>(block);
        float sum = groups::reduce(tile, x[block.thread_rank()], groups::plus<float>());
        block.sync();
        if (tile.thread_rank() == 0) out[tile.meta_group_rank()] = sum;
    }"""
    x, out = torch.randn(4, 16), torch.empty(4)
    launch(1, 64, x, out)
    same(out, x.sum(1))
