"""How much shared memory a kernel needs. The figure is the real compiler's, which is only asked when it may matter."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from ...internals.compilers import native_compiler
from . import stored
from .faults import UnsupportedKernel
from .formats import bits_of
from .front_end import Source
from .mlir import Module, Operation, Value


class _Allocated(Exception):
    """Stops the compiler where it knows the figure. What follows, LLVM, takes most of its time."""


def upper_bound(module: Module, stages: int) -> float:
    """A generous estimate: every load in a loop is buffered for each stage, every operand of a product is staged, and
    the largest block changes its layout, all at the same time."""
    operations = module.operations
    loops = [operation for operation in operations if operation.name == "scf.for"]
    asked = [loop.number("tt.num_stages") for loop in loops if "tt.num_stages" in loop.attributes]
    products = [operation for operation in operations if operation.name.startswith("tt.dot")]
    try:
        looped = {inner for loop in loops for inner in loop.nested() if inner.name in ("tt.load", "tt.store")}
        buffers = sum(map(_moved_bytes, looped)) * (max(stages, *asked, 1) + 1) if products or asked else 0
        staged = sum(_bytes(operand) for product in products for operand in product.operands[:2])
        blocks = (value for operation in operations for value in operation.results)
        return buffers + staged + 2 * max((_bytes(value) for value in blocks if not _is_address(value)), default=0)
    except UnsupportedKernel:
        return math.inf


def needed_by(source: Source) -> int:
    return int(stored.remembered(source.key, "shared", lambda: str(_compile_and_read(source))))


def _compile_and_read(source: Source) -> int:
    def stop(manager: Any, *args: Any) -> NoReturn:
        raise _Allocated(manager)

    modules: list[Any] = []
    passes = native_compiler().nvidia.passes.ttgpuir
    to_llvm, passes.add_to_llvmir = passes.add_to_llvmir, stop
    try:
        source.compiled_to("llir", modules.append)
    except _Allocated as allocated:
        (manager,), module = allocated.args, modules[-1]
        # Newer releases want a name for the run.
        manager.run(module, *["shared memory"] * ("arg1" in manager.run.__doc__))
    finally:
        passes.add_to_llvmir = to_llvm
    figures = (module.get_int_attr(name) for name in ("ttg.shared", "triton_gpu.shared"))
    return next(int(figure) for figure in figures if figure is not None)


def _is_address(value: Value) -> bool:
    """The compiler computes pointers and offsets again in the layout that it needs."""
    return value.type.is_pointer or value.type.element == "i64"


def _moved_bytes(access: Operation) -> int:
    return _bytes(access.results[0] if access.results else access.operands[1])


def _bytes(value: Value) -> int:
    return math.prod(value.type.shape) * bits_of(value.type.element) // 8
