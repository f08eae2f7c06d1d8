"""The source of a Triton kernel that the user wrote, with all that it needs to stand alone."""

from __future__ import annotations

import ast
import io
import tokenize
from types import ModuleType
from typing import Any

from ..protocol.calls import Opaque, OwnKernel
from .names import is_jobs_file

_described: dict[Any, OwnKernel | Opaque] = {}


def is_kernel(thing: Any) -> bool:
    return hasattr(thing, "arg_names") and hasattr(thing, "src")


def describe(kernel: Any) -> OwnKernel | Opaque:
    if kernel.fn not in _described:
        imports, definitions = ["import triton"], {}  # type: tuple[list[str], dict[str, str]]
        try:
            _define(kernel.fn.__name__, kernel, imports, definitions)
        except LookupError as error:
            _described[kernel.fn] = Opaque(f"a kernel that uses {error}")
        else:
            # Constants come first, so that all from the first kernel on is code that the user wrote.
            parts = sorted(definitions.values(), key=lambda part: part.startswith("@"))
            constants = ast.walk(ast.parse("\n".join(part for part in parts if not part.startswith("@"))))
            strings = [node.value for node in constants if isinstance(node, ast.Constant) and type(node.value) is str]
            source = "\n\n\n".join(parts)
            _described[kernel.fn] = OwnKernel(kernel.fn.__name__, list(dict.fromkeys(imports)), source, strings)
    return _described[kernel.fn]


def _define(name: str, thing: Any, imports: list[str], definitions: dict[str, str]) -> None:
    """Raises LookupError for something of the user's that has no source to carry."""
    home = getattr(getattr(thing, "fn", thing), "__module__", None) or ""
    if isinstance(thing, ModuleType) and not is_jobs_file(getattr(thing, "__file__", None) or "<frozen"):
        imports.append(f"import {thing.__name__}" + ("" if thing.__name__ == name else f" as {name}"))
    elif is_kernel(thing) and is_jobs_file(thing.fn.__code__.co_filename):
        _define_kernel(name, thing, imports, definitions)
    elif type(thing) in (bool, int, float, str):
        definitions[name] = f"{name} = {thing!r}"
    elif type(thing).__name__ == "constexpr" and type(thing.value) in (bool, int, float, str):
        imports.append("import triton.language as tl")
        definitions[name] = f"{name} = tl.constexpr({thing.value!r})"
    elif callable(thing) and hasattr(thing, "__name__") and (is_kernel(thing) or home.startswith("triton.")):
        imports.append(f"from {home} import {thing.__name__}" + ("" if thing.__name__ == name else f" as {name}"))
    else:
        raise LookupError(name)


def _define_kernel(name: str, kernel: Any, imports: list[str], definitions: dict[str, str]) -> None:
    tree = ast.parse(kernel.src)
    cells = (cell.cell_contents for cell in kernel.fn.__closure__ or ())
    scope = {**kernel.fn.__globals__, **dict(zip(kernel.fn.__code__.co_freevars, cells))}
    own = {*kernel.fn.__code__.co_varnames, kernel.fn.__name__}
    for used in dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
        if used in scope and used not in own and used not in definitions:
            _define(used, scope[used], imports, definitions)
    source = _without_remarks(kernel.src).replace(f"def {kernel.fn.__name__}(", f"def {name}(", 1)
    # Triton makes a constant of an argument that is 1, unless it is told not to.
    fixed = [each.name for each in kernel.params if each.do_not_specialize]
    definitions[name] = f"@triton.jit{f'(do_not_specialize={fixed})' if fixed else ''}\n{source}"


def _without_remarks(source: str) -> str:
    """Comments and docstrings may name a customer. The other lines stay as they are, since a finding quotes them."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]].rstrip()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.end_lineno:
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    return "\n".join(filter(None, lines))
