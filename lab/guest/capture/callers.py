"""Reads the stack above a call for `--grow`: who wraps it, who may guard its size, and what they call its sizes."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch

from ..reporting.frames import installed_package, short_place
from ..reporting.statements import parsed
from . import names, own_code

Named = list[tuple[str, int]]

_BETWEEN = (*names.FRAMEWORKS, "_pytest", "pluggy")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_CUTS = ("min", "split", "chunk", "tensor_split", "bit_length")
# A comparison with a smaller number checks that a size is valid, and not that it fits.
_SMALLEST_LIMIT = 1024
_PROGRAM_IDS = re.compile(r"(?m)^ +(\w+(?:, \w+)*) = (tl\.program_id[^*/%\n]*)$")


def report_own_callers(*, is_launch: bool) -> None:
    """Ask for the user's wrappers to be recorded: the one that launches a kernel, and any that may guard a size."""
    for frame in _callers():
        if names.is_jobs_file(frame.f_code.co_filename) and _takes_a_tensor(frame):
            if is_launch or _guard_in(frame):
                names.report(name_of(frame))
            # A method or a lambda may not be one that a script can call, so the search goes on past it.
            is_launch &= frame.f_code.co_name == "<lambda>" or "self" in frame.f_locals


def name_of(frame: FrameType) -> str:
    """An autograd function is called through its class, which its context knows."""
    first = frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None
    is_its_own = frame.f_code.co_name in ("forward", "backward")
    owner = getattr(type(first), "_forward_cls", None) if is_its_own else None
    return f"{frame.f_globals.get('__name__')}:{owner.__name__ if owner else frame.f_code.co_name}"


def possible_guard(function: Any, *, is_launch: bool) -> str | None:
    """Find a line above the call that may keep larger sizes from it.

    Code that takes no tensor is the job itself, which only chooses sizes. It does work out a launch's arguments.
    """
    if is_launch and (line := _heuristic_of(function.__code__)):
        return short_place((function.__code__.co_filename, line))
    for frame in _callers():
        # A traced function has its frame already.
        if frame.f_code is getattr(function, "__code__", None):
            continue
        is_the_job = is_launch and names.is_jobs_file(frame.f_code.co_filename)
        if (is_the_job or _takes_a_tensor(frame)) and (line := _guard_in(frame)):
            return short_place((frame.f_code.co_filename, line))
    return None


def named_numbers(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: list[int]) -> tuple[Named, Named]:
    """List the named integers, such as `heads` or `T`: those of a kernel and its wrappers, and the job's."""
    inner: list[tuple[str, Any]] = []
    outer: list[tuple[str, Any]] = []
    for frame in _callers():
        is_the_job = names.is_jobs_file(frame.f_code.co_filename) and not _takes_a_tensor(frame)
        (outer if is_the_job else inner).extend(frame.f_locals.items())
    if own_code.is_kernel(kernel):
        inner += [*zip(kernel.arg_names, args), *kwargs.items()]
        for targets, values in _PROGRAM_IDS.findall(kernel.src):
            axes = map(int, re.findall(r"program_id\((?:axis=)?(\d)", values))
            inner += [(name, grid[axis]) for name, axis in zip(targets.split(", "), axes) if axis < len(grid)]
    return _integers(inner), _integers(outer)


def _integers(named: list[tuple[str, Any]]) -> Named:
    return sorted({(name, number) for name, number in named if type(number) is int and number > 0})


def _callers() -> Iterator[FrameType]:
    for frame in names.frames():
        file = frame.f_code.co_filename
        if names.is_jobs_file(file) or installed_package(file) not in (None, *_BETWEEN):
            yield frame


def _takes_a_tensor(frame: FrameType) -> bool:
    code = frame.f_code
    has_star = bool(code.co_flags & inspect.CO_VARARGS)
    given = [
        frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + has_star]
    ]
    items = (item for each in given for item in (each if isinstance(each, (list, tuple)) else (each,)))
    # A test may be given a tensor by a fixture, but it is no wrapper.
    return not code.co_name.startswith("test") and any(isinstance(item, torch.Tensor) for item in items)


def _heuristic_of(code: CodeType) -> int | None:
    """A launch is recorded after the kernel's heuristics have chosen its arguments."""
    with suppress(LookupError):
        for decorator in own_code.definition_of(code).decorator_list:
            if "heuristics" in ast.dump(decorator) and any(map(_may_guard, ast.walk(decorator))):
                return decorator.lineno
    return None


def _guard_in(frame: FrameType) -> int | None:
    """Return a line, up to the call that the frame is in, which compares or cuts a size or asks a helper that does."""
    for line, helper in _suspects(frame.f_code, frame.f_lineno):
        if helper is None:
            return line
        code = getattr(frame.f_globals.get(helper), "__code__", None)
        is_below = any(each.f_code is code for each in names.frames())
        if code and not is_below and any(name is None for _, name in _suspects(code, 1 << 30)):
            return line
    return None


@cache
def _suspects(code: CodeType, current: int) -> list[tuple[int, str | None]]:
    """List the lines that may guard a size, and those that call a function, with its name."""
    try:
        body = (parsed(code.co_filename) if code.co_name == "<module>" else own_code.definition_of(code)).body
    except LookupError:
        return []
    found: list[tuple[int, str | None]] = []
    for statement in body:
        if statement.lineno <= current and not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            for node in ast.walk(statement):
                if isinstance(node, (ast.Compare, ast.Call)) and _may_guard(node):
                    found.append((node.lineno, None))
                elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    found.append((node.lineno, node.func.id))
    return found


def _may_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        return name in _CUTS or (name == "range" and len(node.args) == 3)
    if not isinstance(node, ast.Compare):
        return False
    numbers = [each.value for each in (node.left, *node.comparators) if isinstance(each, ast.Constant)]
    is_small = len(numbers) == len(node.ops) and all(
        isinstance(n, (int, float)) and n < _SMALLEST_LIMIT for n in numbers
    )
    return any(isinstance(each, _ORDERINGS) for each in node.ops) and not is_small
