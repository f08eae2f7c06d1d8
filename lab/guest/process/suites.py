"""Test runners catch failures themselves, and exit 0 when they have tested nothing. This reports both."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from .. import events
from ..imports import after_import

_MAY_HOLD_TESTS = re.compile(rb"def (test|main\b)")
# With these a script can call its functions without naming them.
_LOOKUPS = {"globals", "locals", "vars", "dir", "getmembers"}


def witness_suites() -> None:
    after_import("_pytest.config", _witness_pytest)
    after_import("unittest.runner", _witness_unittest)


def _witness_pytest(config: Any) -> None:
    config.default_plugins += (f"{__package__}.pytest_plugin",)
    prepare = config._prepareconfig

    def witnessed_prepare(*args: Any, **kwargs: Any) -> Any:
        events.emit("suite-start", runner="pytest")
        return prepare(*args, **kwargs)

    config._prepareconfig = witnessed_prepare


def _witness_unittest(module: ModuleType) -> None:
    run = module.TextTestRunner.run
    passed: list[str] = []

    def witnessed_run(*args: Any, **kwargs: Any) -> Any:
        events.emit("suite-start", runner="unittest")
        passed.clear()
        result = run(*args, **kwargs)
        tested = bool(passed) or not result.wasSuccessful()
        skipped = len(result.skipped) + len(result.expectedFailures)
        events.emit("suite-end", runner="unittest", tested=tested, passed=passed, skipped=skipped)
        return result

    def start(test: Any) -> None:
        events.current_test = test.id()

    def stop(test: Any) -> None:
        events.current_test = None

    def add_outcome(test: Any, err: Any = None) -> None:
        if err:
            events.emit_exception(err[1], decisive=True)
        else:
            passed.append(test.id())

    module.TextTestRunner.run = witnessed_run
    _before(module.TextTestResult, "startTest", start)
    _before(module.TextTestResult, "stopTest", stop)
    _before(module.TextTestResult, "addSubTest", lambda test, subtest, err: add_outcome(test, err))
    for name in ("addSuccess", "addError", "addFailure"):
        _before(module.TextTestResult, name, add_outcome)


def _before(owner: type, name: str, witness: Callable[..., None]) -> None:
    method = getattr(owner, name)

    def witnessed(self: Any, *args: Any, **kwargs: Any) -> Any:
        witness(*args, **kwargs)
        return method(self, *args, **kwargs)

    setattr(owner, name, witnessed)


def report_uncalled_tests(script: str) -> None:
    """A file of tests that is run as a script only defines them."""
    with suppress(OSError, SyntaxError, ValueError), open(script, "rb") as file:
        if _MAY_HOLD_TESTS.search(source := file.read()) and (names := _uncalled_tests(source)):
            events.emit("uncalled", name=names[0])


def _uncalled_tests(source: bytes) -> list[str]:
    """The file's tests and its `main`, if it names none of them again."""
    import ast

    def is_test(node: ast.AST) -> bool:
        if isinstance(node, ast.ClassDef):
            return any(map(is_test, node.body))
        return isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name.startswith("test")

    tree = ast.parse(source)
    defined = [
        node.name
        for node in tree.body
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        # A decorator can hand `main` to a command-line library, which calls it.
        and (is_test(node) or (node.name == "main" and not node.decorator_list))
    ]
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    named |= _LOOKUPS & {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return [] if named & {*defined, *_LOOKUPS} else defined
