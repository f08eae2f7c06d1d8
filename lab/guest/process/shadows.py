"""Checks, in every process, that a package under test is imported from where the lab put it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from types import ModuleType

from ..protocol import Guarded, GuardedImport
from ..reporting import OUTPUT, send, send_once
from ..settings import hand_down

# Some wheels ship these folders by mistake.
_SHIPPED_BY_MISTAKE = {"tests", "test", "docs", "examples", "benchmarks", "scripts"}
# NVIDIA's libraries are loaded without an import. setuptools has every Python import its hook, even an unrelated pip.
_NOT_ITS_OWN = {*_SHIPPED_BY_MISTAKE, "nvidia", "_distutils_hack"}


def name_guarded_modules(distributions: list[str]) -> None:
    """Once for a run: find their top-level modules, and tell this process and all below it."""
    guarded: dict[str, list[str]] = {}
    waiting = set(distributions)
    for folder in filter(os.path.isdir, sys.path if waiting else ()):
        for info in os.listdir(folder):
            name = re.sub(r"[-_.]+", "-", info.partition("-")[0]).lower()
            if name in waiting and os.path.isfile(os.path.join(folder, info, "RECORD")):
                waiting.remove(name)
                with open(os.path.join(folder, info, "RECORD"), errors="replace") as record:
                    modules = set(re.findall(r"^(\w+)(?:/[^,\n]*)?\.(?:py|[\w.-]*so),", record.read(), re.MULTILINE))
                guarded.update({module: [name, folder] for module in modules - _NOT_ITS_OWN})
    for folder in (folder for folder in sys.path if folder.startswith(OUTPUT) and os.path.isdir(folder)):
        for patched in os.listdir(folder):
            guarded.setdefault(patched.removesuffix(".py"), [patched, folder])
    if guarded:
        send(Guarded(sorted({name for name, _ in guarded.values()})))
        hand_down(guarded_modules=guarded)
        guard(guarded)


def guard(guarded: dict[str, list[str]]) -> None:
    sys.meta_path.insert(0, _Guard(guarded))


class _Guard:
    def __init__(self, guarded: dict[str, list[str]]) -> None:
        self._guarded = guarded
        for name in set(guarded) & set(sys.modules):
            self.find_spec(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        spec = PathFinder.find_spec(name) if name in self._guarded else None
        if spec is not None:
            package, folder = self._guarded[name]
            place = next(iter(spec.submodule_search_locations or ()), None) if spec.origin else None
            parent = os.path.dirname(place or spec.origin or os.path.join(folder, name))
            is_own = os.path.realpath(parent) == os.path.realpath(folder) or parent.startswith(OUTPUT)
            send_once(GuardedImport(package, shadow=None if is_own else place or spec.origin))
