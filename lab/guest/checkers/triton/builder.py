"""Every way in which a kernel reaches memory. Each ends in `Memory.check` before a byte is touched."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime.interpreter import BlockPointerHandle, TensorDescHandle, TensorHandle

from .arithmetic import Arithmetic
from .memory import BadAccess, Memory
from .values import (
    ANCHOR,
    EXACT,
    UNKNOWN,
    Array,
    Handle,
    Type,
    Unfollowable,
    computed,
    exact,
    is_unknown,
    moved,
    numpy_type,
    unknown,
    with_exact,
)

# The hardware behind tensor descriptors moves rows that start on this boundary.
DESCRIPTOR_ALIGNMENT = 16

_to_ir = tl.dtype.to_ir
# For the compiler an integer's type has no sign. The interpreter needs the whole type.
tl.dtype.to_ir = lambda dtype, builder: dtype if isinstance(builder, Builder) else _to_ir(dtype, builder)


class Builder(Arithmetic):
    def __init__(self, memory: Memory, *, debug: bool, num_warps: int, undoable: bool) -> None:
        super().__init__()
        settings = {"debug": debug, "sanitize_overflow": debug, "num_warps": num_warps}
        self.options: Any = SimpleNamespace(**{**vars(self.options), **settings})
        self.options.allowed_dot_input_precisions = CUDAOptions.allowed_dot_input_precisions
        self.memory = memory
        self._overwritten: list[tuple[Array, Array, Array]] | None = [] if undoable else None

    def undo(self) -> None:
        while self._overwritten:
            native.store(*self._overwritten.pop())

    def create_addptr(self, pointer: Handle, offset: Handle) -> Handle:
        size = _element_bytes(pointer)
        result = TensorHandle(pointer.data + size * offset.data.astype(np.uint64), pointer.dtype)
        if ANCHOR in pointer.attr:
            result.attr[ANCHOR] = pointer.attr[ANCHOR]
        if is_unknown(pointer, offset):
            result.attr[UNKNOWN] = True
        elif EXACT in pointer.attr or EXACT in offset.attr:
            with_exact(result, exact(pointer) + size * exact(offset))
        return result

    def create_bitcast(self, source: Handle, to: Type) -> Handle:
        self.memory.may_be_misaligned |= to.scalar.is_ptr()
        return super().create_bitcast(source, to)

    # Loads, stores and atomics

    def create_load(self, pointers: Handle, *hints: Any) -> Handle:
        return self.create_masked_load(pointers, _everywhere(pointers), None)

    def create_store(self, pointers: Handle, value: Handle, *hints: Any) -> None:
        self.create_masked_store(pointers, value, _everywhere(pointers))

    def create_masked_load(self, pointers: Handle, mask: Handle, other: Handle | None, *hints: Any) -> Handle:
        dtype, shape = pointers.dtype.element_ty, pointers.data.shape
        regions = self.memory.check("loads from", pointers, mask, _element_bytes(pointers))
        if not all(region.has_values for region in regions) or is_unknown(mask, mask if other is None else other):
            return unknown(shape, dtype)
        data = _read(pointers, mask.data, None if other is None else other.data)
        # Any 64-bit integer may turn out to be an address.
        is_wide = data.dtype.kind in "iu" and data.itemsize == 8
        return TensorHandle(data, dtype, {ANCHOR: data.view(np.int64)} if is_wide else {})

    def create_masked_store(self, pointers: Handle, value: Handle, mask: Handle, *hints: Any) -> None:
        if self._may_write("stores to", pointers, mask):
            native.store(pointers.data, np.ascontiguousarray(value.data), mask.data)

    def create_atomic_rmw(self, operation: Any, pointers: Handle, value: Handle, mask: Handle, *order: Any) -> Handle:
        if not self._may_write("does an atomic on", pointers, mask):
            return self._nothing_read(value)
        if value.dtype.is_floating() and operation.name in ("FADD", "XCHG") and value.data.itemsize < 4:
            return self._one_by_one(pointers, value, mask, self.create_fadd if operation.name == "FADD" else None)
        if operation.name == "XCHG":
            return self._one_by_one(pointers, value, mask, None)
        return super().create_atomic_rmw(operation, pointers, value, mask, *order)

    def create_atomic_cas(self, pointers: Handle, expected: Handle, value: Handle, *order: Any) -> Handle:
        if not self._may_write("does an atomic on", pointers, _everywhere(pointers)):
            return self._nothing_read(value)
        # The interpreter writes the old values over `expected`.
        return super().create_atomic_cas(pointers, expected.clone(), value, *order)

    def _nothing_read(self, like: Handle) -> Handle:
        if self.memory.is_shapes_only:
            return unknown(like.data.shape, like.dtype)
        return TensorHandle(np.zeros_like(like.data), like.dtype)

    def _one_by_one(
        self, pointers: Handle, value: Handle, mask: Handle, combine: Callable[[Handle, Handle], Handle] | None
    ) -> Handle:
        """Atomics on the types that the interpreter has none for. Lanes may share an address."""
        old = np.zeros(pointers.data.shape, value.data.dtype)
        for lane in map(tuple, np.argwhere(mask.data)):
            at, new = (TensorHandle(np.array([part.data[lane]]), part.dtype) for part in (pointers, value))
            before = TensorHandle(_read(at, np.ones(1, bool), None), value.dtype)
            native.store(at.data, (combine(before, new) if combine else new).data, np.ones(1, bool))
            old[lane] = before.data[0]
        return TensorHandle(old, value.dtype)

    def _may_write(self, verb: str, pointers: Handle, mask: Handle) -> bool:
        regions = self.memory.check(verb, pointers, mask, _element_bytes(pointers))
        if not any(region.has_values for region in regions):
            return False
        if self.memory.is_shapes_only:
            raise Unfollowable(f"{verb} a tensor with values, which a sample of its programs would leave half written")
        if self._overwritten is not None:
            self._overwritten.append((pointers.data, _read(pointers, mask.data, None), mask.data))
        return True

    # Block pointers and tensor descriptors

    def create_make_block_ptr(self, *fields: Any) -> Any:
        return BlockPointerHandle(*fields)

    def create_advance(self, block: Any, steps: list[Handle]) -> Any:
        advanced = copy.copy(block)
        advanced.offsets = [self.create_add(offset, step) for offset, step in zip(block.offsets, steps)]
        return advanced

    def create_tensor_pointer_load(self, block: Any, checked: list[int], padding: Any, *hints: Any) -> Handle:
        pointers, mask = _lanes(block, block.offsets, checked)
        return self.create_masked_load(pointers, mask, _padding(pointers, padding))

    def create_tensor_pointer_store(self, block: Any, value: Handle, checked: list[int], *hints: Any) -> None:
        pointers, mask = _lanes(block, block.offsets, checked)
        self.create_masked_store(pointers, value, mask)

    def create_make_tensor_descriptor(
        self, base: Handle, shape: list[Handle], strides: list[Handle], block_shape: list[int], *rest: Any
    ) -> Any:
        starts = [base.data.item(), *(stride.data.item() * _element_bytes(base) for stride in strides[:-1])]
        if any(start % DESCRIPTOR_ALIGNMENT for start in starts) and not is_unknown(base, *strides):
            raise Unfollowable(f"makes a descriptor whose rows are not aligned to {DESCRIPTOR_ALIGNMENT} bytes")
        return TensorDescHandle(base, shape, strides, block_shape, rest[-1])

    def create_descriptor_load(self, descriptor: Any, offsets: list[Handle], *hints: Any) -> Handle:
        pointers, mask = _lanes(descriptor, offsets, range(len(offsets)))
        return self.create_masked_load(pointers, mask, _padding(pointers, descriptor.padding))

    def create_descriptor_store(self, descriptor: Any, value: Handle, offsets: list[Handle]) -> None:
        pointers, mask = _lanes(descriptor, offsets, range(len(offsets)))
        self.create_masked_store(pointers, value, mask)

    def create_descriptor_gather(self, descriptor: Any, rows: Handle, column: Handle, dtype: Type) -> Handle:
        loaded = [self.create_descriptor_load(descriptor, [row, column]) for row in _unstacked(rows)]
        return moved(lambda *parts: np.concatenate(parts), *loaded)

    def create_descriptor_scatter(self, descriptor: Any, value: Handle, rows: Handle, column: Handle) -> None:
        for part, row in zip(_unstacked(value), _unstacked(rows)):
            self.create_descriptor_store(descriptor, part, [row, column])

    # Promises

    def create_assert(self, condition: Handle, message: str) -> None:
        if is_unknown(condition):
            raise Unfollowable("asserts something about values that a shapes-only run does not have")
        if not condition.data.all():
            raise BadAccess("device-assert", f"fails an assertion: {message}")

    def create_assume(self, condition: Handle) -> None:
        if not condition.data.all():
            raise Unfollowable("gives `tl.assume` something false, after which the compiled code may do anything")


def _element_bytes(pointer: Handle) -> int:
    return int(numpy_type(pointer.dtype.element_ty).itemsize)


def _everywhere(pointers: Handle) -> Handle:
    return TensorHandle(np.ones(pointers.data.shape, bool), tl.int1)


def _read(pointers: Handle, mask: Array, other: Array | None) -> Array:
    kind = numpy_type(pointers.dtype.element_ty)
    rest = np.zeros(pointers.data.shape, kind) if other is None else np.ascontiguousarray(other)
    return native.load(pointers.data, mask, rest, kind)


def _padding(pointers: Handle, option: Any) -> Handle | None:
    if getattr(option, "name", None) != "PAD_NAN":
        return None
    return computed(np.full(pointers.data.shape, np.nan), pointers.dtype.element_ty)


def _unstacked(value: Handle) -> list[Handle]:
    return [moved(lambda data, at=index: data[at : at + 1], value) for index in range(len(value.data))]


def _lanes(block: Any, offsets: list[Handle], checked: Any) -> tuple[Handle, Handle]:
    """A block's pointers, and the mask that its boundary check amounts to."""
    base, shape, size = block.base, tuple(block.block_shape), _element_bytes(block.base)
    steps = np.ogrid[tuple(map(slice, shape))] if len(shape) > 1 else [np.arange(shape[0])]

    def addresses(number: Callable[[Handle], int]) -> Array:
        parts = zip(offsets, steps, block.strides)
        return sum(((number(start) + step) * (number(stride) * size) for start, step, stride in parts), number(base))

    pointers = TensorHandle(addresses(lambda value: value.data.item()).view(np.uint64), base.dtype)
    inside = np.ones(shape, bool)
    for axis in checked:
        index = offsets[axis].data.item() + steps[axis]
        inside &= (index >= 0) & (index < block.shape[axis].data.item())
    sources = (base, *offsets, *block.strides)
    if ANCHOR in base.attr:
        pointers.attr[ANCHOR] = int(np.ravel(base.attr[ANCHOR])[0])
    if is_unknown(*sources):
        pointers.attr[UNKNOWN] = True
    elif any(EXACT in source.attr for source in sources):
        with_exact(pointers, addresses(lambda value: exact(value).item()))
    return pointers, computed(inside, tl.int1, *(part[axis] for part in (offsets, block.shape) for axis in checked))
