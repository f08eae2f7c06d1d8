"""Builds the CUDA C++ of a module of cases, which is in their docstrings, and launches a case's kernel.

All of a module goes through nvcc at once. In each docstring, `KERNEL` stands for the heading of the case's kernel.
"""

import ast
import ctypes
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

HEADERS = "".join(f"#include <{name}>\n" for name in ("cstdint", "cuda_bf16.h", "cuda_fp16.h"))


class Sizes(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def build(source, *options):
    folder = Path(tempfile.mkdtemp(dir=Path(os.environ["CUDA_HOME"]).parent))
    (folder / "kernels.cu").write_text(source)
    command = ["nvcc", "-shared", *(options or ["-arch=native"]), "kernels.cu", "-o", "kernels.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return ctypes.CDLL(str(folder / "kernels.so"))


@cache
def library_of(file):
    module = ast.parse(Path(file).read_text())
    parts = [HEADERS, *(line for line in ast.get_docstring(module).splitlines() if line.startswith("#include"))]
    for function in module.body:
        if isinstance(function, ast.FunctionDef) and (code := ast.get_docstring(function, clean=False)):
            name = function.name
            parts += [f"namespace of_{name} {{", f'#line {function.body[0].lineno} "{file}"']
            parts += [code.replace("KERNEL", f"__global__ void {name}")]
            parts += [f'extern "C" void *address_of_{name}() {{ return (void *){name}; }}'] * ("KERNEL" in code)
            parts += ["}"]
    return build("\n".join(parts))


def own_library():
    return library_of(sys._getframe(1).f_code.co_filename)


def raw(value):
    if isinstance(value, torch.Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return (
        ctypes.c_int64(value)
        if isinstance(value, int)
        else ctypes.c_float(value)
        if isinstance(value, float)
        else value
    )


def launch(grid, block, *arguments, shared=0, allowed_shared=None, surfaces_errors=True):
    """Launches the kernel of the case that calls this, on the current stream."""
    code = sys._getframe(1).f_code
    find = library_of(code.co_filename)[f"address_of_{code.co_name}"]
    find.restype, cuda = ctypes.c_size_t, ctypes.CDLL("libcuda.so.1")
    kernel, values = ctypes.c_void_p(find()), list(map(raw, arguments))
    if allowed_shared is not None:
        cuda.cudaFuncSetAttribute(kernel, 8, allowed_shared)
    sizes = (Sizes(*(*((each,) if isinstance(each, int) else each), 1, 1)[:3]) for each in (grid, block))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    cuda.cudaLaunchKernel(kernel, *sizes, pointers, ctypes.c_size_t(shared), stream)
    if surfaces_errors:
        surface_errors()


def surface_errors():
    """As on a card, a kernel's fault is raised by whatever comes next."""
    torch.zeros(1, device="cuda")
