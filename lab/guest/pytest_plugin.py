"""Reports pytest's failures, and how much it tested."""

from __future__ import annotations

from typing import Any

from . import events

_passed = _skipped = 0


def pytest_runtest_logreport(report: Any) -> None:
    global _passed, _skipped
    _passed += report.when == "call" and report.passed
    _skipped += report.skipped


def pytest_collectreport(report: Any) -> None:
    global _skipped
    _skipped += report.skipped


def pytest_exception_interact(call: Any) -> None:
    error = call.excinfo.value
    is_wrapper = type(error).__name__ == "CollectError" and error.__cause__ is not None
    events.emit_exception(error.__cause__ if is_wrapper else error, decisive=True)


def pytest_sessionfinish(session: Any) -> None:
    # An xdist worker may be given no test; its controller counts for all.
    is_worker = hasattr(session.config, "workerinput")
    tested = is_worker or bool(_passed or session.testsfailed)
    events.emit("suite-end", runner="pytest", tested=tested, skipped=0 if is_worker else _skipped)
