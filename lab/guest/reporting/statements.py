"""Names the statement behind a failure in a way that survives edits around it, for the file of accepted findings."""

from __future__ import annotations

import ast
import gc
import linecache
import os
from collections.abc import Sequence
from functools import lru_cache

from ..protocol import StackFrame, Statement
from .frames import STANDARD_LIBRARY, installed_package, package_holding

# These pass a call on to a kernel. The statement that matters is that of their caller.
_LAUNCHERS = ("torch", "triton", "flash_attn", "flashinfer", "_pytest", "pluggy")
# A test may change the working directory.
_FIRST_FOLDER = os.getcwd()


def statement_behind(frames: Sequence[StackFrame]) -> Statement | None:
    callers = [each for each in frames if each.package not in _LAUNCHERS and not _is_pythons_own(each)]
    return statement_of(callers[-1:])


def statement_of(frames: Sequence[StackFrame]) -> Statement | None:
    """`frames` are one line, or a kernel's line followed by the lines of the helpers that it has inlined."""
    if not frames:
        return None
    texts = [_text_at(frame.file, frame.line or 0) for frame in reversed(frames)]
    return Statement(_path_from_root(frames[0].file), frames[0].function, ", called by ".join(texts))


def _is_pythons_own(frame: StackFrame) -> bool:
    return frame.package is None and frame.file.startswith((STANDARD_LIBRARY, "<"))


@lru_cache(maxsize=256)
def _path_from_root(file: str) -> str:
    """A package's file has the same path whether the package is installed or runs from its repository."""
    if installed_package(file):
        return file.rpartition("-packages/")[2]
    if package := package_holding(file):
        return "/".join([*package.split("."), os.path.basename(file)])
    relative = os.path.relpath(file, _FIRST_FOLDER)
    return os.path.basename(file) if relative.startswith("../") else relative


@lru_cache(maxsize=1024)
def _text_at(file: str, line: int) -> str:
    """The whole statement on one line. Of equal statements in one function, all but the first get a number."""
    tree: ast.AST = parsed(file)
    statement = function = tree
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            statement = node
            function = node if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) else function
    if not isinstance(statement, ast.stmt):
        return linecache.getline(file, line).strip() or f"line {line}"
    text, start = _heading(statement), (statement.lineno, statement.col_offset)
    earlier = [
        node
        for node in ast.walk(function)
        if type(node) is type(statement) and (node.lineno, node.col_offset) < start and _heading(node) == text
    ]
    return f"{text} (number {len(earlier) + 1})" if earlier else text


def _heading(statement: ast.AST) -> str:
    """A compound statement is named without its body."""
    return ast.unparse(statement).partition("\n")[0]


@lru_cache(maxsize=64)
def parsed(file: str) -> ast.Module:
    source, was_collecting = "".join(linecache.getlines(file)), gc.isenabled()
    # A finalizer would let another thread in, and Python 3.11 cannot parse in two threads at once.
    gc.disable()
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
    finally:
        if was_collecting:
            gc.enable()
