"""Lets programs wait for one another, as at a lock or a barrier of the whole grid.

A program that waits keeps its place in a thread of its own. Only one thread runs at a time, and they take turns in a
fixed order, so every run does the same.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from .faults import Waits


class _Abandoned(Exception):
    """Another program has ended the launch."""


class Turns:
    """`run_some` runs programs for as long as `next_program` gives it any."""

    def __init__(self, count: int, run_some: Callable[[], None], most_resident: Callable[[], int]) -> None:
        self._count, self._run_some, self._most_resident = count, run_some, most_resident
        self._started = self._idle_turns = 0
        self._waiting: deque[threading.Semaphore] = deque()
        self._threads: list[threading.Thread] = []
        self._error: BaseException | None = None

    def run(self) -> None:
        self._work()
        # The list grows while this goes through it.
        for thread in self._threads:
            thread.join()
        if self._error:
            raise self._error

    def next_program(self) -> int | None:
        self._idle_turns = 0
        if self._error or self._started == self._count:
            return None
        self._started += 1
        return self._started - 1

    def wait(self, *, has_progressed: bool) -> None:
        """Let the others run. A card starts a further program only while it has room for one."""
        self._idle_turns = 0 if has_progressed else self._idle_turns + 1
        can_start = self._started < self._count and len(self._waiting) + 1 < self._most_resident()
        if not can_start and self._idle_turns > len(self._waiting):
            holds = f"the card holds only {len(self._waiting) + 1} of its {self._count} programs at once"
            raise Waits("waits for ever, as " + (holds if self._started < self._count else "all its programs wait"))
        own = threading.Semaphore(0)
        self._waiting.append(own)
        if can_start:
            self._threads.append(threading.Thread(target=self._work, daemon=True))
            self._threads[-1].start()
        else:
            self._waiting.popleft().release()
        own.acquire()
        if self._error:
            raise _Abandoned

    def _work(self) -> None:
        try:
            self._run_some()
        except BaseException as error:
            self._error = self._error or error
        if self._waiting:
            self._waiting.popleft().release()
