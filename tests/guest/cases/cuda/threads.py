"""Barriers, warps and races, and the launches that a card refuses."""

import torch
from harness import case, same

from .building import launch, own_library, raw, surface_errors


@case
def a_sum_over_a_block():
    """KERNEL(const float *x, float *out) {
        __shared__ float partial[256];
        partial[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
        __syncthreads();
        for (int step = 128; step; step /= 2) {
            if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
            __syncthreads();
        }
        if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
    }"""
    x, out = torch.randn(8, 256), torch.empty(8)
    launch(8, 256, x, out)
    same(out, x.sum(1))


@case
def a_missing_barrier():
    """KERNEL(float *x) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[threadIdx.x];
        x[threadIdx.x] = tile[63 - threadIdx.x];
    }"""
    # expect race: of `tile` in shared memory, which another thread loads from in any order
    launch(1, 64, torch.ones(64))


@case
def a_tile_that_is_overwritten_too_early():
    """KERNEL(const float *x, float *out, int n) {
        __shared__ float tile[64];
        float sum = 0;
        for (int i = 0; i < n; i++) {
            tile[threadIdx.x] = x[i * 64 + threadIdx.x];
            __syncthreads();
            sum += tile[63 - threadIdx.x];
        }
        out[threadIdx.x] = sum;
    }"""
    x, out = torch.ones(2, 64), torch.empty(64)
    # expect race: of `tile` in shared memory
    launch(1, 64, x, out, 2)


@case
def neighbouring_halves_do_not_race():
    """KERNEL(__half *x) {
        __shared__ __half tile[64];
        tile[threadIdx.x] = x[threadIdx.x];
        tile[threadIdx.x] += tile[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = tile[threadIdx.x ^ 1];
    }"""
    x = torch.arange(64, dtype=torch.half)
    launch(1, 64, x)
    assert x[:4].tolist() == [2, 0, 6, 4]


@case
def a_warp_that_synchronises_itself():
    """KERNEL(float *x) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[threadIdx.x];
        __syncwarp();
        x[threadIdx.x] = tile[threadIdx.x ^ 31];
    }"""
    x = torch.arange(64.0)
    launch(1, 64, x)
    assert x[0].item() == 31


@case
def a_warps_barrier_between_two_warps():
    """KERNEL(float *x) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[threadIdx.x];
        __syncwarp();
        x[threadIdx.x] = tile[threadIdx.x ^ 32];
    }"""
    # expect race: `tile` in shared memory
    launch(1, 64, torch.ones(64))


@case
def a_warp_in_step_through_volatile_memory():
    """KERNEL(const float *x, float *out) {
        __shared__ float partial[64];
        partial[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        volatile float *sums = partial;
        if (threadIdx.x < 32)
            for (int step = 32; step; step /= 2) sums[threadIdx.x] += sums[threadIdx.x + step];
        if (threadIdx.x == 0) *out = partial[0];
    }"""
    x, out = torch.randn(64), torch.empty(())
    launch(1, 64, x, out)
    same(out, x.sum())


@case
def all_threads_store_the_same_value():
    """KERNEL(float *out, float value) { __shared__ float scale; scale = value; out[threadIdx.x] = scale; }"""
    out = torch.empty(64)
    launch(1, 64, out, 2.0)
    assert out.sum().item() == 128


@case
def a_counter_that_is_reset_without_a_barrier():
    """KERNEL(int *out) {
        __shared__ int count;
        if (threadIdx.x == 0) count = 0;
        atomicAdd(&count, 1);
        __syncthreads();
        if (threadIdx.x == 0) *out = count;
    }"""
    # expect race: `count` in shared memory
    launch(1, 64, torch.zeros(1, dtype=torch.int32))


@case
def a_lock_in_shared_memory():
    """KERNEL(int *out) {
        __shared__ int lock, count;
        if (threadIdx.x == 0) lock = count = 0;
        __syncthreads();
        while (atomicCAS(&lock, 0, 1)) {}
        count++;
        __threadfence_block();
        atomicExch(&lock, 0);
        __syncthreads();
        if (threadIdx.x == 0) *out = count;
    }"""
    out = torch.zeros(1, dtype=torch.int32)
    launch(1, 96, out)
    assert out.item() == 96


@case
def a_sum_in_global_memory_without_atomics():
    """KERNEL(const float *x, float *sum) { *sum += x[blockIdx.x]; }"""
    x, total = torch.ones(8), torch.zeros(1)
    # expect race: loads from byte 0 of `sum`, which another thread stores to in any order
    launch(8, 1, x, total)


@case
def the_last_block_adds_up():
    """KERNEL(const float *x, float *partial, unsigned *done, float *out) {
        __shared__ bool is_last;
        if (threadIdx.x == 0) {
            partial[blockIdx.x] = 2 * x[blockIdx.x];
            __threadfence();
            is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
        }
        __syncthreads();
        if (is_last) atomicAdd(out, partial[threadIdx.x]);
    }"""
    x, out = torch.randn(32), torch.zeros(())
    launch(32, 32, x, torch.empty(32), torch.zeros(1, dtype=torch.int32), out)
    same(out, 2 * x.sum())


@case
def a_block_that_waits_for_a_later_one():
    """KERNEL(int *arrived) { atomicAdd(arrived, 1); while (*(volatile int *)arrived < gridDim.x) {} }"""
    # expect unsupported: waits for another block
    launch(2, 1, torch.zeros(1, dtype=torch.int32))


@case
def threads_that_return_before_a_barrier():
    """KERNEL(float *x, int n) {
        __shared__ float tile[64];
        if (threadIdx.x >= n) { x[threadIdx.x] = 0; return; }
        tile[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = tile[n - 1 - threadIdx.x];
    }"""
    x = torch.arange(64.0)
    launch(1, 64, x, 40)
    assert x[[0, 39, 40]].tolist() == [39, 0, 0]


@case
def threads_that_go_around_a_barrier():
    """KERNEL(float *x, int n) {
        if (threadIdx.x < n) __syncthreads();
        x[threadIdx.x] = 1;
    }"""
    x = torch.zeros(64)
    launch(1, 64, x, 64)
    launch(1, 64, x, 0)
    # expect race: waits at a barrier that only some threads reach: thread (32, 0, 0) has gone around it
    launch(1, 64, x, 32)


@case
def a_barrier_in_a_loop_of_uneven_length():
    """KERNEL(const float *x, float *out, int n) {
        float sum = 0;
        for (int i = threadIdx.x; i < n; i += blockDim.x) { sum += x[i]; __syncthreads(); }
        out[threadIdx.x] = sum;
    }"""
    x, out = torch.ones(128), torch.empty(64)
    launch(1, 64, x, out, 128)
    # expect race: a barrier that only some threads reach
    launch(1, 64, x, out, 100)


@case
def one_warp_at_two_barriers():
    """KERNEL(float *x) {
        if (threadIdx.x % 2) { x[threadIdx.x] = 1; __syncthreads(); }
        else { __syncthreads(); x[threadIdx.x] = 2; }
    }"""
    # expect race: of the same warp waits at
    launch(1, 32, torch.zeros(32))


@case
def a_lane_outside_its_own_mask():
    """KERNEL(unsigned mask) { __syncwarp(mask); }"""
    launch(1, 16, 0xFFFF)
    # expect race: synchronises with the mask 0x0000ffff, which leaves out the thread's own lane
    launch(1, 17, 0xFFFF)


@case
def a_shuffle_that_waits_for_lanes_at_a_barrier():
    """KERNEL(float *x) {
        if (threadIdx.x < 16) x[threadIdx.x] = __shfl_down_sync(~0u, x[threadIdx.x], 1);
        __syncthreads();
    }"""
    # expect race: waits for thread (16, 0, 0), which waits elsewhere
    launch(1, 32, torch.zeros(32))


@case
def shuffles():
    """KERNEL(int *out) {
        int lane = threadIdx.x, *row = out + 6 * lane;
        row[0] = __shfl_sync(~0u, lane, 3, 8);
        row[1] = __shfl_up_sync(~0u, lane, 2);
        row[2] = __shfl_down_sync(~0u, lane, 2, 16);
        row[3] = __shfl_xor_sync(~0u, (double)lane, 5);
        row[4] = __shfl_xor_sync(~0u, (long long)lane << 32, 1) >> 32;
        row[5] = __half2float(__shfl_down_sync(~0u, __int2half_rn(lane), 1));
    }"""
    out = torch.empty(32, 6, dtype=torch.int32)
    launch(1, 32, out)
    assert out.tolist() == [
        [i // 8 * 8 + 3, i - 2 * (i >= 2), i + 2 * (i % 16 < 14), i ^ 5, i ^ 1, min(i + 1, 31)] for i in range(32)
    ]


@case
def votes():
    """KERNEL(unsigned *out) {
        unsigned lane = threadIdx.x % 32, *row = out + 9 * threadIdx.x;
        row[0] = __ballot_sync(~0u, lane % 4 == 0);
        row[1] = __any_sync(~0u, lane == 7);
        row[2] = __all_sync(~0u, lane != 7);
        row[3] = __match_any_sync(~0u, lane / 16);
        row[4] = __reduce_add_sync(~0u, lane);
        row[5] = __syncthreads_count(lane < 5);
        row[6] = __syncthreads_and(lane < 5);
        row[7] = __syncthreads_or(threadIdx.x == 40);
        row[8] = lane < 3 ? __activemask() : 0;
    }"""
    out = torch.empty(64, 9, dtype=torch.int32)
    launch(1, 64, out)
    assert out[33].tolist() == [0x11111111, 1, 0, 0xFFFF, 496, 10, 0, 1, 7]


@case
def named_barriers():
    """KERNEL(int *out) {
        __shared__ int value;
        if (threadIdx.x < 32) {
            asm volatile("bar.sync 1, 64;");
            out[threadIdx.x] = value;
        } else if (threadIdx.x < 64) {
            if (threadIdx.x == 32) value = 9;
            asm volatile("bar.arrive 1, 64;");
        }
    }"""
    out = torch.empty(32, dtype=torch.int32)
    launch(1, 128, out)
    assert out.tolist() == [9] * 32


@case
def three_dimensions():
    """KERNEL(int *out) {
        int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
        int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
        out[block * 24 + thread] = block * 24 + thread;
    }"""
    out = torch.empty(30 * 24, dtype=torch.int32)
    launch((2, 3, 5), (4, 3, 2), out)
    assert out.tolist() == list(range(720))


@case
def too_many_threads():
    """KERNEL() {}"""
    launch(1, 1024)
    # expect RuntimeError: CUDA error: invalid configuration argument: too_many_threads has blocks of (33, 32, 1)
    launch(1, (33, 32))


@case
def too_tall_a_grid():
    """KERNEL() {}"""
    # expect GridTooLarge: has a grid of (1, 65536, 1)
    launch((1, 65_536), 1)


@case
def an_empty_grid():
    """KERNEL() {}"""
    # expect RuntimeError: invalid configuration argument: an_empty_grid has no thread
    launch(0, 32)


@case
def an_empty_grid_whose_error_is_taken():
    """__global__ void nothing() {}
    extern "C" int launch_nothing() { nothing<<<0, 32>>>(); return cudaGetLastError(); }"""
    assert own_library().launch_nothing() == 9
    surface_errors()


@case
def more_threads_than_the_bounds():
    """__launch_bounds__(128) KERNEL() {}"""
    launch(1, 128)
    # expect RuntimeError: has 256 threads in a block, and its __launch_bounds__ allow 128
    launch(1, 256)


@case
def shared_memory_that_was_not_asked_for():
    """KERNEL(float *out) { __shared__ float one; one = 1; *out = one; }"""
    out = torch.zeros(1)
    launch(1, 1, out, shared=48 * 1024 - 4)
    # expect RuntimeError: invalid argument: shared_memory_that_was_not_asked_for asks for 4 bytes of static and 49,152
    launch(1, 1, out, shared=48 * 1024)


@case
def shared_memory_that_was_asked_for():
    """KERNEL() { extern __shared__ char bytes[]; bytes[99999] = 1; }"""
    launch(1, 1, shared=100_000, allowed_shared=100_000)
    # expect RuntimeError: cudaFuncSetAttribute has allowed 100,000
    launch(1, 1, shared=100_001)


@case
def two_streams_on_one_tensor():
    """KERNEL(float *x) { x[threadIdx.x] += 1; }"""
    x, side = torch.zeros(64), torch.cuda.Stream()
    with torch.cuda.stream(side):
        # expect race: two_streams_on_one_tensor on side stream
        launch(1, 64, x, surfaces_errors=False)


@case
def two_streams_on_two_halves():
    """KERNEL(float *x) { x[threadIdx.x] += 1; }"""
    x = torch.zeros(2, 64)
    torch.cuda.synchronize()
    for half in x:
        with torch.cuda.stream(torch.cuda.Stream()):
            launch(1, 64, half, surfaces_errors=False)
    torch.cuda.synchronize()
    assert x.sum().item() == 128


@case
def a_graph():
    """__global__ void scatter(const long *slots, float *out) { out[slots[threadIdx.x]] += 1; }
    extern "C" void scatter_afresh(long *slots, float *out, cudaStream_t stream) {
        cudaMemsetAsync(out, 0, 16, stream);
        scatter<<<1, 2, 0, stream>>>(slots, out);
    }"""
    slots, graph, library = torch.tensor([9, 9]), torch.cuda.CUDAGraph(), own_library()
    with torch.cuda.graph(graph):
        scratch = torch.empty(4)
        library.scatter_afresh(raw(slots), raw(scratch), raw(torch.cuda.current_stream().cuda_stream))
        out = 2 * scratch
        del scratch
    for chosen in ([0, 1], [3, 1]):
        slots.copy_(torch.tensor(chosen))
        graph.replay()
    assert out.tolist() == [0, 2, 0, 2]
    slots.fill_(4)
    # expect illegal-address: loads from offset 4 of `out`
    graph.replay()


@case
def two_branches_of_a_graph():
    """KERNEL(const float *x, float *out) { out[threadIdx.x] = x[threadIdx.x]; }"""
    x, out, side = torch.zeros(64), torch.zeros(64), torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        x.sum()
        out.fill_(1)
        with torch.cuda.stream(side):
            # expect race: writes `out` while aten.fill_
            launch(1, 64, x, out, surfaces_errors=False)
        main.wait_stream(side)


@case
def an_empty_grid_does_not_stop_the_next_kernel():
    """__global__ void set(float *x) { *x = 1; }
    extern "C" int launch_twice(float *x) { set<<<0, 1>>>(x); set<<<1, 1>>>(x); return cudaGetLastError(); }"""
    x = torch.zeros(1)
    assert (own_library().launch_twice(raw(x)), x.item()) == (9, 1)
