"""Import hooks: act on a module once it has loaded, or stand in for one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .reporting import stop_if_own_error
from .reporting.own_errors import forwards_a_call, mark_as_replaced

ModuleAction = Callable[[ModuleType], None]

_before_import: dict[str, list[ModuleAction]] = {}
_after_import: dict[str, list[ModuleAction]] = {}
_stand_ins: dict[str, ModuleAction] = {}
_owners: dict[str, str] = {}


def before_import(name: str, action: ModuleAction) -> None:
    """Call `action` on the module when it has been found, just before its own code runs."""
    _before_import.setdefault(name, []).append(action)
    _install()


def after_import(name: str, action: ModuleAction) -> None:
    """Call `action` on the module as soon as its own code has run."""
    _after_import.setdefault(name, []).append(action)
    _install()
    if name in sys.modules:
        action(sys.modules[name])


def stand_in(name: str, fill: ModuleAction) -> None:
    """Importing `name` gives a module that `fill` has filled, whether or not a real one is installed."""
    _stand_ins[name] = fill
    _install()


def stand_in_if_absent(name: str, fill: ModuleAction, *, part_of: str) -> None:
    """As `stand_in`, but only where the package `part_of` is installed without this module."""
    _owners[name] = part_of
    stand_in(name, fill)


def _install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name in _stand_ins and _is_stood_in_for(name):
            return ModuleSpec(name, _StandInLoader())  # type: ignore[arg-type]
        if name not in _before_import and name not in _after_import:
            return None
        spec = _real_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def _is_stood_in_for(name: str) -> bool:
    return name not in _owners or (_real_spec(name) is None and _real_spec(_owners[name]) is not None)


@forwards_a_call
def _real_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
    for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
        spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
        if spec is not None:
            return spec
    return None


class _StandInLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        mark_as_replaced(module)
        _stand_ins[module.__name__](module)
        _act_on(module, module.__name__)


class _NotifyingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @forwards_a_call
    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        for action in _before_import.get(name, ()):
            action(module)
        self._loader.exec_module(module)
        _act_on(module, name)


def _act_on(module: ModuleType, name: str) -> None:
    for action in _after_import.get(name, ()):
        try:
            action(module)
        except Exception as error:
            stop_if_own_error(error)
            raise
