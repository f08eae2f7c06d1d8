"""Reads the answer that each case in `cases/` states, and compares it with what the case did.

A case is a function with the decorator `case`. It must end well, unless a comment above its faulty line says otherwise:

    # expect illegal-address: loads from offset 100 of `x`
    copy[(4,)](x, y, 100, 32)

The answer is a kind of finding, `unsupported`, or the name of an exception. Its message must hold the words after it,
which may continue in the next lines of the comment. Cases make their tensors on the card by default, unless their
module sets `DEFAULT_DEVICE = "cpu"`.
"""

import ast
import json
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
# The usual release, then the oldest that the virtual GPU supports, and the newest.
TORCH_RELEASES = ["2.10.0", *(pytest.param(each, marks=pytest.mark.long) for each in ("2.6.0", "2.16.0"))]
_EXPECT = re.compile(r"(?:^| )expect ([\w-]+)(?:: (.*))?$")


@dataclass(frozen=True)
class Case:
    name: str
    answer: str = "ok"
    words: str = ""
    lines: range | None = None


def cases_in(*modules, answer=None):
    """As parameters of a test: all the cases, or those that state this answer."""
    cases = [case for module in modules for case in _cases_of(module) if answer in (None, case.answer)]
    return [pytest.param(case, id=case.name) for case in cases]


def _cases_of(module):
    source = (CASES / f"{module.replace('.', '/')}.py").read_text()
    lines = source.splitlines()
    for function in ast.parse(source).body:
        if any(ast.unparse(each).startswith("case") for each in getattr(function, "decorator_list", ())):
            case = Case(f"{module}.{function.name}")
            for statement in ast.walk(function):
                if isinstance(statement, ast.stmt) and (expected := _EXPECT.search(_comment_on(statement, lines))):
                    case = Case(case.name, *expected.groups(""), range(statement.lineno, statement.end_lineno + 1))
            yield case


def _comment_on(statement, lines):
    above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: statement.lineno - 1]))
    return " ".join(line.lstrip("# ") for line in reversed(list(above)))


def script_of_cases(user, modules, **header):
    """All the cases of these modules share one start of torch."""
    code = f"import sys\nsys.path.insert(0, {str(CASES)!r})\nimport harness\nharness.run({list(modules)!r})\n"
    return user.script(code, name="run_cases.py", **header)


def run_cases(user, modules, *options, **header):
    return user.run(script_of_cases(user, modules, **header), *options)


def outcomes_of_each_rank(run):
    return [json.loads(line) for line in re.findall("^outcomes: (.*)", run.file("run/stdout.log"), re.MULTILINE)]


def outcomes_of(run):
    assert run["passes"], run["reason"]
    assert run["passes"][0]["exit_code"] == 0, run.file("run/stderr.log")
    (outcomes,) = outcomes_of_each_rank(run)
    return outcomes


def assert_as_stated(case, outcomes):
    outcome = outcomes[case.name]
    if outcome["answer"] == "skipped":
        pytest.skip(outcome["message"])
    message = re.sub(r" \(\w+\.py:\d+\)", "", outcome["message"])
    assert (outcome["answer"], case.words in message) == (case.answer, True), message
    assert case.answer != "ok" or outcome["gaps"] == []
    assert case.lines is None or set(case.lines) & set(outcome["lines"]), outcome["lines"]
