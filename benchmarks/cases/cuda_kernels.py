"""Times checked CUDA kernels of four kinds against torch on the CPU, with one thread and 4 million elements."""

import ctypes
import json
import subprocess
import tempfile

import torch
from cuda_timing import fastest

SOURCE = r"""
#include <cuda_bf16.h>
__global__ void gate(const __nv_bfloat16 *x, const __nv_bfloat16 *y, __nv_bfloat16 *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) { float v = x[i]; out[i] = v / (1 + expf(-v)) * (float)y[i]; }
}
__global__ void add(const float *x, const float *y, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + y[i];
}
__global__ void norm(const float *x, const float *weight, float *out, int width) {
    __shared__ float partial[8];
    const float *row = x + (long)blockIdx.x * width;
    float sum = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x) sum += row[i] * row[i];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (int i = 0; i < 8; i++) sum += partial[i];
    float scale = rsqrtf(sum / width + 1e-6f);
    for (int i = threadIdx.x; i < width; i += blockDim.x) out[(long)blockIdx.x * width + i] = row[i] * scale * weight[i];
}
__global__ void transpose(const float *x, float *out, int n) {
    __shared__ float tile[32][33];
    for (int j = threadIdx.y; j < 32; j += 8) tile[j][threadIdx.x] = x[(blockIdx.y * 32 + j) * n + blockIdx.x * 32 + threadIdx.x];
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += 8) out[(blockIdx.x * 32 + j) * n + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][j];
}
extern "C" {
void run_gate(__nv_bfloat16 *x, __nv_bfloat16 *y, __nv_bfloat16 *out, int n) { gate<<<n * n / 256, 256>>>(x, y, out, n * n); }
void run_add(float *x, float *y, float *out, int n) { add<<<n * n / 256, 256>>>(x, y, out, n * n); }
void run_norm(float *x, float *weight, float *out, int n) { norm<<<n, 256>>>(x, weight, out, n); }
void run_transpose(float *x, float *unused, float *out, int n) { transpose<<<dim3(n / 32, n / 32), dim3(32, 8)>>>(x, out, n); }
}
"""
N = 2048
IN_TORCH = {
    "gate": lambda x, y: torch.nn.functional.silu(x) * y,
    "add": torch.add,
    "norm": lambda x, y: torch.nn.functional.rms_norm(x, (N,), y[0], 1e-6),
    "transpose": lambda x, y: x.t().contiguous(),
}


def checked(kernel, x, y):
    out = torch.empty_like(x)
    kernel(*(ctypes.c_void_p(each.data_ptr()) for each in (x, y, out)), N)
    return out


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    with open(f"{folder}/kernels.cu", "w") as file:
        file.write(SOURCE)
    subprocess.run(["nvcc", "-shared", "-arch=native", "kernels.cu", "-o", "kernels.so"], cwd=folder, check=True)
    library = ctypes.CDLL(f"{folder}/kernels.so")
for name, function in IN_TORCH.items():
    x, y = torch.randn(2, N, N, dtype=torch.bfloat16 if name == "gate" else torch.float32)
    theirs, expected = fastest(function, x, y)
    ours, result = fastest(checked, library[f"run_{name}"], x.cuda(), y.cuda())
    torch.testing.assert_close(result.cpu(), expected)
    print(json.dumps([name, ours, theirs]))
