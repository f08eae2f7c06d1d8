"""Keeps what Triton's compiler has produced from one run to the next.

A stale answer would check another kernel than the one under test. Triton's own hash leaves out some of what a kernel
depends on, such as a global that is an alias, so the key is worked out here. A kernel that depends on anything which
this file cannot describe has no key, and is compiled every time.
"""

from __future__ import annotations

import ast
import enum
import fcntl
import glob
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from types import BuiltinFunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl

from ...settings import SETTINGS

# Each run has a folder of its own for these, and they do not change what is compiled.
_FOLDERS = ("TRITON_CACHE_DIR", "TRITON_HOME")


class _Indescribable(Exception):
    pass


def key_of(src: Any, target: Any, options: Any) -> str | None:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("TRITON_") and item[0] not in _FOLDERS)
    try:
        kernel = _describe((src.fn, tuple(src.constants.items())), set())
    except _Indescribable:
        return None
    attributes = src.attrs if isinstance(src.attrs, dict) else sorted(map(str, src.attrs.to_dict().items()))
    parts = (_compiler(), target, sorted(vars(options).items()), settings, src.signature, attributes, kernel)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def remembered(key: str | None, kind: str, produce: Callable[[], str]) -> str:
    shared = SETTINGS.bytecode_folder
    if key is None or not shared:
        return produce()
    folder = os.path.join(shared, "triton")
    path = os.path.join(folder, f"{key}.{kind}")
    with ExitStack() as held:
        # The ranks of a job all want the same kernel at the same time, and one of them compiles it.
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            fcntl.flock(held.enter_context(open(path, "a")), fcntl.LOCK_EX)
        with suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
            checksum, _, text = file.read().partition("\n")
            if checksum == _checksum(text):
                return text
        text = produce()
        with suppress(OSError), open(path, "w", encoding="utf-8") as file:
            file.write(f"{_checksum(text)}\n{text}")
        return text


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _compiler() -> list[object]:
    """Triton itself may be patched or built from a commit, and the lab's own use of it may change."""
    root = glob.escape(os.path.dirname(triton.__file__))
    patterns = (
        "_C/*.so",
        "compiler/*.py",
        "language/**/*.py",
        "runtime/jit.py",
        "backends/nvidia/compiler.py",
        "backends/nvidia/bin/ptxas*",
    )
    files = [file for pattern in patterns for file in sorted(glob.glob(f"{root}/{pattern}", recursive=True))]
    files += [
        os.path.join(os.path.dirname(__file__), name) for name in ("front_end.py", "back_end.py", "descriptors.py")
    ]
    return [(file, status.st_size, status.st_mtime_ns) for file, status in zip(files, map(os.stat, files))]


def _describe(value: Any, seen: set[int]) -> object:
    if value is None or isinstance(value, (bool, int, float, str, enum.Enum, tl.dtype)):
        return repr(value)
    if isinstance(value, tl.constexpr):
        return "constexpr", _describe(value.value, seen)
    if type(value) in (tuple, list):
        return [_describe(item, seen) for item in value]
    function = getattr(value, "fn", value)
    home = str(getattr(function, "__module__", ""))
    is_tritons = home.startswith("triton.language") or isinstance(value, BuiltinFunctionType)
    if is_tritons and hasattr(function, "__qualname__"):
        # `functools.wraps` gives a replacement the name of what it replaces, but not its file.
        return home, function.__qualname__, getattr(getattr(function, "__code__", None), "co_filename", None)
    if not isinstance(value, triton.runtime.JITFunction):
        raise _Indescribable
    place = function.__code__.co_filename, function.__code__.co_firstlineno, function.__qualname__
    if id(value) in seen:
        return place, value.src
    seen.add(id(value))
    used = [(name, _describe(found, seen)) for name, found in _globals_of(function, value.src)]
    # The decorators lie between the first line and the source, so their length moves every line.
    first_lines = getattr(value, "starting_line_number", None), len("".join(getattr(value, "raw_src", ())).splitlines())
    return place, first_lines, value.src, value.noinline, _describe(function.__defaults__, seen), used


def _globals_of(function: Any, source: str) -> Iterator[tuple[str, Any]]:
    """What each name in the source stands for outside the function. Attributes of modules are followed."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    scope = {**function.__globals__, **{name: cell.cell_contents for name, cell in cells}}
    for name, *attributes in _dotted_names(source):
        if name not in scope:
            continue
        value = scope[name]
        while attributes and isinstance(value, ModuleType):
            name, value = f"{name}.{attributes[0]}", getattr(value, attributes.pop(0), None)
        yield name, value


@cache
def _dotted_names(source: str) -> list[tuple[str, ...]]:
    names: set[tuple[str, ...]] = set()
    (definition,) = ast.parse(source).body
    # The decorators are not part of what is compiled.
    waiting: list[ast.AST] = [definition.args, *definition.body]  # type: ignore[attr-defined]
    while waiting:
        node = waiting.pop()
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            names.add((node.id, *attributes))
        waiting += ast.iter_child_nodes(node)
    return sorted(names)
