"""Reports pytest's failures, and how much it tested."""

from __future__ import annotations

from typing import Any

from .. import reporting
from ..protocol import SuiteEnded

_passed: list[str] = []
_skipped: list[str] = []


def pytest_runtest_logstart(nodeid: str) -> None:
    reporting.current_test = nodeid


def pytest_runtest_logfinish() -> None:
    reporting.current_test = None


def pytest_runtest_logreport(report: Any) -> None:
    if report.skipped:
        _skipped.append(report.nodeid)
    elif report.when == "call" and report.passed:
        _passed.append(report.nodeid)


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        _skipped.append(report.nodeid)


def pytest_exception_interact(call: Any) -> None:
    error = call.excinfo.value
    is_wrapper = type(error).__name__ == "CollectError" and error.__cause__ is not None
    reporting.send_exception(error.__cause__ if is_wrapper else error, "fatal")


def pytest_sessionfinish(session: Any) -> None:
    # An xdist worker may be given no test; its controller counts for all.
    if hasattr(session.config, "workerinput"):
        reporting.send(SuiteEnded("pytest", tested=True, passed=[], skipped=0))
    else:
        tested = bool(_passed or session.testsfailed)
        reporting.send(SuiteEnded("pytest", tested=tested, passed=_passed, skipped=len(_skipped)))
