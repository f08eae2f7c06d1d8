"""The private functions behind `torch.save` and `torch.load`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..wrapping import wrap


def around_archives(read: Callable[..., Any], write: Callable[..., Any]) -> None:
    """`read` takes the archive after the original function, and `write` takes the object and then the archive."""
    wrap(torch.serialization, "_load", read)
    wrap(torch.serialization, "_save", write)


def after_a_tensor_is_unpickled(witness: Callable[[torch.Tensor], None]) -> None:
    def rebuild(original: Callable[..., Any], /, *args: Any) -> Any:
        witness(tensor := original(*args))
        return tensor

    wrap(torch._utils, "_rebuild_tensor", rebuild)


def around_unpickling_a_storage(load: Callable[..., Any]) -> None:
    wrap(torch.storage, "_load_from_bytes", load)


def untyped(storage: Any) -> torch.UntypedStorage:
    """The public method of a typed storage warns."""
    return getattr(storage, "_untyped_storage", storage)
