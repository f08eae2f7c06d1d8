"""Decides whether a command's test suite is started again, and for which tests.

A sticky CUDA error fails every later test of its process, and a crash ends the process, as does an overdue test that
cannot be stopped. The tests that are left then run in a new launch of the same command. Before that, a test that met a
sticky error runs once alone: if it passes then, an earlier test has done the damage.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict

from ..protocol import (
    EVENTS_FILE,
    MOST_RELAUNCHES,
    SELECTION_FILE,
    ContextPoisoned,
    Relaunched,
    TestBegan,
    TestEnded,
    TestOverdue,
    TestPostponed,
    TestsCollected,
)
from ..reporting import OUTPUT, send


class Relaunches:
    """Reads the events of each launch when it has ended, and prepares the next."""

    def __init__(self) -> None:
        self.alone: str | None = None
        """The one test that the current launch runs, if it is such a rerun."""
        self._count = self._offset = 0
        self._done: set[str] = set()
        self._suspects: list[str] = []
        self._has_tests_left = False

    def prepare_next(self) -> bool:
        """Whether the command is to be started again."""
        self._read_last_launch()
        if self._count == MOST_RELAUNCHES or not (self._suspects or self._has_tests_left):
            return False
        self._count += 1
        self.alone = self._suspects.pop(0) if self._suspects else None
        with open(os.path.join(OUTPUT, SELECTION_FILE), "w") as file:
            json.dump({"alone": self.alone, "done": sorted(self._done)}, file)
        send(Relaunched(self.alone))
        return True

    def _read_last_launch(self) -> None:
        lines = self._new_lines()
        if self.alone:
            return
        tests: dict[str, set[str]] = defaultdict(set)
        suites = []
        for sent in map(json.loads, lines):
            tests[sent["type"]].add(sent["test"])
            if sent["type"] == TestsCollected.__name__ and sent["event"]["may_relaunch"]:
                suites.append(TestsCollected(**sent["event"]))
        postponed = tests[TestPostponed.__name__]
        begun, poisoned = tests[TestBegan.__name__] - postponed, tests[ContextPoisoned.__name__] - postponed
        cut_short = poisoned | (begun - tests[TestEnded.__name__])
        has_failed = bool(cut_short - tests[TestOverdue.__name__])
        must_stop = not suites or (has_failed and any(suite.stops_at_failure for suite in suites))
        self._done |= begun
        self._suspects = sorted(poisoned) if suites else []
        self._has_tests_left = bool(cut_short or postponed) and not must_stop

    def _new_lines(self) -> list[bytes]:
        """The whole lines about tests. A full disk can cut the last one short."""
        path = os.path.join(OUTPUT, EVENTS_FILE)
        if not os.path.exists(path):
            return []
        with open(path, "rb") as file:
            file.seek(self._offset)
            new = file.read()
        self._offset += len(new)
        return new.split(b"\n")[:-1] if TestsCollected.__name__.encode() in new else []
