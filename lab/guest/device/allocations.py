"""The two ends of `unwritten.py`: `torch.empty` and its kin mark what they allocate, and `item` looks for a mark."""

from __future__ import annotations

import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..frames import GUEST_FOLDER
from ..own_errors import forwards_a_call
from ..reporting import note
from . import graphs, huge, probes, unwritten
from .contents import INTEGERS, MARKABLE, MARKS, Contents, Origin, contents_of, is_huge
from .host import LOWEST_ADDRESS, on_host, quick_alias, untraced
from .overrides import CAN_KEEP_KERNELS, Override
from .schemas import Call

# A mark takes RAM, which a tensor that is never written would not.
MOST_MARKED_BYTES = 1 << 30
_LARGE_BYTES = 1 << 20

_large: WeakKeyDictionary[Contents, int] = WeakKeyDictionary()
_COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd


def overrides() -> list[Override]:
    @untraced
    @forwards_a_call
    def empty(size: Any, **options: Any) -> torch.Tensor:
        with on_host():
            if CAN_KEEP_KERNELS:
                return _marked(of_empty.call_real_kernel(Call((size,), options)), sys._getframe().f_back)
            memory_format = options.pop("memory_format", None)
            tensor = torch.empty_strided((0,), (1,), **options).resize_(size, memory_format=memory_format)
            return _marked(tensor, sys._getframe().f_back.f_back)  # type: ignore[union-attr]

    @untraced
    @forwards_a_call
    def empty_like(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
        with on_host():
            caller: Any = sys._getframe().f_back
            made = torch.ops.aten.empty_like.default._op_dk(_COMPOSITE, tensor, **options)
            return _marked(made, caller if CAN_KEEP_KERNELS else caller.f_back)

    @untraced
    def item(tensor: torch.Tensor) -> Any:
        with on_host():
            is_plain = not probes.state.is_probing and not graphs.is_capturing()
            if is_plain:
                huge.require_values("`item`", tensor)
            if is_plain and Contents.any_marked:
                unwritten.require_written(tensor)
            if CAN_KEEP_KERNELS or not is_plain or tensor.data_ptr() < LOWEST_ADDRESS:
                return of_item.call_real_kernel(Call((tensor,), {}))
            return quick_alias(tensor).item()

    of_empty, of_item = Override("aten::empty.memory_format", empty), Override("aten::_local_scalar_dense", item)
    return [of_empty, of_item, Override("aten::empty_like", empty_like)]


def _marked(tensor: torch.Tensor, caller: FrameType | None) -> torch.Tensor:
    while caller and caller.f_code.co_name == "__torch_function__":
        caller = caller.f_back
    if caller is None or not _calls_empty(caller.f_code) or not tensor.is_cuda or tensor.dtype not in MARKABLE:
        return tensor
    if not tensor.numel() or is_huge(tensor.dtype, tensor.numel()) or tensor.layout is not torch.strided:
        return tensor
    # With deterministic algorithms, torch fills the tensor itself.
    if graphs.is_capturing() or torch._C._get_deterministic_algorithms():
        return tensor
    if tensor.nbytes >= _LARGE_BYTES:
        if tensor.nbytes + sum(size for contents, size in _large.items() if contents.origin) > MOST_MARKED_BYTES:
            note(f"Unwritten memory was followed in only {MOST_MARKED_BYTES >> 30} GiB of tensors at a time.")
            return tensor
        _large[contents_of(tensor)] = tensor.nbytes
    size, code = tensor.element_size(), caller.f_code
    quick_alias(tensor).view(INTEGERS[size]).fill_(MARKS[size])
    origin = Origin(tuple(tensor.shape), tensor.dtype, code.co_filename, caller.f_lineno, code.co_name)
    contents_of(tensor).note_marks(origin, size)
    return tensor


@cache
def _calls_empty(code: CodeType) -> bool:
    """`torch.zeros` and many others allocate in the same way and then write everything, so they need no marks."""
    return any("empty" in name for name in code.co_names) and not code.co_filename.startswith(GUEST_FOLDER)
