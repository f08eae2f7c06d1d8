"""Chooses which of torch's CUDA kernels are replaced, and registers the replacements."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..reporting import stop_if_own_error
from . import allocations, sparse
from .host import on_host, untraced
from .operators import Operator
from .overrides import Override

# These launch nothing. They allocate, describe or read memory, or they only call other operators.
_LEFT_ALONE = frozenset(
    {
        "aten::_efficientzerotensor",
        "aten::_fused_sdp_choice",
        "aten::_local_scalar_dense",
        "aten::_pin_memory",
        "aten::_resize_output_",
        "aten::_to_sparse",
        "aten::_use_cudnn_ctc_loss",
        "aten::_use_miopen_ctc_loss",
        "aten::empty",
        "aten::empty_strided",
        "aten::is_pinned",
        "aten::is_set_to",
        "aten::record_stream",
        "aten::resize_",
        "aten::set_",
    }
)
# These have one kernel for all devices. The first two launch CUDA kernels themselves, and replacing the third lets an
# assert speak of token ids.
_ALSO_REPLACED = ("aten::copy_", "aten::_convolution", "aten::embedding")

# A kernel stays registered for as long as its `Override` lives.
_registrations: list[Override] = []


def replace_kernels(namespace: str) -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    with _overriding_quietly():
        for name in {*registered, *_ALSO_REPLACED}:
            if name.startswith(f"{namespace}::") and _launches_kernels(name):
                _registrations.append(_replace(name))


def watch_allocations() -> None:
    with _overriding_quietly():
        _registrations.extend(allocations.overrides())


def replace_sparse_kernels() -> None:
    with _overriding_quietly():
        _registrations.extend(sparse.overrides())


def register(name: str, kernel: Callable[..., Any]) -> None:
    """Put a kernel of one's own behind the CUDA key of an operator, such as `c10d::send`."""
    with _overriding_quietly():
        _registrations.append(Override(name, kernel))


@contextmanager
def _overriding_quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _launches_kernels(name: str) -> bool:
    base, _, overload = name.partition(".")
    if base in _LEFT_ALONE:
        return False
    results = torch._C._get_schema(base, overload).returns
    is_view = any(result.alias_info and not result.alias_info.is_write for result in results)
    return not is_view


def _replace(name: str) -> Override:
    operator: Operator | None = None

    @untraced
    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        with on_host():
            # A script uses few of the many operators, so each is set up at its first call.
            if operator is None:
                operator = Operator(name, override.call_real_kernel)
            try:
                return operator.call(args, kwargs)
            except Exception as error:
                stop_if_own_error(error)
                raise

    override = Override(name, kernel)
    return override
