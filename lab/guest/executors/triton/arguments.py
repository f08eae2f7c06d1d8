"""Turns the arguments of a launch into those of the compiled kernel, as Triton's own launcher does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...device.library import reaches
from ...device.tensors import allocation_at, operand_of
from ...internals.torch_names import current_device
from ...memory.shadow import summary
from .faults import UnsupportedKernel
from .memory import Region

_LONGEST_CONSTANT = 40


class NotOnTheGpu(Exception):
    """Triton's own launcher refuses this argument too."""


class Arguments(NamedTuple):
    """They hold no tensor, since a CUDA graph may keep them, and a graph keeps no tensor alive."""

    values: list[Region | float]
    shown: list[tuple[str, object]]
    """Each argument's name, and either its dtype and shape, or its value."""


def bind(source: Any, given: tuple[Any, ...]) -> Arguments:
    """Before Triton 3.3, a launch is not given the kernel's constants, and its signature has those that are 1."""
    constant = {name for name, _ in constants_of(source, with_items=False)}
    arguments = Arguments([], [])
    for (key, type_name), argument in zip(source.signature.items(), given):
        name = source.fn.arg_names[key] if isinstance(key, int) else key
        for leaf_name, value in () if name in constant else _leaves(name, type_name, argument):
            if hasattr(value, "data_ptr"):
                arguments.values.append(_region_of(leaf_name, value))
                dtype, shape = getattr(value, "dtype", type_name), getattr(value, "shape", ())
                arguments.shown.append((leaf_name, (dtype, tuple(shape))))
            else:
                arguments.values.append(value)
                arguments.shown.append((leaf_name, value))
    return arguments


def describe(source: Any, arguments: Arguments) -> Iterator[str]:
    """The lines that show a launch's shapes and constants."""
    # A descriptor's sizes have the name of its tensor, which comes first.
    shown = dict(reversed(arguments.shown))
    texts = {
        name: summary(*value) if isinstance(value, tuple) else str(value) for name, value in reversed(shown.items())
    }
    yield "arguments: " + ", ".join(f"{name}={text}" for name, text in texts.items())
    constants = [
        f"{name}={str(getattr(value, 'value', value))[:_LONGEST_CONSTANT]}" for name, value in constants_of(source)
    ]
    if constants:
        yield "constants: " + ", ".join(constants)


def constants_of(source: Any, *, with_items: bool = True) -> Iterator[tuple[str, Any]]:
    """A key is a name, a position, or a position followed by places within tuples."""
    for key, value in source.constants.items():
        first, *places = key if isinstance(key, tuple) else (key,)
        if with_items or not places:
            name = source.fn.arg_names[first] if isinstance(first, int) else first
            yield name + "".join(f"[{place}]" for place in places), value


def _leaves(name: str, type_name: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(type_name, tuple):
        for index, (its_type, item) in enumerate(zip(type_name, value)):
            yield from _leaves(f"{name}[{index}]", its_type, item)
    elif type_name.startswith("tensordesc<"):
        flags = [value.padding == "nan"] if hasattr(value, "padding") else []
        flags += [value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else []
        layout = (*value.shape, *value.strides)
        yield from ((name, part) for part in (value.base, *layout, *flags, *layout))
    elif type_name != "constexpr":
        yield name, value


def _region_of(name: str, value: Any) -> Region:
    """Triton's launcher takes anything that has a `data_ptr`. `triton.reinterpret` wraps a tensor as its `base`."""
    address = value.data_ptr()
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor) or tensor.data_ptr() != address:
        if (allocation := allocation_at(address)) is None:
            raise UnsupportedKernel(f"takes as `{name}` a pointer that cannot be traced to a tensor")
        dtype = getattr(value, "dtype", torch.uint8)
        size = getattr(dtype, "itemsize", None) or max(1, getattr(dtype, "primitive_bitwidth", 8) // 8)
        return Region(f"`{name}`", address, max(allocation.end, address + 1), allocation, None, size, name)
    if not (tensor.is_cuda or tensor.is_cpu):
        raise UnsupportedKernel(f"takes as `{name}` a tensor on the device {tensor.device}")
    # A null pointer is passed on unchecked, and a card can read pinned memory.
    refusal = f"Pointer argument (`{name}`) cannot be accessed from Triton (cpu tensor?)"
    if tensor.is_cpu and address and not tensor.is_pinned():
        raise NotOnTheGpu(refusal)
    if tensor.is_cuda and address and not reaches(current_device(), tensor.get_device()):
        raise NotOnTheGpu(f"{refusal}; it is on {tensor.device}, while the launch is on cuda:{current_device()}")
    return Region(*operand_of(f"`{name}`", tensor), tensor.element_size(), name)
