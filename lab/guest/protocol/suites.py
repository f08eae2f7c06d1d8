"""The events for test suites. An event about one test has that test's id in its line."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .events import Event
from .failures import StackFrame

MOST_RELAUNCHES = 200


@dataclass(frozen=True)
class SuiteStarted(Event):
    """pytest or unittest has begun."""

    runner: str


@dataclass(frozen=True)
class SuiteEnded(Event):
    """pytest or unittest has been through its tests."""

    runner: str
    tested: bool
    """False if it found no test, or skipped them all."""


@dataclass(frozen=True)
class TestsCollected(Event):
    """These tests are to run."""

    tests: list[str]
    stops_at_failure: bool
    may_relaunch: bool


@dataclass(frozen=True)
class TestBegan(Event):
    """A test's set-up is about to run."""


@dataclass(frozen=True)
class TestReachedKernel(Event):
    """Sent at a test's first call of a kernel."""


Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class TestEnded(Event):
    """A test is over, with the outcome that its runner gives it."""

    outcome: Outcome
    seconds: float
    parameters: dict[str, str]
    detail: str
    """The runner's text for a failure, or the reason for skipping."""


@dataclass(frozen=True)
class TestOverdue(Event):
    """A test has passed its time limit, and is being stopped. What it does from here on says nothing."""

    limit: float
    frames: list[StackFrame]
    compile_seconds: float = 0


@dataclass(frozen=True)
class TestPostponed(Event):
    """It has failed in a new way after another test of its process was stopped, so it runs again in the next launch."""


@dataclass(frozen=True)
class ContextPoisoned(Event):
    """After this test, CUDA answers every call of its process with an error."""


@dataclass(frozen=True)
class Relaunched(Event):
    """The command starts again: for one test `alone`, or else for the tests that have not begun."""

    alone: str | None
