"""Keeps torch's own layers where transformers would, unasked, download compiled kernels from the Hub.

The virtual GPU cannot run those kernels, so every model that is loaded onto it would be untestable. A script that asks
for them still gets them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from ..imports import after_import
from ..reporting import note
from ..reporting.own_errors import forwards_a_call
from ..wrapping import wrap
from .call import Package

_is_unasked = ContextVar("is_unasked", default=False)


def _adapt(modeling_utils: Any) -> None:
    model_class = modeling_utils.PreTrainedModel
    if not hasattr(model_class, "set_use_kernels"):
        return
    load = model_class.from_pretrained.__func__

    @wraps(load)
    @forwards_a_call
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        earlier = _is_unasked.set(not kwargs.get("use_kernels") and kwargs.get("kernel_config") is None)
        try:
            return load(*args, **kwargs)
        finally:
            _is_unasked.reset(earlier)

    model_class.from_pretrained = classmethod(from_pretrained)
    wrap(model_class, "set_use_kernels", _only_if_asked)


def _only_if_asked(original: Callable[..., Any], /, model: Any, use_kernels: bool, *args: Any, **kwargs: Any) -> Any:
    if use_kernels and _is_unasked.get():
        note("On a card, transformers may use kernels from the Hub. torch's own layers ran in their place.")
        use_kernels = False
    return original(model, use_kernels, *args, **kwargs)


PACKAGE = Package("transformers", stand_in=lambda: after_import("transformers.modeling_utils", _adapt))
