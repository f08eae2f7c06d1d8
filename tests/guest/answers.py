"""Reads the answer that each case in `cases/` states, and compares it with what the case did.

A case is a function with the decorator `case`. It must end well, unless a comment above its faulty line says otherwise:

    # expect illegal-address: loads from offset 100 of `x`
    copy[(4,)](x, y, 100, 32)

The answer is a kind of finding, `unsupported`, or the name of an exception. Its message must hold the words after it.
"""

import ast
import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
_EXPECT = re.compile(r"\s*# expect ([\w-]+)(?:: (.*))?")


@dataclass(frozen=True)
class Case:
    name: str
    answer: str = "ok"
    words: str = ""
    lines: range | None = None


def cases_in(*modules):
    """As parameters of a test."""
    return [pytest.param(case, id=case.name) for module in modules for case in _cases_of(module)]


def _cases_of(module):
    source = (CASES / f"{module}.py").read_text()
    lines = source.splitlines()
    for function in ast.parse(source).body:
        if any(ast.unparse(each).startswith("case") for each in getattr(function, "decorator_list", ())):
            case = Case(f"{module}.{function.name}")
            for statement in ast.walk(function):
                if isinstance(statement, ast.stmt) and (expected := _EXPECT.fullmatch(lines[statement.lineno - 2])):
                    case = Case(case.name, *expected.groups(""), range(statement.lineno, statement.end_lineno + 1))
            yield case


def run_cases(user, modules, *options):
    """All the cases of these modules share one start of torch."""
    command = shlex.join(["python", str(CASES / "harness.py"), *modules])
    return user.run("--command", command, "--backend=venv", "--device=virtual", "--with=numpy", *options)


def outcomes_of(run):
    assert run["passes"][0]["exit_code"] == 0, run.file("run/stderr.log")
    return json.loads(re.search("^outcomes: (.*)", run.file("run/stdout.log"), re.MULTILINE)[1])


def assert_as_stated(case, outcomes):
    outcome = outcomes[case.name]
    if outcome["answer"] == "skipped":
        pytest.skip(outcome["message"])
    message = re.sub(r" \(\w+\.py:\d+\)", "", outcome["message"])
    assert (outcome["answer"], case.words in message) == (case.answer, True), message
    assert case.lines is None or set(case.lines) & set(outcome["lines"]), outcome["lines"]
