"""What happens around each test, under pytest and unittest alike: its events, its time limit, and a look at the GPU."""

from __future__ import annotations

import faulthandler
import json
import os
import time
from functools import cache
from typing import Any

from .. import reporting
from ..protocol import (
    PROCESS_LOG,
    SELECTION_FILE,
    ContextPoisoned,
    Outcome,
    TestBegan,
    TestEnded,
    TestPostponed,
    TestsCollected,
)
from ..reporting import OUTPUT, UnsupportedCall, send, send_exception
from ..settings import SETTINGS
from .gpus import wait_for_the_gpu
from .time_limit import TimeLimit

# This much is kept of the text that a runner prints for one failed test.
LONGEST_DETAIL = 4_000

is_poisoned = False
"""A sticky CUDA error or a stopped test has spoilt this process, so its other tests are left to the next launch."""
_has_stopped_a_test = False


def is_relaunch() -> bool:
    return _selection() is not None


def is_wanted(test: str) -> bool:
    selection = _selection()
    if selection is None:
        return True
    return test == selection["alone"] if selection["alone"] else test not in selection["done"]


@cache
def _selection() -> dict[str, Any] | None:
    path = os.path.join(OUTPUT, SELECTION_FILE)
    if not os.path.exists(path):
        return None
    with open(path) as file:
        selection = json.load(file)
    return {**selection, "done": set(selection["done"])}


def announce(tests: list[str], *, stops_at_failure: bool) -> None:
    send(TestsCollected(tests, stops_at_failure, may_relaunch=SETTINGS.is_command))
    if SETTINGS.is_command:
        # pytest sends crashes to the shared error stream, where nothing would tell whose they are.
        log = os.path.join(OUTPUT, PROCESS_LOG.format(pid=os.getpid()))
        faulthandler.enable(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666))


class RunningTest:
    """One test, from its set-up to the end of its teardown."""

    def __init__(self, test: str, parameters: dict[str, str]) -> None:
        self._parameters, self._started = parameters, time.monotonic()
        self._outcome: Outcome = "passed"
        self._detail = ""
        reporting.enter_test(test)
        send(TestBegan())
        self._limit = TimeLimit(SETTINGS.test_timeout) if SETTINGS.test_timeout else None

    def raised(self, error: BaseException) -> None:
        # A fixture's exception is raised again in each test that needs the fixture.
        if isinstance(error, UnsupportedCall):
            reporting.report_unsupported(str(error))
        send_exception(error, "fatal")

    def record(self, outcome: Outcome, detail: str) -> None:
        if self._outcome != "failed":
            self._outcome, self._detail = outcome, detail[-LONGEST_DETAIL:]

    def end(self) -> None:
        global is_poisoned, _has_stopped_a_test
        # A stopped test may have left a capture open, which is no fault of its own.
        if not (self._limit and self._limit.has_passed):
            self._look_at_the_gpu()
        was_stopped = bool(self._limit and self._limit.end())
        if _has_stopped_a_test and reporting.has_new_failure:
            # It may have met what the stopped test left half done, such as a tensor in a cache.
            send(TestPostponed())
            is_poisoned = True
        _has_stopped_a_test |= was_stopped
        seconds = round(time.monotonic() - self._started, 3)
        send(TestEnded(self._outcome, seconds, self._parameters, self._detail.encode(errors="replace").decode()))
        reporting.enter_test(None)

    def _look_at_the_gpu(self) -> None:
        global is_poisoned
        try:
            wait_for_the_gpu()
        except Exception as error:
            if str(error).partition("\n")[0] not in self._detail:
                send_exception(error, "fatal")
            self.record("failed", str(error))
            send(ContextPoisoned())
            is_poisoned = SETTINGS.is_command


def report_skipped(test: str, reason: str) -> None:
    """For a file or a class that is skipped as a whole, so that its tests never begin."""
    reporting.enter_test(test)
    send(TestEnded("skipped", 0, {}, reason))
    reporting.enter_test(None)
