"""Finds the statements in which a script checks whether there is a GPU, whatever words it then fails or leaves with."""

from __future__ import annotations

import ast
import linecache
import re
from contextlib import suppress
from functools import cache
from typing import Any

_HOW_MANY = re.compile(r"cuda\.(is_available|device_count|is_bf16_supported)|accelerator\.(is_available|device_count)")
_ANY_QUESTION = re.compile(rf"{_HOW_MANY.pattern}|cuda\.(get_device_(capability|name|properties)|current_device)")
# Calls that a script makes on a GPU only, and that are no part of its work.
_SETTING_UP = re.compile(
    r"print|log.*|warnings\.warn|.*(cuda|backends|torch\.device|DataParallel|\.to$|\.half$|seed).*"
)
_LEAVING = re.compile(r"(sys\.|os\._)?(exit|quit)")


def is_at_gpu_check(file: str, line: int | None) -> bool:
    """Whether the line is an assertion about the GPU, or a `raise` or exit directly under an `if` about it."""
    source = _read(file, _ANY_QUESTION)
    for node in ast.walk(source.tree) if source and line else ():
        statements: list[ast.stmt] = []
        if isinstance(node, ast.Assert) and source and source.is_gpu_test(node.test):
            statements = [node]
        elif isinstance(node, ast.If) and source and source.is_gpu_test(node.test):
            statements = [each for each in (*node.body, *node.orelse) if _leaves(each)]
        if any(each.lineno <= (line or 0) <= (each.end_lineno or 0) for each in statements):
            return True
    return False


def line_that_skips_work(file: str, cards: int = 0) -> int | None:
    """The first line at which the script would do less work with this many cards than with more."""
    source = _read(file, _HOW_MANY)
    if source is None:
        return None
    lines = []
    for node in ast.walk(source.tree):
        if isinstance(node, ast.If) and source.is_gpu_test(node.test):
            leaves = any(map(_leaves, (*node.body, *node.orelse)))
            matters = leaves or _does_work(node.body) != _does_work(node.orelse)
            if matters and (cards == 0 or _asks_for_more(node.test, cards)):
                lines.append(node.lineno)
        elif cards:
            continue
        elif isinstance(node, ast.For) and _name_of(node.iter) == "range" and _does_work(node.body):
            if source.is_gpu_test(node.iter.args[0]):  # type: ignore[attr-defined]
                lines.append(node.lineno)
        elif isinstance(node, ast.keyword) and node.arg == "nprocs" and source.is_gpu_test(node.value):
            lines.append(node.value.lineno)
    return min(lines, default=None)


def line_that_left_for_this_card(file: str, variables: dict[str, Any]) -> int | None:
    """The first `if` about the card whose answer, on this card, makes the script return or exit.

    `variables` are the script's own, once it has ended. Only questions about the GPU are evaluated again.
    """
    source = _read(file, _ANY_QUESTION)
    if source is None:
        return None
    variables = dict(variables)
    for assignment in source.assignments:
        with suppress(Exception):
            exec(ast.unparse(assignment), variables)
    for node in ast.walk(source.tree):
        if isinstance(node, ast.If) and source.is_only_about_the_gpu(node.test):
            with suppress(Exception):
                taken = node.body if eval(ast.unparse(node.test), variables) else node.orelse
                if any(_leaves(each) and not isinstance(each, ast.Raise) for each in taken) and not _does_work(
                    taken[:-1]
                ):
                    return node.lineno
    return None


class _Source:
    """A parsed file, with the variables that hold an answer about the GPU."""

    def __init__(self, text: str, question: re.Pattern[str]) -> None:
        self.tree, self._question = ast.parse(text), question
        self.assignments: list[ast.Assign] = []
        """Those that put an answer into plain variables."""
        self._answers: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign) and self.is_gpu_test(node.value):
                targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
                self._answers.update(map(ast.unparse, targets))
                if all(isinstance(target, ast.Name) for target in targets):
                    self.assignments.append(node)

    def is_gpu_test(self, test: ast.expr) -> bool:
        """Whether the expression's value follows from the GPU, with no other call in it."""
        calls = [_name_of(node) for node in ast.walk(test) if isinstance(node, ast.Call)]
        if not all(self._question.search(call) or call == "torch.device" for call in calls):
            return False
        names = {ast.unparse(node) for node in ast.walk(test) if isinstance(node, (ast.Name, ast.Attribute))}
        return any(map(self._question.search, calls)) or not names.isdisjoint(self._answers)

    def is_only_about_the_gpu(self, test: ast.expr) -> bool:
        """Whether, besides, none of the script's other variables has a say in it."""
        calls = [node for node in ast.walk(test) if isinstance(node, ast.Call)]
        in_calls = {part for call in calls for part in ast.walk(call)}
        others = {node.id for node in ast.walk(test) if isinstance(node, ast.Name) and node not in in_calls}
        return self.is_gpu_test(test) and others <= self._answers


@cache
def _read(file: str, question: re.Pattern[str]) -> _Source | None:
    text = "".join(linecache.getlines(file))
    try:
        return _Source(text, question) if question.search(text) else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _asks_for_more(test: ast.expr, cards: int) -> bool:
    """Whether the test compares the number of cards in a way that only more of them would change."""
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and (number := ast.unparse(node.comparators[0])).isdigit():
            least = int(number) + 1 if isinstance(node.ops[0], (ast.Gt, ast.LtE)) else int(number)
            if least > cards:
                return True
    return False


def _name_of(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return):
        return statement.value is None or ast.unparse(statement.value) in ("None", "0", "1")
    is_exit = isinstance(statement, ast.Expr) and _LEAVING.fullmatch(_name_of(statement.value))
    return isinstance(statement, ast.Raise) or bool(is_exit)


def _does_work(statements: list[ast.stmt]) -> bool:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    calls = filter(None, map(_name_of, nodes))
    return any(isinstance(node, ast.Assert) for node in nodes) or not all(map(_SETTING_UP.fullmatch, calls))
