"""Wraps and replaces the functions of other packages.

A target that is gone raises an AttributeError here. That is an error of the lab's own, so the run is untestable.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from .reporting.own_errors import forwards_a_call


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function or method with one that calls `wrapper(original, ...)`."""
    original = getattr(owner, name)
    forwards_a_call(wrapper)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # `wraps` leaves out the methods of a cached function.
    vars(wrapped).update(
        {key: getattr(original, key) for key in ("cache_clear", "cache_info") if hasattr(original, key)}
    )
    setattr(owner, name, wrapped)


def replace(owner: Any, name: str, replacement: object) -> None:
    """A bare assignment would succeed, and do nothing, after a release has renamed the target."""
    getattr(owner, name)
    setattr(owner, name, replacement)


def before(owner: Any, name: str, witness: Callable[..., None]) -> None:
    """Have `witness` see the arguments of every call of a function or method."""

    def witnessed(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        witness(*args, **kwargs)
        return original(*args, **kwargs)

    wrap(owner, name, witnessed)


def setting(flag: ContextVar[bool]) -> Callable[..., Any]:
    """A wrapper for `wrap`, which sets the flag for as long as the call lasts."""

    @forwards_a_call
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = flag.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            flag.reset(token)

    return call


class Overlay:
    """A module with a few names replaced, for the one package that is handed it."""

    def __init__(self, module: object, **replaced: object) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)
