"""Hands a kernel's arguments to its reference, and makes that reference one launch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor

from ...reporting import current_kernel, found, unsupported
from ..contracts import own_failures_are_unsupported, require_written_indices
from ..references import launch_reference

Reference = Callable[..., Any]

# These choose how a kernel does its work, and change neither its result nor what it touches of its tensors.
_WITHOUT_EFFECT = {"enable_pdl", "deterministic", "is_deterministic", "pack_gqa", "sm_margin", "num_splits"}

_checker: ContextVar[str] = ContextVar("checker")


def run(checker: str, function: Reference, arguments: Mapping[str, Any]) -> Any:
    """`arguments` are the kernel's, in its order. Positional-only parameters take the first, and others go by name.

    An argument that the function lacks is a feature of another release or model, and must be turned off.
    """
    count, names = _parameters_of(function)
    leading, others = list(arguments.values())[:count], dict(list(arguments.items())[count:])
    for name, value in others.items():
        is_off = value is None or (isinstance(value, (int, float)) and not value)
        if not (name in names or name in _WITHOUT_EFFECT or is_off):
            unsupported(f"the {checker} checker does not support {current_kernel()} with the argument {name}")
    token = _checker.set(checker)
    try:
        with own_failures_are_unsupported(checker, current_kernel() or checker):
            return function(*leading, **{name: value for name, value in others.items() if name in names})
    finally:
        _checker.reset(token)


@cache
def _parameters_of(function: Reference) -> tuple[int, frozenset[str]]:
    parameters = inspect.signature(function).parameters.values()
    by_name = [each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY]
    return len(parameters) - len(by_name), frozenset(by_name)


def launched(
    *written: str, indexed: Collection[str] = (), chosen: Collection[str] = ()
) -> Callable[[Reference], Reference]:
    """Makes a function of CPU tensors into one of tensors on a card. `launch_reference` explains the options.

    A function that has a parameter `has_values` is always called, to check its indices. Any other needs values.
    """

    def decorate(function: Reference) -> Reference:
        names = list(inspect.signature(function).parameters)

        def on_the_cpu(arguments: dict[str, Any], has_values: bool) -> None:
            if "has_values" in names or has_values:
                given = {**arguments, "has_values": has_values} if "has_values" in names else arguments
                function(*[given.pop(name) for name in names[: _parameters_of(function)[0]]], **given)

        @wraps(function)
        def launch(*args: Any, **kwargs: Any) -> None:
            arguments = dict(zip(names, args), **kwargs)
            tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
            for name, tensor in tensors.items():
                if not tensor.is_cuda:
                    unsupported(f"{current_kernel()} takes `{name}` for memory of a card, but it is on {tensor.device}")
            indices = [name for name, each in tensors.items() if each.dtype in (torch.int32, torch.int64)]
            launch_reference(
                _checker.get(), arguments, lambda given, has_values: on_the_cpu(dict(given), has_values),
                card=tensors[written[0]].get_device(), written=written, indexed=indexed, chosen=chosen,
                indices=set(indices) - set(written),
            )  # fmt: skip

        return launch

    return decorate


def check_range(name: str, indices: Tensor, count: int, what: str, holder: str, *, lowest: float = 0) -> None:
    """Each index must name one of the `count` things that `holder` has."""
    require_written_indices(name, indices)
    if (is_bad := (indices < lowest) | (indices >= count)).any():
        position = is_bad.nonzero()[0].tolist()
        message = f"{name} names {what} {int(indices[tuple(position)])}, but {holder} has {count} (at {position})"
        found("illegal-address", message, argument=name)


def check_room(name: str, tensor: Tensor, needed: int, what: str) -> None:
    """For a kernel that takes the length of this tensor's first dimension from another argument."""
    if len(tensor) < needed:
        message = f"{current_kernel()} uses {needed} {what} of {name}, which has {len(tensor)}"
        found("illegal-address", message, argument=name)


def require_rows(**tensors: Tensor | None) -> None:
    """A kernel that is not told a tensor's last stride takes it to be 1."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.stride(-1) != 1 and tensor.shape[-1] > 1:
            unsupported(f"{current_kernel()} is given a `{name}` whose last dimension is not contiguous")
