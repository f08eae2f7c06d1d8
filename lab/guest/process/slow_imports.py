"""Tells the lab which slow imports a script makes, so that a fork server can make them ahead, and speeds them up."""

from __future__ import annotations

import gc
from types import ModuleType

from ..imports import after_import, before_import
from ..internals.compilers import DYNAMO
from ..protocol import SlowImport
from ..reporting import send

# Each takes a second or more, in this order, and stays the same while other packages are searched.
SLOW_IMPORTS = ("torch", DYNAMO)

_paused_by: list[ModuleType] = []


def watch() -> None:
    for name in SLOW_IMPORTS:
        before_import(name, _begin)
        after_import(name, _end)


def _begin(module: ModuleType) -> None:
    send(SlowImport(module.__name__))
    # The collector would spend a fifth of the import's time on objects that all stay alive.
    if gc.isenabled():
        gc.disable()
        _paused_by.append(module)


def _end(module: ModuleType) -> None:
    if module in _paused_by:
        _paused_by.remove(module)
        if module.__name__ == "torch":
            # No later collection walks these objects, not even at exit. No tensor of the script is among them.
            gc.freeze()
        gc.enable()
