"""Finds the package of a function or a class, how a script would import it, and the functions on the stack."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch

from ..protocol import NotWrapped
from ..protocol.calls import Imported
from ..reporting import send
from ..reporting.frames import GUEST_FOLDER, installed_package, is_users_file
from ..reporting.statements import parsed
from . import read_plan

# Their modules and wrappers lie between the calls of every other package.
FRAMEWORKS = ("torch", "triton")
_STANDARD = ("math", "typing", "functools", "itertools", "dataclasses")

_known = set(read_plan().functions)
_planned = frozenset(_known)
_functions: dict[CodeType, str | None] = {}
_imports: dict[Any, Imported | None] = {}


def package_of(thing: Any) -> str | None:
    """Return None for a framework, and for the user's own code, which a script may not import."""
    package = _package_of_module(getattr(thing, "__module__", None))
    return None if package in FRAMEWORKS else package


@cache
def _package_of_module(name: str | None) -> str | None:
    file = _file_of(name or "")
    return None if is_jobs_file(file) else installed_package(file)


def is_jobs_file(file: str) -> bool:
    """The module that `python -m` runs is the job's own code even if it is installed, as no script can import it."""
    return is_users_file(file) or file == _file_of("__main__")


def is_jobs_class(thing: type) -> bool:
    return is_jobs_file(_file_of(thing.__module__) or "<frozen")


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


def imported(thing: Any, within: Any = None) -> Imported | None:
    """Prefer the path by which the job imports it, which is likely to hold in other releases, then the shortest.

    `within` is the function that a decorator has wrapped in `thing`.
    """
    if not callable(thing):
        return None
    if thing not in _imports:
        name, home = getattr(within or thing, "__name__", ""), getattr(within or thing, "__module__", None) or ""
        parents = [home.rsplit(".", cut)[0] for cut in range(home.count("."), -1, -1)]
        found = None
        for module in (*_imported_by_callers(name), *parents):
            if (_package_of_module(module) or module in _STANDARD) and _attribute(module, name) is thing:
                found = Imported(module, name)
                break
        _imports[thing] = found
    return _imports[thing]


def report_functions_above() -> bool:
    """Report the public functions on the stack, up to the user's code. Returns whether one was not recorded."""
    is_below_one = False
    for frame in frames():
        if is_jobs_file(frame.f_code.co_filename):
            break
        if frame.f_code not in _functions:
            _functions[frame.f_code] = _public_function(frame)
        if function := _functions[frame.f_code]:
            is_below_one |= function not in _planned
            report(function)
    return is_below_one


def report(function: str) -> None:
    if function not in _known:
        _known.add(function)
        send(NotWrapped(function))


def _public_function(frame: FrameType) -> str | None:
    name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
    # A private wrapper has its guards too, so `--grow` takes it.
    hidden = ("__", "<") if read_plan().every_call else ("_", "<")
    if name.startswith(hidden) or name == "forward" or _package_of_module(module) in (None, *FRAMEWORKS):
        return None
    is_public = name in frame.f_globals or isinstance(frame.f_locals.get("self"), torch.nn.Module)
    return f"{module}:{name}" if is_public else None


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith(GUEST_FOLDER):
            yield frame
        frame = frame.f_back


def _imported_by_callers(name: str) -> Iterator[str]:
    for file in dict.fromkeys(frame.f_code.co_filename for frame in frames()):
        if is_jobs_file(file):
            yield from (module for module, each in _from_imports(file) if each == name)


@cache
def _from_imports(file: str) -> list[tuple[str, str]]:
    imports = [node for node in ast.walk(parsed(file)) if isinstance(node, ast.ImportFrom) and not node.level]
    return [(node.module or "", alias.name) for node in imports for alias in node.names]


def _attribute(module: str, name: str) -> object:
    # A lazy module imports when it is asked, and that can fail in any way.
    with suppress(Exception):
        return getattr(sys.modules[module], name)
    return None
