"""Finds the arguments of a package's function for which the package's own callers make 32-bit integers.

A test often passes 64-bit indices only because they are torch's default, and then no offset can wrap.
"""

from __future__ import annotations

import ast
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ..reporting.statements import parsed

# An assignment's statement goes on until a line that is indented no further than its first.
_ASSIGNMENT = r"(?m)^( *)[\w.]*\b{}(?:: [^=\n]+)? = (.*(?:\n\1 .*)*)"
_INTEGER_TYPE = re.compile(r"torch\.(int32|int64|int|long)\b")


@cache
def is_passed_narrow(function: Callable[..., Any], parameter: str) -> bool:
    """Each caller must pass a variable that the package makes with 32 bits somewhere, and with 64 bits nowhere."""
    package = function.__module__.partition(".")[0]
    parameters = list(inspect.signature(function).parameters)
    passed: set[str] = set()
    for call in _calls_of(function.__name__, package):
        given = {**dict(zip(parameters, call.args)), **{each.arg or "": each.value for each in call.keywords}}
        value = given.get(parameter)
        while isinstance(value, ast.Subscript):
            value = value.value
        if value is not None:
            passed.add(getattr(value, "id", None) or getattr(value, "attr", ""))
    return bool(passed) and all(_is_narrow(variable, package) for variable in passed)


def _calls_of(name: str, package: str) -> Iterator[ast.Call]:
    for file, text in _sources(package).items():
        if f"{name}(" in text:
            calls = (node for node in ast.walk(parsed(file)) if isinstance(node, ast.Call))
            yield from (each for each in calls if name in (getattr(each.func, key, None) for key in ("id", "attr")))


@cache
def _is_narrow(variable: str, package: str) -> bool:
    pattern = re.compile(_ASSIGNMENT.format(variable))
    texts = (text for text in _sources(package).values() if variable and f"{variable} = " in text)
    types = {kind for text in texts for _, value in pattern.findall(text) for kind in _INTEGER_TYPE.findall(value)}
    return bool(types) and types <= {"int32", "int"}


@cache
def _sources(package: str) -> dict[str, str]:
    sources = {}
    for top in getattr(sys.modules.get(package), "__path__", ()):
        for folder, _, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in files if name.endswith(".py")):
                if os.access(path, os.R_OK):
                    with open(path, encoding="utf-8", errors="replace") as file:
                        sources[path] = file.read()
    return sources
