"""Makes an overlay complete: what it replaces or leaves out can no longer be found in the environment beneath."""

from __future__ import annotations

import os
import re
import site
import sys
from importlib.machinery import PathFinder
from typing import Any

from ..reporting.own_errors import forwards_a_call


def hide_beneath(overlay: dict[str, Any]) -> None:
    folder, modules, distributions = overlay["folder"], set(overlay["modules"]), set(overlay["distributions"])
    # Python adds the script's folder later. What lies there must show, to be caught as a shadow.
    beneath = set(sys.path[sys.path.index(folder) + 1 :]) if folder in sys.path else set()
    finder: Any = PathFinder
    find_module, find_distributions = finder._get_spec, finder.find_distributions

    @forwards_a_call
    def module_above(name: str, path: Any, target: Any = None) -> Any:
        return find_module(name, [entry for entry in path if entry not in beneath] if name in modules else path, target)

    @forwards_a_call
    def distributions_above(*arguments: Any, **settings: Any) -> Any:
        for found in find_distributions(*arguments, **settings):
            place, info = os.path.split(str(found._path))
            if place not in beneath or _normal(info.rpartition(".")[0].partition("-")[0]) not in distributions:
                yield found

    finder._get_spec, finder.find_distributions = staticmethod(module_above), staticmethod(distributions_above)
    editable = tuple(f"__editable___{name.replace('-', '_')}_" for name in distributions)
    sys.meta_path[:] = [each for each in sys.meta_path if not each.__module__.lower().startswith(editable)]
    for file in sorted(os.listdir(folder)):
        if file.endswith(".pth"):
            site.addpackage(folder, file, None)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
