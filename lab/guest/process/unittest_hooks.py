"""Reports each test of unittest's own runner."""

from __future__ import annotations

import traceback
import unittest
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .. import reporting
from ..protocol import SuiteEnded, SuiteStarted
from ..reporting import send
from ..settings import SETTINGS
from ..wrapping import before, wrap
from . import each_test
from .each_test import RunningTest


def watch(module: ModuleType) -> None:
    wrap(module.TextTestRunner, "run", _run_and_report)


def _run_and_report(run: Callable[..., Any], runner: Any, /, test: Any) -> Any:
    # A test may run a suite itself, and that is then a part of the test.
    if SETTINGS.test is not None:
        return run(runner, test)
    send(SuiteStarted("unittest"))
    tests = [each for each in _tests_in(test) if each_test.is_wanted(each.id())]
    if SETTINGS.is_gate:
        runner.failfast = False
    each_test.announce([each.id() for each in tests], stops_at_failure=runner.failfast)
    listener = _Listener({each.id() for each in tests})
    wrap(runner, "_makeResult", lambda make: listener.attached_to(make()))
    result = run(runner, unittest.TestSuite(tests) if each_test.is_relaunch() else test)
    for name in () if result.shouldStop else sorted(listener.waiting):
        each_test.report_skipped(name, "Skipped before it began")
    send(SuiteEnded("unittest", listener.has_tested or each_test.is_relaunch()))
    if SETTINGS.is_gate or (each_test.is_relaunch() and not tests):
        # `unittest.main` exits with 5 if no test has run.
        result.wasSuccessful, result.testsRun = lambda: True, result.testsRun or 1
    return result


def _tests_in(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for member in suite:
            yield from _tests_in(member)
    elif hasattr(suite, "id"):
        yield suite


class _Listener:
    """Follows the calls that tests make on the runner's result."""

    def __init__(self, tests: set[str]) -> None:
        self.waiting, self.has_tested = tests, False
        self._running: RunningTest | None = None

    def attached_to(self, result: Any) -> Any:
        self._result = result
        before(result, "startTest", self._start)
        before(result, "stopTest", self._stop)
        before(result, "addSuccess", self._succeed)
        before(result, "addUnexpectedSuccess", self._succeed)
        before(result, "addSkip", self._skip)
        before(result, "addExpectedFailure", lambda test, err: self._skip(test, "Expected to fail"))
        for name in ("addError", "addFailure", "addSubTest"):
            wrap(result, name, self._fail)
        return result

    def _start(self, test: Any) -> None:
        self.waiting.discard(test.id())
        self._running = RunningTest(test.id(), {})

    def _stop(self, test: Any) -> None:
        if self._running:
            self._running.end()
        self._running = None
        if each_test.is_poisoned:
            self._result.stop()

    def _succeed(self, test: Any) -> None:
        self.has_tested = True

    def _skip(self, test: Any, reason: str) -> None:
        is_subtest = hasattr(test, "test_case")
        if self._running and not is_subtest:
            self._running.record("skipped", reason)

    def _fail(self, add: Callable[..., None], test: Any, /, *more: Any) -> None:
        """The last argument is the exception's three parts, or None for a subtest that has passed."""
        self.has_tested, error = True, more[-1]
        if error and self._running:
            self._running.raised(error[1])
            if reporting.why_unsupported:
                self._result.addSkip(test, f"not checked, because {reporting.why_unsupported}")
                return
            self._running.record("failed", "".join(traceback.format_exception(*error)))
        elif error:
            reporting.send_exception(error[1], "fatal")
        add(test, *more)
