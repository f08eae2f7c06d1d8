"""Times a `load_inline` with torch's headers. Its argument goes into the source, so that no cache has a new one."""

import os
import sys
import tempfile
import time

from torch.utils.cpp_extension import load_inline

COMMENT = f"// {sys.argv[1]}\n"
SOURCE = """
__global__ void ramp(float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * i;
}
void fill(torch::Tensor out) { ramp<<<(out.numel() + 255) / 256, 256>>>(out.data_ptr<float>(), out.numel()); }
"""
os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
with tempfile.TemporaryDirectory() as folder:
    started = time.monotonic()
    load_inline(
        "ramps", COMMENT + "void fill(torch::Tensor);", COMMENT + SOURCE, functions="fill", build_directory=folder
    )
    print(time.monotonic() - started)
