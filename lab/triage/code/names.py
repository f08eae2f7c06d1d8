"""Finds the names that a script uses and never defines, and what it imports."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterator

_ALWAYS_THERE = frozenset({*dir(builtins), "__file__"})
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def defined_and_missing(code: str) -> tuple[set[str], set[str]]:
    """Return the names that the code defines, and those that it needs from elsewhere."""
    with warnings.catch_warnings(action="ignore"):
        top = symtable.symtable(code, "report", "exec")
    symbols = [symbol for table in _tables(top) for symbol in table.get_symbols() if table is top or symbol.is_global()]
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    used = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    return defined, used - defined - _ALWAYS_THERE


def with_lines_first(lines: str, code: str) -> str:
    """Put lines at the top of a script, but below its `__future__` imports, which must stay first."""
    return f"{''.join(_FUTURE.findall(code))}{lines}\n{_FUTURE.sub('', code)}"


def imports_in(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yield each name that a top-level import binds, with a line that binds only that name."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], ast.unparse(ast.Import([alias]))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, ast.unparse(ast.ImportFrom(node.module, [alias], 0))


def modules_in(tree: ast.Module) -> tuple[str, ...]:
    nodes = list(ast.walk(tree))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return tuple(dict.fromkeys(name.partition(".")[0] for name in names))


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
