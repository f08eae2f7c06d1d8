"""Uninitialised memory, and tensors without values."""

import torch
from harness import case, has_values, same, without_values

from .building import launch, own_library, surface_errors


@case
def an_index_that_was_never_written():
    """KERNEL(const long *slots, float *out) { out[slots[threadIdx.x] % 4] = 1; }"""
    slots, out = torch.empty(4, dtype=torch.long), torch.zeros(4)
    # expect uninitialised-read: takes an address from a value that comes from memory that was never written
    launch(1, 4, slots, out)


@case
def a_length_that_was_never_written():
    """KERNEL(const int *length, float *out) { for (int i = 0; i < *length; i++) out[i] = 1; }"""
    length = torch.empty(1, dtype=torch.int32)
    # expect uninitialised-read: takes a branch from a value that comes from memory that was never written: the int32[1]
    launch(1, 1, length, torch.zeros(4))


@case
def an_output_that_is_partly_written():
    """KERNEL(float *out) { out[threadIdx.x] = 1; }"""
    out = torch.empty(64)
    launch(1, 60, out)
    assert out[:60].sum().item() == 60
    # expect uninitialised-read: the float32[64]
    out.sum().item()


@case
def a_sum_into_memory_that_was_not_zeroed():
    """KERNEL(const float *x, float *sum) { atomicAdd(sum, x[threadIdx.x]); }"""
    total = torch.empty(1)
    launch(1, 8, torch.ones(8), total)
    # expect uninitialised-read: the float32[1]
    total.item()


@case
def a_sum_into_memory_from_cuda_malloc():
    """__global__ void count(int *counts) { counts[threadIdx.x] += 1; }
    extern "C" void count_after_zeroing(int bytes) {
        int *counts;
        cudaMalloc(&counts, 32);
        cudaMemset(counts, 0, bytes);
        count<<<1, 8>>>(counts);
    }"""
    own_library().count_after_zeroing(32)
    surface_errors()
    own_library().count_after_zeroing(8)
    # expect uninitialised-read: updates, memory that was never written
    surface_errors()


@case
def a_race_whose_sum_goes_into_memory_from_cuda_malloc():
    """__global__ void gather(int *total, int n) {
        __shared__ int parts[64];
        parts[threadIdx.x] = threadIdx.x + 1;
        if (threadIdx.x) return;
        *total = 0;
    #pragma unroll 1
        for (int i = 0; i < n; i++) *total += parts[i];
    }
    extern "C" void gather_without_a_barrier() {
        int *total;
        cudaMalloc(&total, 4);
        gather<<<1, 64>>>(total, 64);
    }"""
    # expect race: `parts` in shared memory
    own_library().gather_without_a_barrier(), surface_errors()


@case
def marks_reach_a_tensor_that_had_none():
    """KERNEL(const float *x, float *out) { out[threadIdx.x] = expf(x[threadIdx.x]); }"""
    x, out = torch.empty(8), torch.ones(8) + 1
    x[:4] = 0
    launch(1, 8, x, out)
    assert out[:4].sum().item() == 4
    # expect uninitialised-read: the float32[8]
    out[4].item()


@case
def padding_may_be_computed_with():
    """KERNEL(const __half *x, __nv_bfloat16 *out, float limit) {
        float value = __half2float(x[threadIdx.x]);
        if (value > limit) value = logf(value) + limit;
        else if (isnan(value)) value = 0;
        out[threadIdx.x] = __float2bfloat16(value);
    }"""
    x, out = torch.empty(8, dtype=torch.half), torch.empty(8, dtype=torch.bfloat16)
    x[:4] = 1
    launch(1, 8, x, out, 2.0)
    assert out[:4].sum().item() == 4
    # expect uninitialised-read: the bfloat16[8]
    out[5].item()


@case
def a_wide_copy_keeps_each_elements_mark():
    """KERNEL(const int4 *x, float *out, int n) {
        __shared__ int4 staged;
        staged = *x;
        int4 all = staged;
        const __half *halves = (const __half *)&all;
        float sum = 0;
    #pragma unroll
        for (int i = 0; i < 8; i++) sum += i < n ? __half2float(halves[i]) : 0;
        *out = sum;
    }"""
    x, out = torch.empty(8, dtype=torch.half), torch.empty(1)
    x[:3] = 1
    launch(1, 1, x, out, 3)
    assert out.item() == 3
    launch(1, 1, x, out, 4)
    # expect uninitialised-read: the float16[8]
    out.item()


@case
def shared_memory_that_was_never_written():
    """KERNEL(const float *x, float *out) {
        __shared__ float partial[32];
        if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x[threadIdx.x];
        __syncthreads();
        float sum = 0;
        for (int i = 0; i < 32; i++) sum += partial[i];
        if (threadIdx.x == 0) *out = sum;
    }"""
    out = torch.zeros(1)
    launch(1, 1024, torch.ones(1024), out)
    assert out.item() == 32
    launch(1, 64, torch.ones(64), out)
    # expect uninitialised-read: a read of unwritten bytes of `partial` in shared memory
    out.item()


@case
def a_variable_that_was_never_set():
    """KERNEL(const float *x, float *out, int n) { float sum; for (int i = 0; i < n; i++) sum += x[i]; *out = sum; }"""
    out = torch.zeros(1)
    launch(1, 1, torch.ones(4), out, 4)
    # expect uninitialised-read: a local variable
    out.item()


@case
def a_variable_that_is_set_where_it_is_used():
    """KERNEL(const float *x, float *out, int n) {
        float value;
        if (threadIdx.x < n) value = x[threadIdx.x];
        __syncthreads();
        if (threadIdx.x < n) out[threadIdx.x] = value;
    }"""
    out = torch.zeros(4)
    launch(1, 32, torch.ones(4), out, 4)
    assert out.sum().item() == 4


@case
def a_shuffle_from_a_lane_that_does_not_exist():
    """KERNEL(float *out) {
        float sum = 1;
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (threadIdx.x == 0) *out = sum;
    }"""
    out = torch.zeros(1)
    launch(1, 20, out)
    # expect uninitialised-read: a shuffle from a lane that takes no part
    out.item()


@case
def a_division_by_zero():
    """KERNEL(int *out, int a, int b) { out[0] = a / b; out[1] = a % b; }"""
    out = torch.zeros(2, dtype=torch.int32)
    launch(1, 1, out, -(2**31), -1)
    assert out.tolist() == [-(2**31), 0]
    launch(1, 1, out, 7, 0)
    # expect uninitialised-read: a division by zero
    out.tolist()


@case
def floats_without_values():
    """KERNEL(const __nv_bfloat16 *x, const long *rows, float *out, int *seen) {
        __shared__ float largest;
        float value = x[rows[blockIdx.x] * 32 + threadIdx.x];
        for (int step = 16; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
        if (threadIdx.x == 0) largest = value < 0 ? -value : sqrtf(value), seen[blockIdx.x] = 1;
        __syncthreads();
        out[blockIdx.x * 32 + threadIdx.x] = largest;
    }"""
    x, out, seen = without_values(4, 32), torch.zeros(2, 32), torch.zeros(2, dtype=torch.int32)
    launch(2, 32, x, torch.tensor([3, 0]), out, seen)
    assert (has_values(out), seen.tolist()) == (False, [1, 1])
    # expect illegal-address: loads from offset 128 of `x`
    launch(2, 32, x, torch.tensor([3, 4]), out, seen)


@case
def an_address_from_a_missing_value():
    """KERNEL(const __nv_bfloat16 *x, float *counts) { counts[(int)(float)x[0]] = 1; }"""
    # expect unsupported: needs the values of a tensor that has none
    launch(1, 1, without_values(4), torch.zeros(4))


@case
def a_store_that_a_missing_value_decides():
    """KERNEL(const __nv_bfloat16 *x, float *out) { if ((float)x[0] > 0) out[100] = 1; }"""
    # expect unsupported: a branch in a_store_that_a_missing_value_decides
    launch(1, 1, without_values(4), torch.zeros(4))


@case
def a_huge_cache_keeps_the_few_rows_that_are_written():
    """KERNEL(const float *x, float *cache, long slot) { cache[slot * 64 + threadIdx.x] = x[threadIdx.x]; }"""
    x, cache = torch.randn(64), torch.zeros(2**23, 64)
    launch(1, 64, x, cache, 2**22)
    same(cache[2**22], x)
