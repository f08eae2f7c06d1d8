"""For a script that only prints its numbers: a NaN or an inf that it looks at is the wrong result."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..reporting import found
from ..reporting.frames import is_users_frame
from ..wrapping import wrap

_TESTS = ("isnan", "isinf", "isfinite")
_READS = ("item", "tolist", "cpu", "numpy", "__repr__", "__format__", "__float__")


def watch() -> None:
    after_import("torch", _hook)


def _hook(torch: ModuleType) -> None:
    def look(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not torch.compiler.is_compiling() and args and is_users_frame(caller := sys._getframe(2)):
            _check(args[0], caller.f_code.co_filename, torch)
        return result

    for name in _TESTS:
        wrap(torch, name, look)
    for name in (*_TESTS, *_READS):
        wrap(torch.Tensor, name, look)


def _check(tensor: Any, script: str, torch: ModuleType) -> None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not (is_plain and tensor.is_cuda and tensor.is_floating_point()):
        return
    values = tensor.detach().float()
    # Masks and log-probabilities hold -inf by design.
    for word, is_bad in (("NaN", values != values), ("inf", values == float("inf"))):
        if (count := int(is_bad.sum())) and not _writes(script, word):
            found("wrong-result", f"{count:,} of the {values.numel():,} values that the script looks at are {word}")


def _writes(script: str, word: str) -> bool:
    """A script that makes such a value itself may well expect to see it again."""
    with open(script, encoding="utf-8", errors="replace") as file:
        return re.search(rf"""(?<![-\w])(?:float\(["']\+?|\w+\.){word}\b""", file.read(), re.IGNORECASE) is not None
