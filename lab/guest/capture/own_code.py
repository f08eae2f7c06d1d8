"""The source of a kernel, a function or a class that the user wrote, with all that it needs to stand alone."""

from __future__ import annotations

import ast
import inspect
import io
import linecache
import re
import symtable
import sys
import tokenize
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from ..protocol.calls import Opaque, OwnCode
from ..reporting.statements import parsed
from . import names

_Definition = (ast.FunctionDef, ast.ClassDef)
_SCALARS = (bool, int, float, str, type(None))
_MOST_ITEMS = 256

_described: dict[Any, OwnCode | Opaque] = {}


def is_kernel(thing: Any) -> bool:
    return hasattr(thing, "arg_names") and hasattr(thing, "src")


def describe_kernel(kernel: Any) -> OwnCode | Opaque:
    """A launch is recorded with its configuration, so the kernel comes without its autotuner."""
    if kernel.fn not in _described:
        # Triton makes a constant of an argument that is 1, unless it is told not to.
        fixed = [each.name for each in kernel.params if each.do_not_specialize]
        decorator = f"@triton.jit{f'(do_not_specialize={fixed})' if fixed else ''}\n"
        _described[kernel.fn] = _describe(kernel.fn.__code__, _scope_of(kernel.fn), decorator)
    return _described[kernel.fn]


def describe_function(frame: FrameType) -> OwnCode | Opaque:
    """The frame has just begun, so its decorators have done their work and are left out."""
    code = frame.f_code
    free = {name: frame.f_locals[name] for name in code.co_freevars if name in frame.f_locals}
    # A closure may see other values at each call.
    if free or code not in _described:
        _described[code] = _describe(code, {**frame.f_globals, **free}, "")
    return _described[code]


def describe_class(thing: type) -> OwnCode | Opaque:
    if thing not in _described:
        source = _Source()
        try:
            source.define(thing.__name__, thing)
            _described[thing] = source.named(thing.__name__)
        except LookupError as error:
            _described[thing] = Opaque(f"code that uses {error}")
    return _described[thing]


def _describe(code: CodeType, scope: Mapping[str, Any], decorator: str) -> OwnCode | Opaque:
    source = _Source()
    try:
        source.carry(code.co_name, code.co_filename, definition_of(code), scope, decorator)
    except LookupError as error:
        return Opaque(f"code that uses {error}")
    return source.named(code.co_name)


class _Source:
    """Gathers definitions, each after those that it uses. Raises LookupError for what has no source to carry."""

    def __init__(self) -> None:
        self._imports: list[str] = []
        self._constants: list[str] = []
        self._code: list[str] = []
        self._defined: dict[str, Any] = {}

    def named(self, name: str) -> OwnCode:
        constants = ast.walk(ast.parse("\n".join(self._constants)))
        strings = [node.value for node in constants if isinstance(node, ast.Constant) and type(node.value) is str]
        # Constants come first, so that all from the first definition on is code that the user wrote.
        source = "\n\n\n".join([*self._constants, *self._code])
        return OwnCode(name, list(dict.fromkeys(self._imports)), source, strings)

    def define(self, name: str, thing: Any) -> None:
        if name in self._defined:
            # Two of the user's files may give one name to different things.
            if self._defined[name] is not thing and self._defined[name] is not self:
                raise LookupError(name)
            return
        self._defined[name] = thing
        function = _function_within(thing)
        if isinstance(thing, ModuleType):
            if names.is_jobs_file(getattr(thing, "__file__", None) or "<frozen"):
                raise LookupError(name)
            self._imports.append(f"import {thing.__name__}" + ("" if thing.__name__ == name else f" as {name}"))
        elif function and names.is_jobs_file(file := function.__code__.co_filename):
            node = definition_of(function.__code__)
            # What was wrapped by a call, and not by a decorator, would lose its wrapper.
            if function is not thing and not node.decorator_list:
                raise LookupError(name)
            self.carry(name, file, node, _scope_of(function))
        elif isinstance(thing, type) and names.is_jobs_class(thing):
            self._define_class(name, thing)
        elif (literal := self._literal(thing)) is not None:
            self._constants.append(f"{name} = {literal}")
        elif found := names.imported(thing, function):
            self._imports.append(f"from {found.module} import {found.name}" + (f" as {name}" * (found.name != name)))
        else:
            raise LookupError(name)

    def carry(
        self, name: str, file: str, node: ast.FunctionDef | ast.ClassDef, scope: Mapping[str, Any],
        decorator: str | None = None,
    ) -> None:  # fmt: skip
        """`decorator` takes the place of the definition's own decorators."""
        self._defined.setdefault(name, self)
        first = min(each.lineno for each in (node, *(node.decorator_list if decorator is None else ())))
        lines = linecache.getlines(file)[first - 1 : node.end_lineno]
        text = "".join(line[node.col_offset :] if line[: node.col_offset].isspace() else line for line in lines)
        for used in _globals_in(text):
            if used in scope and used != node.name:
                self.define(used, scope[used])
        self._imports += ["import triton"] if decorator else []
        text = re.sub(rf"(?m)^(def|class) {node.name}\b", rf"\1 {name}", _without_remarks(text), count=1)
        self._code.append((decorator or "") + text)

    def _define_class(self, name: str, thing: type) -> None:
        module = sys.modules[thing.__module__]
        file = module.__file__ or ""
        found = [each for each in _definitions_in(file) if isinstance(each, ast.ClassDef)]
        found = [each for each in found if each.name == thing.__name__]
        if len(found) != 1:
            raise LookupError(name)
        scope = dict(vars(module))
        for method in filter(None, map(_function_within, vars(thing).values())):
            scope.update(_scope_of(method) if method.__module__ == thing.__module__ else {})
        self.carry(name, file, found[0], scope)

    def _literal(self, thing: Any) -> str | None:
        kind = type(thing)
        if kind in _SCALARS:
            return f'float("{thing}")' if repr(thing) in ("inf", "-inf", "nan") else repr(thing)
        if isinstance(thing, torch.Tensor) and thing.is_floating_point() and thing.is_contiguous():
            return f"torch.ones({tuple(thing.shape)}, dtype={thing.dtype}, device={thing.device.type!r})"
        if kind in (torch.dtype, torch.device):
            return str(thing) if kind is torch.dtype else f"torch.{thing!r}"
        if kind in (list, tuple, set, dict) and len(thing) <= _MOST_ITEMS:
            items = [self._literal(each) for each in (thing.items() if kind is dict else thing)]
            return None if None in items else f"{kind.__name__}([{', '.join(map(str, items))}])"
        if not kind.__module__.startswith("triton."):
            return None
        self._imports += ["import triton", "import triton.language as tl"]
        if kind.__name__ == "constexpr" and type(thing.value) in _SCALARS:
            return f"tl.constexpr({thing.value!r})"
        if kind.__name__ == "Config" and thing.pre_hook is None and self._literal(thing.kwargs):
            settings = ", ".join(f"{name}={self._literal(value)}" for name, value in thing.kwargs.items())
            return f"triton.Config(dict({settings}), num_warps={thing.num_warps}, num_stages={thing.num_stages})"
        return repr(thing).replace("triton.language.", "tl.") if hasattr(thing, "primitive_bitwidth") else None


def definition_of(code: CodeType) -> ast.FunctionDef:
    for node in _definitions_in(code.co_filename):
        first = min(each.lineno for each in (node, *node.decorator_list))
        if isinstance(node, ast.FunctionDef) and (node.name, first) == (code.co_name, code.co_firstlineno):
            return node
    raise LookupError(code.co_name)


@cache
def _definitions_in(file: str) -> list[ast.FunctionDef | ast.ClassDef]:
    return [node for node in ast.walk(parsed(file)) if isinstance(node, _Definition)]


def _function_within(thing: Any) -> Any:
    """Look through decorators, such as Triton's and that of a custom operator."""
    for attribute in ("__wrapped__", "__func__", "fn", "_init_fn"):
        inner = inspect.getattr_static(thing, attribute, None)
        if inner is not None and not isinstance(thing, type):
            return _function_within(getattr(thing, attribute))
    return thing if inspect.isfunction(thing) else None


def _scope_of(function: Any) -> dict[str, Any]:
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return {**function.__globals__, **dict(zip(function.__code__.co_freevars, cells))}


def _globals_in(text: str) -> Iterator[str]:
    tables = [symtable.symtable(text, "<source>", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())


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
