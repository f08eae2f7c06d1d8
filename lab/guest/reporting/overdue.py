"""Lets the virtual GPU stop a test that has passed its time limit, at points where a card could raise an error too."""

from __future__ import annotations

from collections.abc import Callable

should_stop: Callable[[], bool] | None = None
"""Set while a test is overdue. It says whether the test may be stopped right now."""


class TestStopped(BaseException):
    """It is no `Exception`, so that a test does not take it for an error that it can handle."""


def stop_if_overdue() -> None:
    if (ask := should_stop) and ask():
        raise TestStopped("the test has passed its time limit")
