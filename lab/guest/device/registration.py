"""Chooses which of torch's CUDA kernels are replaced, and registers the replacements."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from .host import on_host, untraced
from .operators import Operator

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

# A registration lasts as long as its library object.
_libraries: list[object] = []


def replace_kernels(namespace: str) -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    names = [name for name in {*registered, *_ALSO_REPLACED} if name.startswith(f"{namespace}::")]
    register(namespace, {name: _replacement(name) for name in names if _launches_kernels(name)})


def register(namespace: str, kernels: dict[str, Callable[..., Any]]) -> None:
    """Put kernels behind the CUDA dispatch key. This bypasses torch.library, so scripts can still add their own."""
    library = torch._C._dispatch_library("IMPL", namespace, "", __file__, 0)
    _libraries.append(library)
    with warnings.catch_warnings():
        # torch warns that a kernel is being overridden.
        warnings.simplefilter("ignore")
        for name, kernel in kernels.items():
            library.impl(name, "CUDA", kernel, False)


def _launches_kernels(name: str) -> bool:
    base, _, overload = name.partition(".")
    if base in _LEFT_ALONE:
        return False
    results = torch._C._get_schema(base, overload).returns
    is_view = any(result.alias_info and not result.alias_info.is_write for result in results)
    return not is_view


def _replacement(name: str) -> Callable[..., Any]:
    real_kernel = torch.library.get_kernel(name, "CUDA")
    operator: Operator | None = None

    @untraced
    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        with on_host():
            # A script uses few of the many operators, so each is set up at its first call.
            if operator is None:
                operator = Operator(name, real_kernel)
            return operator.call(args, kwargs)

    return kernel
