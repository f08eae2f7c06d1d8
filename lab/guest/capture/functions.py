"""Wraps the functions that the plan names, as soon as their modules load.

A module may load before torch does, and importing torch for it would change the job. So a wrapper passes its calls
straight on until `hooks` has filled in `recorders`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Literal

from ..reporting.frames import is_users_file
from ..reporting.own_errors import forwards_a_call
from ..wrapping import wrap

Kind = Literal["constructor", "function", "method"]

recorders: dict[Kind, Callable[..., Any]] = {}


def record_calls_of(name: str, module: ModuleType) -> None:
    """`name` is a function of the module, a method of its classes, or a class whose objects are passed to calls."""
    if is_users_file(getattr(module, "__file__", None) or "<frozen") or module.__name__ == "__main__":
        return
    found = vars(module).get(name)
    if isinstance(found, type):
        wrap(found, "__init__", partial(_call, "constructor", ()))
    elif inspect.isfunction(found):
        wrap(module, name, lambda *args, **kwargs: _call("function", (vars(module)[name],), *args, **kwargs))
    for owner in list(vars(module).values()):
        is_defined_here = isinstance(owner, type) and owner.__module__ == module.__name__
        if is_defined_here and inspect.isfunction(vars(owner).get(name)):
            wrap(owner, name, partial(_call, "method", (name,)))


@forwards_a_call
def _call(kind: Kind, context: tuple[object, ...], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kind not in recorders:
        return original(*args, **kwargs)
    return recorders[kind](*context, original, *args, **kwargs)
