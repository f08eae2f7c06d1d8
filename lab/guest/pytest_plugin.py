"""pytest catches failures itself, and exits 0 when it has tested nothing. This reports both."""

from __future__ import annotations

from typing import Any

from . import events

_passed = 0


def pytest_runtest_logreport(report: Any) -> None:
    global _passed
    _passed += report.when == "call" and report.passed


def pytest_exception_interact(call: Any) -> None:
    error = call.excinfo.value
    is_wrapper = type(error).__name__ == "CollectError" and error.__cause__ is not None
    events.emit_exception(error.__cause__ if is_wrapper else error, decisive=True)


def pytest_sessionfinish(session: Any) -> None:
    # An xdist worker may be given no test; its controller counts for all.
    is_worker = hasattr(session.config, "workerinput")
    events.emit("pytest-end", tested=is_worker or bool(_passed or session.testsfailed))
