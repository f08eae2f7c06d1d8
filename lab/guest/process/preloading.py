"""Imports that a parent process makes once, for all the scripts that are forked from it.

In a child they stay out of sight until the script asks for them. If by then the script has changed what an import
depends on, the child gives up, and the lab runs the script in a fresh process.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..protocol import PreloadSpoilt, PreloadUsed
from ..reporting import send


class Preloader:
    """Imports modules in a parent process, and notes which packages they used."""

    def __init__(self) -> None:
        self._stages: dict[str, dict[str, ModuleType]] = {}
        self._lookups = _Lookups()
        self._made_folders: list[tuple[Any, ...]] = []
        sys.addaudithook(self._note_folder)

    def _note_folder(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir":
            self._made_folders.append(arguments)

    def preload(self, root: str) -> dict[str, list[str]]:
        """The modules and distributions that this process has used or looked for so far."""
        before = set(sys.modules)
        sys.meta_path.insert(0, self._lookups)
        importlib.import_module(root)
        sys.meta_path.remove(self._lookups)
        package = root.partition(".")[0]
        self._stages[root] = {
            name: module
            for name, module in sys.modules.items()
            if name not in before and name.partition(".")[0] == package
        }
        # Some libraries are linked and never imported.
        with open("/proc/self/maps", errors="replace") as maps:
            linked = re.findall(r"/site-packages/([^/.\s]+)", maps.read())
        modules = {name.partition(".")[0] for name in (*sys.modules, *self._lookups.modules, *linked)}
        return {"modules": sorted(modules), "distributions": sorted(self._lookups.distributions)}

    def hide(self) -> None:
        # The child must not take an import's temporary folder for the user's, or its verdict could not be reused.
        for arguments in list(self._made_folders):
            sys.audit("os.mkdir", *arguments)
        sys.meta_path.insert(0, _HiddenModules(self._stages))


class _Lookups:
    """A finder that only records which modules and distributions are looked for."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.distributions: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        self.modules.add(name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        self.distributions.update(filter(None, [getattr(context, "name", None)]))
        return []


class _HiddenModules:
    """Takes the preloaded modules out of sys.modules, and puts them back when the script imports them."""

    def __init__(self, stages: dict[str, dict[str, ModuleType]]) -> None:
        self._hidden = dict(stages)
        self._attributes: dict[str, list[tuple[ModuleType, str, ModuleType]]] = {root: [] for root in stages}
        for root, modules in stages.items():
            for name, module in modules.items():
                parent, _, child = name.rpartition(".")
                owner = sys.modules.get(parent)
                if owner is not None and parent not in modules and vars(owner).get(child) is module:
                    self._attributes[root].append((owner, child, vars(owner).pop(child)))
        for modules in stages.values():
            for name in modules:
                del sys.modules[name]
        self._variables, self._path = dict(os.environ), list(sys.path)
        self._others = {name: module for name, module in sys.modules.items() if not name.startswith("__")}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for modules in self._hidden.values():
            if name in modules:
                real = modules[name].__spec__
                spec = ModuleSpec(name, self, origin=real and real.origin)  # type: ignore[arg-type]
                spec.submodule_search_locations = getattr(real, "submodule_search_locations", None)
                spec.has_location = bool(real and real.has_location)
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """The import system returns whatever this leaves in sys.modules."""
        root = next(root for root, modules in self._hidden.items() if placeholder.__name__ in modules)
        replaced = any(sys.modules.get(name) is not module for name, module in self._others.items())
        if replaced or dict(os.environ) != self._variables or sys.path != self._path:
            send(PreloadSpoilt(root))
            os._exit(0)
        sys.modules.update(self._hidden.pop(root))
        for owner, child, module in self._attributes[root]:
            setattr(owner, child, module)
        send(PreloadUsed(root))
