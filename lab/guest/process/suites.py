"""Test runners catch failures themselves, and exit 0 when they have tested nothing. This reports both."""

from __future__ import annotations

import re
from contextlib import suppress
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..protocol import SuiteStarted, Uncalled
from ..reporting import send
from ..settings import SETTINGS
from ..wrapping import before

_MAY_HOLD_TESTS = re.compile(rb"def (test|main\b)")
# With these a script can call its functions without naming them.
_LOOKUPS = {"globals", "locals", "vars", "dir", "getmembers"}


def watch() -> None:
    after_import("_pytest.config", _watch_pytest)
    after_import("unittest.runner", _watch_unittest)


def _watch_pytest(config: Any) -> None:
    def report_start(*args: object, **kwargs: object) -> None:
        if SETTINGS.test is None:
            send(SuiteStarted("pytest"))

    config.default_plugins += (f"{__package__}.pytest_plugin",)
    before(config, "_prepareconfig", report_start)


def _watch_unittest(module: ModuleType) -> None:
    from . import unittest_hooks

    unittest_hooks.watch(module)


def report_uncalled_tests(script: str) -> None:
    """A file of tests that is run as a script only defines them."""
    with suppress(OSError, SyntaxError, ValueError), open(script, "rb") as file:
        if _MAY_HOLD_TESTS.search(source := file.read()) and (names := _uncalled_tests(source)):
            send(Uncalled(names[0]))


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
