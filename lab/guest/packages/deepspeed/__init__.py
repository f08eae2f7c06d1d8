"""DeepSpeed, which compiles each of its extensions when it first needs it. Its optimizers also have references."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

from ...imports import after_import
from ...reporting.frames import GUEST_FOLDER
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import Overlay, wrap
from ..call import Handler, KernelCall, Package
from ..extensions import fill_with_refusals, is_built_from_source

NAME = "DeepSpeed"
# The second is what a checkout of DeepSpeed imports.
_BUILDERS = ("deepspeed.ops.op_builder.builder", "op_builder.builder")
_ZERO_INIT = "deepspeed.runtime.zero.partition_parameters"
_ON_THE_CARD = {"fused_adam": ("multi_tensor_adam",), "fused_lion": ("multi_tensor_lion",), "fused_lamb": ("lamb",)}
_ON_THE_HOST = {
    "cpu_adam": ("adam_update", "adam_update_copy", "adam_update_scaled", "adam_update_scaled_copy"),
    "cpu_lion": ("lion_update",),
    "cpu_adagrad": ("adagrad_update",),
}


def _intercept(handle: Handler) -> None:
    def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handle(KernelCall(NAME, "deepspeed", name, function, args, kwargs))

    def load(original: Callable[..., Any], builder: Any, /, *args: Any, **kwargs: Any) -> Any:
        extension = original(builder, *args, **kwargs)
        # Without the virtual GPU, what was compiled for the host is no kernel.
        if SETTINGS.card and is_built_from_source(extension):
            kernels: tuple[str, ...] = ()
        elif SETTINGS.card:
            kernels = {**_ON_THE_CARD, **_ON_THE_HOST}.get(builder.name, ())
        else:
            kernels = _ON_THE_CARD.get(builder.name, ()) if hasattr(builder, "compute_capability_args") else ()
        calls = {name: partial(call, name, getattr(extension, name)) for name in kernels}
        return Overlay(extension, **calls) if calls else extension

    _after_builders(lambda builders: wrap(builders.OpBuilder, "load", load))


def _stand_in() -> None:
    def replace_the_compiler(builders: Any) -> None:
        import torch

        if torch.version.cuda:
            wrap(builders.OpBuilder, "load", _load)

    _after_builders(replace_the_compiler)
    after_import(_ZERO_INIT, lambda module: wrap(module, "zero_wrapper_for_fp_tensor_constructor", _spare_the_lab))


def _spare_the_lab(patch: Callable[..., Any], factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`zero.Init` makes `torch.empty` and its like cast all floats to the model's dtype. The lab's must keep theirs."""
    patched = patch(factory, *args, **kwargs)

    @forwards_a_call
    def create(*args: Any, **kwargs: Any) -> Any:
        is_the_labs = sys._getframe(1).f_code.co_filename.startswith(GUEST_FOLDER)
        return (factory if is_the_labs else patched)(*args, **kwargs)

    return create


def _after_builders(action: Callable[[Any], None]) -> None:
    for name in _BUILDERS:
        after_import(name, lambda module: action(module) if hasattr(module, "CUDAOpBuilder") else None)


def _load(original: Callable[..., Any], builder: Any, /, *args: Any, **kwargs: Any) -> Any:
    from .host_optimizers import WITHOUT_A_KERNEL

    has_kernels = any(file.endswith(".cu") for file in builder.sources()) and builder.name not in _ON_THE_HOST
    if has_kernels and _prefers_source():
        return original(builder, *args, **kwargs)
    extension = ModuleType(builder.name)
    if has_kernels and builder.name not in _ON_THE_CARD:
        # DeepSpeed loads some extensions that a job never uses.
        built = cache(partial(original, builder, *args, **kwargs))
        vars(extension)["__getattr__"] = forwards_a_call(
            lambda name: getattr(object if name[0] == "_" else built(), name)
        )
        return extension
    fill_with_refusals(f"{NAME}'s {builder.name}", (), extension)
    vars(extension).update(WITHOUT_A_KERNEL.get(builder.name, {}))
    return extension


def _prefers_source() -> bool:
    """A folder or a commit is under test as a whole, with its kernels."""
    from importlib.metadata import distributions

    is_no_release = any(each.read_text("direct_url.json") for each in distributions(name="deepspeed"))
    return SETTINGS.kernels == "source" or (SETTINGS.kernels == "auto" and is_no_release)


def _check(call: KernelCall) -> Any:
    from ..contracts import own_failures_are_unsupported
    from . import fused_optimizers, host_optimizers

    with own_failures_are_unsupported(NAME, call.name):
        checker = getattr(fused_optimizers, call.name, None) or getattr(host_optimizers, call.name)
        return checker(*call.args, **call.kwargs)


PACKAGE = Package(NAME, intercept=_intercept, stand_in=_stand_in, check=_check)
