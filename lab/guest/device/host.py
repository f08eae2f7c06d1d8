"""Working on a virtual CUDA tensor's bytes with the CPU.

    with on_host():
        host_alias(out).copy_(host_alias(x) * 2)

An alias does not own its bytes. Keep the CUDA tensor alive for as long as the alias is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch

from ..internals.torch_names import set_conj, set_neg, storage_at

CPU = torch.device("cpu")
_SCALARS = frozenset({bool, int, float, type(None)})
# No mapping of device memory lies this low, so such an address is an offset from a null pointer.
LOWEST_ADDRESS = 1 << 32
WHOLE_ADDRESS_SPACE = storage_at(LOWEST_ADDRESS, CPU, 1 << 56)
"""One storage for the aliases of all dtypes, so that CPU kernels notice arguments that overlap."""


def tensor_without_memory(dtype: torch.dtype) -> torch.Tensor:
    """While it builds a model, DeepSpeed replaces `torch.empty` and `torch.tensor` with ones that cast all floats."""
    return torch.empty_strided((0,), (1,), dtype=dtype, device=CPU)


def host_alias(tensor: torch.Tensor, storages: dict[int, torch.UntypedStorage] | None = None) -> torch.Tensor:
    """A CPU tensor with the same address, strides and extent of storage. A CPU tensor is returned as it is.

    Aliases that are made with the same `storages` share a storage wherever the CUDA tensors do.
    """
    if not tensor.is_cuda:
        return tensor
    storages = {} if storages is None else storages
    on_device = tensor.untyped_storage()
    address = on_device.data_ptr()
    if address not in storages:
        storages[address] = storage_at(address, CPU, on_device.nbytes())
    alias = tensor_without_memory(tensor.dtype)
    alias.set_(storages[address], tensor.storage_offset(), tensor.shape, tensor.stride())
    return _with_lazy_bits(alias, tensor)


def quick_alias(tensor: torch.Tensor) -> torch.Tensor:
    """As `host_alias` and several times faster, but its storage is all of memory, so it must never be resized."""
    offset = tensor.data_ptr() - LOWEST_ADDRESS
    if offset < 0:
        return host_alias(tensor)
    memory, itemsize = _all_memory(tensor.dtype)
    if offset % itemsize:
        return host_alias(tensor)
    return _with_lazy_bits(memory.as_strided(tensor.shape, tensor.stride(), offset // itemsize), tensor)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in an operator's arguments or results."""
    if isinstance(value, (list, tuple)):
        # Most items are plain tensors, and every operator comes through here, so they are spared a call.
        items = [function(item) if type(item) is torch.Tensor else map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: map_tensors(function, item) for name, item in value.items()}
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    if not isinstance(value, (list, tuple, dict)):
        return [value] if isinstance(value, torch.Tensor) else []
    tensors = []
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is torch.Tensor:
            tensors.append(item)
        elif type(item) not in _SCALARS:
            tensors += tensors_in(item)
    return tensors


def is_among(tensor: torch.Tensor, others: Iterable[object]) -> bool:
    """`in` would compare their elements."""
    return any(tensor is other for other in others)


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _with_lazy_bits(alias: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_conj():
        set_conj(alias, True)
    if tensor.is_neg():
        set_neg(alias, True)
    return alias


@cache
def _all_memory(dtype: torch.dtype) -> tuple[torch.Tensor, int]:
    memory = tensor_without_memory(dtype).set_(WHOLE_ADDRESS_SPACE, 0, (0,), (1,))
    return memory, memory.element_size()
