"""Runs CUDA C++ kernels from their source, on the CPU.

`toolkit/` stands in for nvcc, and puts each file's device code into its object as LLVM IR. At a kernel's first launch,
`lowering/` cuts it out of that IR and builds it for the CPU, with a check at each access. `native/` runs its threads.
Nothing here reads what one of NVIDIA's programs has made.
"""

NAME = "CUDA C++"
