"""The two functions of `torch.save` and `torch.load` that go through a zip archive's records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..wrapping import wrap


def around_archives(read: Callable[..., Any], write: Callable[..., Any]) -> None:
    """`read` takes the archive after the original function, and `write` takes the object and then the archive."""
    wrap(torch.serialization, "_load", read)
    wrap(torch.serialization, "_save", write)
