"""Sends events to the lab. Checkers report with `found`, `unsupported`, `unchecked` and `note`."""

from __future__ import annotations

import itertools
import json
import linecache
import os
import signal
import sys
import time
import traceback
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from ..protocol import (
    CHECKER_EXCEPTIONS,
    EVENTS_FILE,
    Capped,
    Event,
    Fate,
    Found,
    Note,
    Raised,
    Repeated,
    StackFrame,
    Unchecked,
    Unsupported,
)
from ..settings import SETTINGS, hand_down
from . import activity
from .accepted import is_accepted
from .exceptions import describe
from .frames import current_frames
from .makers import maker_of_argument
from .own_errors import describe_own_error
from .statements import statement_behind, statement_of

OUTPUT = SETTINGS.output
# A script may catch and repeat a failure without end. These limits are for each process.
MOST_DISTINCT_FAILURES = 2_000
MOST_REPEATS = 200_000

why_unsupported: str | None = None
"""The first reason why the current test could not be checked."""
has_new_failure = False
"""Whether the current test has sent a failure that may count, at a place where no earlier test of this process has."""
sent_types: set[type[Event]] = set()
_met: set[tuple[str | None, Hashable]] = set()
_failed_places: set[Hashable] = set()


class CheckerFinding(RuntimeError):
    """A kernel was told to do something that its contract forbids."""


class UnsupportedCall(RuntimeError):
    """The call may be fine, but the checker cannot tell."""


def send(event: Event) -> None:
    sent_types.add(type(event))
    heading = {"pid": os.getpid(), "rank": rank(), "time": time.time(), "test": SETTINGS.test}
    line = json.dumps({"type": type(event).__name__, **heading, "event": event}, default=vars) + "\n"
    descriptor = os.open(os.path.join(OUTPUT, EVENTS_FILE), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, line.encode())
    except OSError:
        # The script could catch this error and go on, and a finding would be lost. A killed process is never clean.
        os.kill(os.getpid(), signal.SIGKILL)
    finally:
        os.close(descriptor)


@cache
def send_once(event: Event) -> None:
    send(event)


def send_once_per_test(event: Event) -> None:
    _send_once_in(SETTINGS.test, event)


@cache
def _send_once_in(test: str | None, event: Event) -> None:
    send(event)


def enter_test(test: str | None) -> None:
    global why_unsupported, has_new_failure
    why_unsupported, has_new_failure = None, False
    hand_down(test=test, has_dropped_values=False)


def rank() -> int | None:
    """This process's rank, from its launcher or else from torch."""
    named = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    group = getattr(getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None), "default_pg", None)
    return int(named) if named.isdigit() else group and int(group.rank())


def note(text: str) -> None:
    send_once(Note(text))


def unchecked(sentence: str) -> None:
    """Say what the verdict does not cover, such as a kernel that a reference stood in for."""
    send_once(Unchecked(sentence))


def report_unsupported(reason: str) -> None:
    global why_unsupported
    why_unsupported = why_unsupported or reason
    send_once_per_test(Unsupported(reason))


def unsupported(reason: str) -> NoReturn:
    report_unsupported(reason)
    raise UnsupportedCall(reason)


def stop_if_own_error(error: Exception) -> None:
    """The script must not catch an error of the lab's own and go on, as if a card had raised it."""
    if type(error).__name__ not in CHECKER_EXCEPTIONS and (reason := describe_own_error(error)):
        unsupported(reason)


def is_first_in_test(key: Hashable) -> bool:
    """For a finding that does not stop the script, and so may come at every step."""
    is_first = (SETTINGS.test, key) not in _met
    _met.add((SETTINGS.test, key))
    return is_first


def found(kind: str, message: str, **details: Any) -> NoReturn:
    """Report a checker's finding before raising it, since it must count even if the script catches it."""
    report_finding(kind, message, **details)
    raise CheckerFinding(f"[{kind}] {message}")


def report_finding(
    kind: str,
    message: str,
    *,
    kernel: str | None = None,
    line: str | None = None,
    argument: str | None = None,
    wrapped: bool = False,
    inner_frames: Sequence[StackFrame] = (),
) -> None:
    """`inner_frames` are lines of the kernel itself, which continue Python's stack."""
    frames = [*current_frames(), *inner_frames]
    file, _, number = (line or "").rpartition(":")
    source = linecache.getline(file, int(number)).strip() if line else None
    statement = statement_of(inner_frames) if line and inner_frames else statement_behind(frames)
    # For a line of a kernel, `argument` is the tensor that was overrun, and not the one that caused it.
    maker = maker_of_argument((frame for frame, _ in traceback.walk_stack(sys._getframe())), None if line else argument)
    kernel = kernel or current_kernel()
    finding = Found(0, kind, message, frames, kernel, line, source, argument, wrapped, statement, maker)
    _failures.send(finding, place := (kind, finding.kernel, argument, *frames[-1:]))
    if not (line and is_accepted(kind, kernel, argument, inner_frames)):
        _note_failure(place)


def _note_failure(place: Hashable) -> None:
    global has_new_failure
    has_new_failure = has_new_failure or place not in _failed_places
    if why_unsupported is None:
        _failed_places.add(place)


kernels_in_progress: list[str] = []
"""The kernel calls that checkers are working on, outermost first."""


@contextmanager
def working_on(kernel: str) -> Iterator[None]:
    """Within this, findings name the kernel, and the process counts as computing."""
    activity.begin()
    kernels_in_progress.append(kernel)
    try:
        yield
    finally:
        kernels_in_progress.pop()
        activity.end()


def current_kernel() -> str | None:
    return kernels_in_progress[-1] if kernels_in_progress else None


def send_exception(error: BaseException, fate: Fate) -> int | None:
    """Report an exception, and return the number that names it. None if it was not sent."""
    if type(error).__name__ in CHECKER_EXCEPTIONS:
        return None
    if reason := describe_own_error(error):
        report_unsupported(reason)
    try:
        chains = describe(error)
    except Exception as own_error:
        # Raised from a hook, it could leave a future unfinished, which would look like a hang.
        report_unsupported(f"the lab itself failed to report a {type(error).__name__}, with {own_error!r}")
        return None
    last = chains[0][-1]
    place = fate, last.type, *last.frames[-1:]
    if why_unsupported is None:
        _note_failure(place)
    return _failures.send(Raised(0, fate, chains), place)


class _Failures:
    """Sends each failure in full once, and after that only says that it has happened again."""

    def __init__(self) -> None:
        self.forget()
        # A number names a failure only within its own process.
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._counter = itertools.count(1)
        self._numbers: dict[int, int] = {}
        self._first_at: dict[Hashable, int] = {}
        self._repeats = 0

    def send(self, event: Raised | Found, place: Hashable) -> int | None:
        key = hash(repr(event))
        number = self._numbers.get(key)
        if number is None and len(self._numbers) >= MOST_DISTINCT_FAILURES and place in self._first_at:
            send_once(Capped(MOST_DISTINCT_FAILURES))
            number = self._first_at[place]
        if number is None:
            number = self._numbers[key] = next(self._counter)
            self._first_at.setdefault(place, number)
            send(replace(event, number=number))
        elif self._repeats < MOST_REPEATS:
            self._repeats += 1
            send(Repeated(number))
        else:
            send_once(Capped(MOST_REPEATS))
            return None
        return number


_failures = _Failures()
forget_failures = _failures.forget
