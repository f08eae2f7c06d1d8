"""Launches the reference of one of FlashInfer's native functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..references import launch_reference
from .modules import Call
from .native import NAME

Compute = Callable[[], None]


def launch(call: Call, check: Callable[[Call], Compute], *, written: tuple[str, ...]) -> None:
    """`check` gets the call with CPU tensors, follows its indices, and returns the rest of the kernel's work."""
    for name, value in call.arguments.items():
        if isinstance(value, Tensor) and not value.is_cuda:
            call.unsupported(f"{name} on {value.device}, since the kernel takes it for memory of its own card")
    # A graph may keep this, so it holds none of the call's tensors.
    bare = replace(call, arguments={})

    def reference(on_the_cpu: dict[str, Any], has_values: bool) -> None:
        compute = check(replace(bare, arguments=on_the_cpu))
        if has_values:
            compute()

    workspaces = [name for name in call.arguments if "workspace" in name]
    card = call[written[0]].get_device()
    caches = [name for name in call.arguments if name.endswith("_cache")]
    launch_reference(NAME, call.arguments, reference, card=card, written=written, scratch=workspaces, indexed=caches)
