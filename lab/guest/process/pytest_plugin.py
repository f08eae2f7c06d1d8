"""Reports each of pytest's tests. With xdist, the workers report them, and the controller does not."""

from __future__ import annotations

import traceback
from collections.abc import Generator
from types import TracebackType
from typing import Any

import pytest

from .. import reporting
from ..protocol import SuiteEnded
from ..settings import SETTINGS
from . import each_test
from .each_test import RunningTest

LONGEST_PARAMETER = 60
_NOT_CHECKED = "Skipped: not checked, because "


def pytest_configure(config: Any) -> None:
    # A test may run pytest itself, and that is then a part of the test.
    if SETTINGS.test is None:
        config.pluginmanager.register(_Session(config), "gpu-repro-lab")


class _Session:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._running: RunningTest | None = None
        # An xdist worker may be given no test, and a relaunch may find none left.
        self._has_tested = hasattr(config, "workerinput") or each_test.is_relaunch()
        if SETTINGS.is_gate:
            config.option.maxfail = 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        # After the other plugins, so that one which divides the tests among machines still sees them all.
        yield
        items[:] = [item for item in items if each_test.is_wanted(item.nodeid)]

    def pytest_collection_finish(self, session: Any) -> None:
        tests = [] if self._config.option.collectonly else [item.nodeid for item in session.items]
        each_test.announce(tests, stops_at_failure=bool(self._config.option.maxfail))

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            each_test.report_skipped(report.nodeid, _reason_for_skipping(report))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        if each_test.is_poisoned:
            yield
            return
        self._running = RunningTest(item.nodeid, _parameters_of(item))
        finished = yield
        # A test that Ctrl-C or `pytest.exit` has cut short has no outcome.
        if finished.excinfo is None:
            self._running.end()
        self._running = None
        if each_test.is_poisoned:
            self._config.pluginmanager.register(_PassOver())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not (self._running and report.failed):
            return
        if call.excinfo:
            self._running.raised(call.excinfo.value)
        if reporting.why_unsupported:
            # pytest then neither stops for this test nor fails the command.
            report.outcome = "skipped"
            report.longrepr = (item.location[0], item.location[1] or 0, _NOT_CHECKED + reporting.why_unsupported)
        if call.excinfo and not self._config.getoption("usepdb", False):
            _let_go_of_variables(call.excinfo.tb)

    def pytest_runtest_logreport(self, report: Any) -> None:
        reason = _reason_for_skipping(report) if report.skipped else ""
        if report.failed or (report.passed and report.when == "call") or reason.startswith(_NOT_CHECKED):
            self._has_tested = True
        # A subtest's report has a context. One that is skipped does not make its test skipped.
        if self._running and (report.failed or (report.skipped and not hasattr(report, "context"))):
            self._running.record(report.outcome, reason or report.longreprtext)

    def pytest_exception_interact(self, call: Any) -> None:
        error = call.excinfo.value
        if call.when == "collect":
            is_wrapper = type(error).__name__ == "CollectError" and error.__cause__ is not None
            reporting.send_exception(error.__cause__ if is_wrapper else error, "fatal")

    def pytest_sessionfinish(self, session: Any) -> None:
        has_tested = self._has_tested or bool(session.testsfailed)
        reporting.send(SuiteEnded("pytest", has_tested))
        has_nothing_left = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and each_test.is_relaunch()
        if has_nothing_left or (session.exitstatus == pytest.ExitCode.TESTS_FAILED and SETTINGS.is_gate):
            session.exitstatus = pytest.ExitCode.OK


class _PassOver:
    """Leaves the remaining tests of a poisoned process without running them."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool:
        return True


def _let_go_of_variables(trace: TracebackType) -> None:
    """Some plugins keep every failure, and with it the tensors of a test that would have passed on a card."""
    traceback.clear_frames(trace)
    for frame, _ in traceback.walk_tb(trace):
        # Before Python 3.13 a frame has a copy of its variables, which only a look at them brings up to date.
        frame.f_locals  # noqa: B018


def _reason_for_skipping(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"Expected to fail: {report.wasxfail}"
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)


def _parameters_of(item: Any) -> dict[str, str]:
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return {}
    return {name: _text_of(value) or f"{name}{callspec.indices[name]}" for name, value in callspec.params.items()}


def _text_of(value: object) -> str | None:
    """None for a value that has no short text. Printing a tensor would make the GPU work."""
    if isinstance(value, (list, tuple)):
        is_plain = all(map(_text_of, value[:LONGEST_PARAMETER]))
    else:
        is_plain = value is None or isinstance(value, (int, float, str)) or type(value).__name__ in ("dtype", "device")
    text = repr(value) if is_plain else getattr(value, "__name__", None)
    return text if isinstance(text, str) and len(text) <= LONGEST_PARAMETER else None
