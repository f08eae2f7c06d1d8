"""Opens the gates where a library refuses a kernel package because it sees no GPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps
from types import FrameType, ModuleType
from typing import Any

from ...imports import ModuleAction, after_import

_torch: list[ModuleType] = []
_awaiting_torch: list[ModuleAction] = []
_told_cuda: list[Callable[[FrameType], bool]] = []


def await_torch() -> None:
    """Call this first. A script may be forked with torch already loaded, and then no later import hook sees it."""

    def loaded(torch: ModuleType) -> None:
        _torch.append(torch)
        while _awaiting_torch:
            _awaiting_torch.pop(0)(torch)

    after_import("torch", loaded)


def with_torch(action: ModuleAction) -> None:
    """Call `action` on torch, now or once it is loaded."""
    if _torch:
        action(_torch[0])
    else:
        _awaiting_torch.append(action)


def call_tensors_cuda(is_told: Callable[[FrameType], bool]) -> None:
    """Launchers assert `x.is_cuda`, or fall back to torch without it. Only code that `is_told` picks hears yes."""

    def answer(torch: ModuleType) -> None:
        truth = torch.Tensor.is_cuda

        def is_cuda(tensor: object) -> bool:
            caller = sys._getframe(1)
            return bool(truth.__get__(tensor)) or any(picks(caller) for picks in _told_cuda)

        torch.Tensor.is_cuda = property(is_cuda)

    if not _told_cuda:
        with_torch(answer)
    _told_cuda.append(is_told)


def open_transformers_gate(gate: str) -> None:
    """Let one `is_..._available` of transformers see a GPU. Its other checks, and all other code, do not."""

    def open_gate(import_utils: ModuleType) -> None:
        is_available = getattr(import_utils, gate, None)
        if is_available is None:
            return

        @cache
        @wraps(is_available)
        def as_on_a_gpu(*args: Any, **kwargs: Any) -> Any:
            from unittest.mock import patch

            if not import_utils.is_torch_available():
                return False
            import torch

            with ExitStack() as pretence:
                for owner, name, value in (
                    (import_utils, "is_torch_cuda_available", lambda: True),
                    (torch.cuda, "is_available", lambda: True),
                    (torch.version, "cuda", torch.version.cuda or "12"),
                ):
                    pretence.enter_context(patch.object(owner, name, value, create=True))
                return is_available(*args, **kwargs)

        setattr(import_utils, gate, as_on_a_gpu)

    after_import("transformers.utils.import_utils", open_gate)
