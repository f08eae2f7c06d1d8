"""Finds the branches of a script that torch's answers about its GPUs decide.

A script that checks for a GPU may exit 0 without its work, or fail in any words. Only questions that were really asked
count. The source is read only to follow an answer to the `if` that uses it, and none of the script's code runs again.
"""

from __future__ import annotations

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from .statements import parsed

_COUNTING = ("is_available", "device_count")
QUESTIONS = (*_COUNTING, "is_bf16_supported", "get_device_capability", "get_device_name", "get_device_properties")
# Calls that a script makes on a GPU only, and that are no part of its work.
_SETTING_UP = re.compile(
    r"print|log.*|warnings\.warn|.*(cuda|backends|torch\.device|DataParallel|\.to$|\.half$|seed).*"
)
_LEAVING = re.compile(r"(sys\.|os\._)?(exit|quit)")
_PURE_FUNCTIONS = {each.__name__: each for each in (all, any, bool, float, int, len, max, min, range, str, tuple)}
_CARD_COUNTS = (1, 2, 3, 4, 6, 8, 16, 64)

Answers = dict[tuple[int, str], Any]
"""By the line and the name of the question."""

answers_by_file: defaultdict[str, Answers] = defaultdict(dict)


def is_at_gpu_check(file: str, line: int | None) -> bool:
    """Whether the line is an assertion about the GPU, or a `raise` or exit directly under an `if` about it."""
    answers = answers_by_file.get(file)
    if not (answers and line):
        return False
    actual, *others = (_Script(file, each, {}) for each in (answers, *(_with_cards(answers, n) for n in _CARD_COUNTS)))
    of_the_card = _Script(file, {key: value for key, value in answers.items() if key[1] not in _COUNTING}, {})

    def depends_on_the_gpus(test: ast.expr) -> bool:
        truths = {script.truth_of(test) for script in (actual, *others)}
        return len(truths) > 1 or of_the_card.uses_an_answer(test) or (truths == {None} and actual.uses_an_answer(test))

    for node in ast.walk(parsed(file)):
        if isinstance(node, (ast.Assert, ast.If)) and depends_on_the_gpus(node.test):
            endings = [node] if isinstance(node, ast.Assert) else filter(_leaves, (*node.body, *node.orelse))
            if any(each.lineno <= line <= (each.end_lineno or 0) for each in endings):
                return True
    return False


def line_that_wants_more_cards(file: str, variables: Mapping[str, object]) -> int | None:
    """The first line at which the script skips work that it would do with more cards."""
    answers = answers_by_file[file]
    actual = _Script(file, answers, variables)
    cards = max((int(value) for (_, name), value in answers.items() if name in _COUNTING), default=0)
    larger = [_Script(file, _with_cards(answers, count), variables) for count in _CARD_COUNTS if count > cards]
    for node in ast.walk(parsed(file)):
        if isinstance(node, ast.If) and (truth := actual.truth_of(node.test)) is not None:
            taken, other = (node.body, node.orelse) if truth else (node.orelse, node.body)
            skips = not _does_work(taken) and (any(map(_leaves, taken)) or _does_work(other))
            if skips and any(script.truth_of(node.test) is (not truth) for script in larger):
                return node.lineno
        if isinstance(node, ast.For) and actual.truth_of(node.iter) is False and _does_work(node.body):
            return node.lineno
    return None


def line_that_wants_another_card(file: str, variables: Mapping[str, object]) -> int | None:
    """The first `if` whose answer, on this card, makes the script return or exit without its work."""
    script = _Script(file, answers_by_file[file], variables)
    for node in ast.walk(parsed(file)):
        if isinstance(node, ast.If) and (truth := script.truth_of(node.test, must_be_sure=True)) is not None:
            taken = node.body if truth else node.orelse
            if any(_leaves(each) and not isinstance(each, ast.Raise) for each in taken) and not _does_work(taken):
                return node.lineno
    return None


class _Script:
    """Works out the expressions of one file that follow from the answers. `variables` are those of the asking frame."""

    def __init__(self, file: str, answers: Answers, variables: Mapping[str, object]) -> None:
        self._answers, self._variables = answers, variables
        self._derived: dict[str, object] = {}
        assignments = _assignments(file)
        # A function that returns an answer may be defined below its caller.
        for targets, value in assignments * 2:
            with suppress(Exception):
                result = self._evaluate(value)
                self._derived.update(zip(targets, result) if len(targets) > 1 else [(targets[0], result)])

    def uses_an_answer(self, node: ast.AST) -> bool:
        return any(self._answers_in(part) for part in ast.walk(node))

    def truth_of(self, test: ast.expr, *, must_be_sure: bool = False) -> bool | None:
        """None if the answers do not decide it. Unless `must_be_sure`, other conditions beside them are left out."""
        if isinstance(test, ast.BoolOp):
            truths = [self.truth_of(each, must_be_sure=must_be_sure) for each in test.values]
            deciding = isinstance(test.op, ast.Or)
            if deciding in truths:
                return deciding
            return None if (must_be_sure and None in truths) or set(truths) == {None} else not deciding
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            truth = self.truth_of(test.operand, must_be_sure=must_be_sure)
            return None if truth is None else not truth
        with suppress(Exception):
            return bool(self._evaluate(test))
        return None

    def _answers_in(self, node: ast.AST) -> list[object]:
        """The answer that this very node stands for, in a list that is empty if there is none."""
        if isinstance(node, ast.Call) and (name := _name_of(node).rpartition(".")[2]) in QUESTIONS:
            keys = [(line, name) for line in range(node.lineno, (node.end_lineno or 0) + 1)]
            return [self._answers[key] for key in keys if key in self._answers]
        text = ast.unparse(node) if isinstance(node, (ast.Name, ast.Attribute, ast.Call)) else ""
        return [self._derived[text]] if text in self._derived else []

    def _evaluate(self, expression: ast.expr) -> Any:
        """Raises an exception unless it follows from the answers, plain variables and pure functions alone."""
        if not self.uses_an_answer(expression):
            raise LookupError("no answer is used")
        names: dict[str, object] = {"__builtins__": _PURE_FUNCTIONS}
        script = self

        class WithValues(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                for value in script._answers_in(node) or script._plain_values_of(node):
                    names[name := f"value_{len(names)}"] = value
                    return ast.Name(name, ast.Load())
                return self.generic_visit(node)

        return eval(ast.unparse(WithValues().visit(copy.deepcopy(expression))), names)

    def _plain_values_of(self, node: ast.AST) -> list[object]:
        """For `needed` or `args.needed`, the number, string or tuple that it held when the question was asked."""
        value: object = None
        if isinstance(node, ast.Name):
            value = self._variables.get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            value = getattr(self._variables.get(node.value.id), "__dict__", {}).get(node.attr)
        return [value] if type(value) in (int, str, tuple) else []


def _with_cards(answers: Answers, count: int) -> Answers:
    """The answers on a machine that has this many cards."""
    counted = {"is_available": True, "device_count": count}
    return {(line, name): counted.get(name, value) for (line, name), value in answers.items()}


@cache
def _assignments(file: str) -> list[tuple[list[str], ast.expr]]:
    """Each value with the texts that stand for it afterwards. A function's only `return` counts as one too."""

    def find() -> Iterator[tuple[list[str], ast.expr]]:
        for node in ast.walk(parsed(file)):
            if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                yield [ast.unparse(each) for each in getattr(target, "elts", [target])], node.value
            elif isinstance(node, ast.FunctionDef):
                returned = [each.value for each in ast.walk(node) if isinstance(each, ast.Return)]
                if len(returned) == 1 and returned[0]:
                    yield [f"{node.name}()"], returned[0]

    return list(find())


def _name_of(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return):
        return statement.value is None or ast.unparse(statement.value) in ("None", "0", "1")
    is_exit = isinstance(statement, ast.Expr) and _LEAVING.fullmatch(_name_of(statement.value))
    return isinstance(statement, ast.Raise) or bool(is_exit)


def _does_work(statements: list[ast.stmt]) -> bool:
    nodes = [node for statement in statements if not _leaves(statement) for node in ast.walk(statement)]
    calls = filter(None, map(_name_of, nodes))
    return any(isinstance(node, ast.Assert) for node in nodes) or not all(map(_SETTING_UP.fullmatch, calls))
