"""Bounds, alignment and freed memory, in each kind of memory."""

import ctypes
import itertools

import torch
from harness import case, same

from .building import launch, own_library, raw, surface_errors


@case
def a_guarded_tail():
    """KERNEL(const float *x, float *out, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] = 2 * x[i];
    }"""
    x, out = torch.randn(1000), torch.empty(1000)
    launch(4, 256, x, out, 1000)
    same(out, 2 * x)


@case
def one_too_far():
    """KERNEL(float *out, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i <= n) out[i] = i; }"""
    out = torch.zeros(1000)
    # expect illegal-address: stores to offset 1000 of `out`, which has 1000 elements
    launch(4, 256, out, 1000)


@case
def a_loop_that_walks_into_the_next_tensor():
    """KERNEL(const float *x, float *out, int n) {
        const float *p = x;
        for (int i = 0; i < n; i++, p += 128) *out += *p;
    }"""
    x, out = torch.ones(256, 128).split(128)[0].clone(), torch.zeros(128 * 128)
    # expect illegal-address: loads from offset 16384 of `x`
    launch(1, 1, x, out, 129)


@case
def one_of_two_pointers():
    """KERNEL(float *a, float *b, int n) { (threadIdx.x % 2 ? a : b)[threadIdx.x] = 1; }"""
    a, b = torch.zeros(256), torch.zeros(128)
    # expect illegal-address: stores to offset 128 of `b`
    launch(1, 256, a, b, 0)


def tensors_that_touch():
    tensors = sorted((torch.zeros(128) for _ in range(64)), key=torch.Tensor.data_ptr)
    return next((a, b) for a, b in itertools.pairwise(tensors) if a.data_ptr() + 512 == b.data_ptr())


@case
def one_before_a_tensor_that_follows_another_argument():
    """KERNEL(const float *x, float *out) { out[(int)threadIdx.x - 1] = x[threadIdx.x]; }"""
    x, out = tensors_that_touch()
    # expect illegal-address: stores to offset -1 of `out`
    launch(1, 128, x, out)


@case
def backwards_from_an_end_that_is_another_tensors_start():
    """KERNEL(float *begin, float *end) { end[-1 - (int)threadIdx.x] = begin == end; }"""
    x, _following = tensors_that_touch()
    # expect unsupported: unless that pointer is the end of the tensor before it
    launch(1, 128, x, x.data_ptr() + 512)


@case
def backwards_from_an_end():
    """KERNEL(float *end) { end[-1 - (int)threadIdx.x] = threadIdx.x; }"""
    x = torch.zeros(100)
    launch(1, 100, x.data_ptr() + 400)
    same(x, torch.arange(100.0).flip(0))


@case
def a_view_may_reach_into_its_storage():
    """KERNEL(float *row) { row[threadIdx.x] = 1; }"""
    x = torch.zeros(2, 8)
    launch(1, 16, x[0])
    assert x.sum().item() == 16


@case
def a_field_of_a_struct():
    """struct Params { int n; float *scores; long *slots; };
    KERNEL(Params params) { params.scores[params.slots[threadIdx.x]] = params.n; }"""
    scores, slots = torch.zeros(4), torch.tensor([0, 4])
    # expect illegal-address: stores to offset 4 of `params.scores`, which has 4 elements
    launch(1, 2, (ctypes.c_int64 * 3)(1, scores.data_ptr(), slots.data_ptr()))


@case
def a_table_of_pointers():
    """KERNEL(float **rows, int n) { rows[blockIdx.x][threadIdx.x] += 1; }"""
    rows = [torch.zeros(8), torch.zeros(8), torch.zeros(7)]
    table = torch.tensor([each.data_ptr() for each in rows])
    launch(2, 8, table, 0)
    assert rows[1].sum().item() == 8
    # expect illegal-address: loads from offset 7 of memory that it finds through a pointer
    launch(3, 8, table, 0)


@case
def an_array_among_the_arguments():
    """struct Sizes { int of[4]; };
    KERNEL(Sizes sizes, int *out) { out[threadIdx.x] = sizes.of[threadIdx.x]; }"""
    out = torch.zeros(5, dtype=torch.int32)
    launch(1, 4, (ctypes.c_int * 4)(1, 2, 3, 4), out)
    assert out.tolist() == [1, 2, 3, 4, 0]
    # expect illegal-address: reaches outside a local array, a variable or an argument
    launch(1, 5, (ctypes.c_int * 4)(1, 2, 3, 4), out)


@case
def a_freed_tensor():
    """KERNEL(const float *x, float *out) { out[threadIdx.x] = x[threadIdx.x]; }"""
    out = torch.zeros(128)
    address = raw(torch.ones(128))
    # expect illegal-address: loads from `x`, whose memory was freed
    launch(1, 128, address, out)


@case
def a_freed_tensor_that_is_not_touched():
    """KERNEL(const float *x, float *out, int n) { if (threadIdx.x < n) out[threadIdx.x] = x[threadIdx.x]; }"""
    out = torch.zeros(128)
    launch(1, 128, raw(torch.ones(128)), out, 0)


@case
def a_tensor_of_the_host():
    """KERNEL(float *out) { out[threadIdx.x] = 1; }"""
    out = torch.zeros(8, device="cpu")
    # expect illegal-address: through `out`, which is in no memory that a card can reach
    launch(1, 8, out)


@case
def pinned_memory():
    """KERNEL(float *out) { out[threadIdx.x] = 1; }"""
    out = torch.zeros(8, device="cpu").pin_memory()
    launch(1, 8, out)
    torch.cuda.synchronize()
    assert out.sum().item() == 8


@case
def a_null_pointer():
    """KERNEL(const float *bias, float *out) { out[threadIdx.x] = bias[threadIdx.x]; }"""
    out = torch.zeros(8)
    # expect illegal-address: loads from address 0x0, through `bias`
    launch(1, 8, 0, out)


@case
def an_optional_pointer():
    """KERNEL(const float *bias, float *out) { out[threadIdx.x] = bias ? bias[threadIdx.x] : 3; }"""
    out = torch.zeros(8)
    launch(1, 8, 0, out)
    assert out.sum().item() == 24


@case
def a_misaligned_vector():
    """KERNEL(const float4 *x, float4 *out) { out[threadIdx.x] = x[threadIdx.x]; }"""
    x, out = torch.randn(68), torch.empty(64)
    launch(1, 16, x[4:], out)
    same(out, x[4:])
    # expect misaligned-address: loads from byte 4 of `x`, with an access that needs a multiple of 16
    launch(1, 16, x[1:], out)


@case
def a_misaligned_store_that_also_ends_too_late():
    """KERNEL(char *bytes, int at) { *(int *)(bytes + at) = 1; }"""
    # expect misaligned-address: stores to byte 6 of `bytes`, with an access that needs a multiple of 4
    launch(1, 1, torch.zeros(8, dtype=torch.int8), 6)


@case
def a_misaligned_vector_in_a_declared_array():
    """KERNEL(float *out, int i) {
        __shared__ float tile[64];
        tile[threadIdx.x] = 1;
        __syncthreads();
        float4 v = *(float4 *)&tile[i];
        out[threadIdx.x] = v.x + v.w;
    }"""
    out = torch.zeros(64)
    launch(1, 64, out, 4)
    # expect misaligned-address: loads from byte 4 of `tile` in shared memory
    launch(1, 64, out, 1)


@case
def structs_that_need_less_alignment_than_their_size():
    """struct Four { float a, b, c, d; };
    struct __attribute__((packed)) Packed { char tag; int value; };
    KERNEL(const Four *x, Four *out, Packed *packed) { *out = *x; packed[1].value = 7; }"""
    x, out, packed = torch.arange(5.0), torch.zeros(5), torch.zeros(10, dtype=torch.uint8)
    launch(1, 1, x[1:], out[1:], packed)
    assert (out.tolist(), packed[6].item()) == ([0, 1, 2, 3, 4], 7)


@case
def a_vector_over_the_end():
    """KERNEL(const float *x, float *out) { float4 v = ((const float4 *)x)[threadIdx.x]; out[threadIdx.x] = v.x + v.w; }"""
    x, out = torch.ones(62), torch.zeros(16)
    # expect illegal-address: of `x`, which has 62 elements
    launch(1, 16, x, out)


@case
def static_shared_memory():
    """KERNEL(float *out) {
        __shared__ float tile[32];
        tile[threadIdx.x] = 1;
        __syncthreads();
        out[threadIdx.x] = tile[0];
    }"""
    out = torch.zeros(64)
    # expect illegal-address: stores to offset 32 of `tile` in shared memory, which has 32 elements
    launch(1, 64, out)


@case
def dynamic_shared_memory():
    """KERNEL(float *out) {
        extern __shared__ float tile[];
        tile[threadIdx.x] = threadIdx.x;
        __syncthreads();
        out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
    }"""
    out = torch.zeros(64)
    launch(1, 64, out, shared=256)
    same(out, torch.arange(64.0).flip(0))
    # expect illegal-address: stores to offset 0 of dynamic shared memory, which has 0 elements
    launch(1, 64, out)


@case
def a_local_array():
    """KERNEL(float *out, int n) {
        float values[8];
        for (int i = 0; i < n; i++) values[i] = i;
        out[0] = values[n / 2];
    }"""
    out = torch.zeros(1)
    launch(1, 1, out, 8)
    assert out.item() == 4
    # expect illegal-address: stores to offset 8 of a local array, which has 8 elements
    launch(1, 1, out, 9)


@case
def a_local_array_that_the_optimizer_removes():
    """__device__ void fill(float *values) {
    #pragma unroll
        for (int i = 0; i <= 4; i++) values[i] = i;
    }
    KERNEL(float *out) { float values[4]; fill(values); out[0] = values[3]; }"""
    out = torch.zeros(1)
    # expect illegal-address: reaches outside a local array
    launch(1, 1, out)


@case
def variables_of_the_card():
    """__constant__ float factors[4];
    __device__ int calls = 5;
    KERNEL(float *out) { out[threadIdx.x] = factors[threadIdx.x]; atomicAdd(&calls, 1); }
    __global__ void doubling() { calls *= 2; }
    extern "C" void set_factors() { float given[] = {1, 2, 3, 4}; cudaMemcpyToSymbol(factors, given, sizeof given); }
    extern "C" int doubled_calls() { int got; doubling<<<1, 1>>>(); cudaMemcpyFromSymbol(&got, calls, 4); return got; }"""
    out = torch.zeros(5)
    own_library().set_factors()
    launch(1, 4, out)
    assert (out.tolist(), own_library().doubled_calls()) == ([1, 2, 3, 4, 0], 18)
    # expect illegal-address: loads from offset 4 of `factors`
    launch(1, 5, out)


@case
def memory_from_cuda_malloc():
    """__global__ void fill(int *values) { values[threadIdx.x] = 1; }
    extern "C" void fill_buffer(int threads, bool is_freed) {
        int *values;
        cudaMalloc(&values, 40);
        if (is_freed) cudaFree(values);
        fill<<<1, threads>>>(values);
    }"""
    own_library().fill_buffer(10, False)
    surface_errors()
    own_library().fill_buffer(11, False)
    # expect illegal-address: stores to offset 10 of `values`, which has 10 elements
    surface_errors()


@case
def memory_after_cuda_free():
    own_library().fill_buffer(10, True)
    # expect illegal-address: stores to `values`, whose memory was freed
    surface_errors()


@case
def inline_assembly_that_loads():
    """KERNEL(const float *x, float *out) { out[threadIdx.x] = __ldg(x + threadIdx.x); }"""
    x, out = torch.ones(128), torch.zeros(256)
    # expect illegal-address: loads from offset 128 of `x`
    launch(1, 256, x, out)


@case
def an_atomic():
    """KERNEL(int *counts, const long *bins) { atomicAdd(counts + bins[threadIdx.x], 1); }"""
    counts, bins = torch.zeros(4, dtype=torch.int32), torch.tensor([1, 1, 4])
    # expect illegal-address: updates offset 4 of `counts`
    launch(1, 3, counts, bins)


@case
def a_copy_of_bytes():
    """KERNEL(const char *x, char *out, int n) { memcpy(out, x, n); memset(out, 7, n / 2); }"""
    x, out = torch.arange(100, dtype=torch.uint8), torch.empty(99, dtype=torch.uint8)
    launch(1, 1, x, out, 99)
    assert out.tolist() == [7] * 49 + list(range(49, 99))
    # expect illegal-address: stores to offset 0 to 99 of `out`, which has 99 elements
    launch(1, 1, x, out, 100)


@case
def a_signed_offset_that_wraps():
    """KERNEL(__half *out, int columns) { int row = blockIdx.x; out[row * columns] = 1; }"""
    out = torch.empty(40_000, 2**16, dtype=torch.half)
    # expect illegal-address: a 32-bit offset has wrapped, and 2621374464 was meant
    launch(40_000, 1, out, 2**16)


@case
def an_unsigned_offset_that_wraps_back_into_the_tensor():
    """KERNEL(__half *out, int columns) { for (int i = threadIdx.x; i < 8; i += blockDim.x) out[blockIdx.x * columns + i] = 1; }"""
    out = torch.empty(70_000, 2**16, dtype=torch.half)
    launch(65_536, 4, out, 2**16)
    # expect illegal-address: a 32-bit offset has wrapped
    launch(70_000, 4, out, 2**16)


@case
def a_wide_offset():
    """KERNEL(__half *out, int columns) { out[(int64_t)blockIdx.x * columns + (blockIdx.x * 2654435761u) % 1000] = 1; }"""
    launch(70_000, 1, torch.empty(70_000, 2**16, dtype=torch.half), 2**16)


@case
def a_failed_assert():
    """KERNEL(const long *ids, int n) { assert(ids[threadIdx.x] < n); }"""
    ids = torch.tensor([1, 5])
    launch(1, 2, ids, 6)
    # expect device-assert: fails `assert(ids[threadIdx.x] < n)`
    launch(1, 2, ids, 5)


@case
def a_trap():
    """KERNEL(int n) { if (n) __trap(); }"""
    launch(1, 1, 0)
    # expect launch-failure: executes a trap
    launch(1, 1, 1)
