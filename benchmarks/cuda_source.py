"""Measures checked CUDA kernels against torch on the CPU, and the stand-in for nvcc against the real one.

    python benchmarks/cuda_source.py [kernels packages build]

`build` needs the CUDA toolkit, in `CUDA_HOME` if torch does not find it. It exits with 1 if a figure misses its limit.
"""

import json
import uuid

from measuring import measure_those_named
from virtual_gpu import HERE, output_of

TORCH = "2.10.0"
MOST_SLOWDOWN_OF_A_KERNEL, MOST_SLOWDOWN_OF_A_BUILD = 3, 1.5
TOOLS = ("ninja", "setuptools")


def compared(lines: list[str]) -> bool:
    rows = [json.loads(line) for line in lines if line.startswith('["')]
    for name, checked, in_torch in rows:
        print(f"{name}: {checked * 1000:.0f} ms against {in_torch * 1000:.0f} ms, {checked / in_torch:.1f} times")
    return all(checked / in_torch <= MOST_SLOWDOWN_OF_A_KERNEL for _, checked, in_torch in rows)


def kernels() -> bool:
    return compared(output_of(TORCH, HERE / "cases" / "cuda_kernels.py"))


def packages() -> bool:
    needed = (*TOOLS, "deepspeed==0.20.4", "causal-conv1d==1.7.0")
    return compared(
        output_of(TORCH, HERE / "cases" / "cuda_packages.py", packages=needed, options=("--kernels=source",))
    )


def build() -> bool:
    """Without a GPU, virtual or real, a run uses the machine's own nvcc."""
    script = (HERE / "cases" / "cuda_first_build.py", uuid.uuid4())
    real, first, second = (
        float(output_of(TORCH, *script, packages=TOOLS, options=(f"--device={device}",))[-1])
        for device in ("cpu", "virtual", "virtual")
    )
    print(f"build: {first:.0f} s against nvcc's {real:.0f} s, {first / real:.2f} times; {second:.1f} s in a second run")
    return first / real <= MOST_SLOWDOWN_OF_A_BUILD


if __name__ == "__main__":
    measure_those_named(__doc__, kernels, packages, build)
