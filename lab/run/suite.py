"""The facts about each test of a pytest or unittest run, read from the guest's events."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lab.backends.output import AnyEvent, Output, Sent
from lab.guest import protocol

_WORST_LAST = ("skipped", "passed", "failed")


@dataclass
class Case:
    """One test. If several processes run it, as ranks do, the worst outcome stands."""

    ended: protocol.TestEnded | None = None
    overdue: protocol.TestOverdue | None = None
    overdue_at: float = math.inf
    why_unsupported: str | None = None
    work_not_done: str | None = None
    has_begun: bool = False
    is_cut_short: bool = False
    """A process began it, and did not end it."""
    reached_kernel: bool = False
    alone: Literal["passed", "failed"] | None = None


class Suite:
    """All the tests of one pass, over all its launches."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.relaunches = output.sent(protocol.Relaunched)
        self.cases = {test: Case() for each in output.all(protocol.TestsCollected) for test in each.tests}
        self.cut_short: dict[int, str] = {}
        """For each process that ended inside a test, that test."""
        self._postponed = {(sent.test, self._launch_at(sent.time)) for sent in output.sent(protocol.TestPostponed)}
        self._read_cases()
        self._read_reruns()

    @property
    def exists(self) -> bool:
        return bool(self._output.all(protocol.SuiteStarted))

    @property
    def never_begun(self) -> list[str]:
        return [test for test, case in self.cases.items() if not (case.has_begun or case.ended)]

    def is_supported(self, test: str | None) -> bool:
        return test not in self.cases or self.cases[test].why_unsupported is None

    def is_after_its_limit(self, sent: Sent[AnyEvent]) -> bool:
        return sent.test in self.cases and sent.time > self.cases[sent.test].overdue_at

    def counts(self, sent: Sent[AnyEvent]) -> bool:
        """A test that runs twice counts once."""
        return not self.is_in_a_rerun(sent.time) and (sent.test, self._launch_at(sent.time)) not in self._postponed

    def is_in_a_rerun(self, time: float) -> bool:
        """Whether one test was being run again alone. What happens then is not counted a second time."""
        launch = self._launch_at(time)
        return launch > 0 and self.relaunches[launch - 1].event.alone is not None

    def of_the_last_launch(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        return [sent.event for sent in self._output.sent(kind) if self._launch_at(sent.time) == len(self.relaunches)]

    def poisoned_in_launch_at(self, time: float) -> list[str]:
        poisoned = self._output.sent(protocol.ContextPoisoned)
        return [sent.test for sent in poisoned if sent.test and self._launch_at(sent.time) == self._launch_at(time)]

    def runners_replaced(self) -> set[int]:
        """The test runners whose work a later launch has taken up."""
        starts = self._output.sent(protocol.SuiteStarted)
        return {sent.pid for sent in starts if self._launch_at(sent.time) < len(self.relaunches)}

    def _launch_at(self, time: float) -> int:
        return bisect_right(self.relaunches, time, key=lambda relaunch: relaunch.time)

    def _about_tests(self, kind: type[AnyEvent]) -> Iterator[tuple[Case, Sent[AnyEvent]]]:
        for sent in self._output.sent(kind):
            if sent.test is not None and self.counts(sent):
                yield self.cases.setdefault(sent.test, Case()), sent

    def _read_cases(self) -> None:
        ended = {(sent.pid, sent.test) for sent in self._output.sent(protocol.TestEnded)}
        for case, began in self._about_tests(protocol.TestBegan):
            case.has_begun = True
            if began.test and (began.pid, began.test) not in ended:
                case.is_cut_short, self.cut_short[began.pid] = True, began.test
        for case, end in self._about_tests(protocol.TestEnded):
            case.ended = max(case.ended or end.event, end.event, key=lambda each: _WORST_LAST.index(each.outcome))
        for case, overdue in self._about_tests(protocol.TestOverdue):
            case.overdue, case.overdue_at = overdue.event, min(case.overdue_at, overdue.time)
        for case, lost in self._about_tests(protocol.Unsupported):
            case.why_unsupported = case.why_unsupported or lost.event.reason
        for case, skipped in self._about_tests(protocol.WorkNotDone):
            case.work_not_done = skipped.event.reason
        for case, _ in self._about_tests(protocol.TestReachedKernel):
            case.reached_kernel = True

    def _read_reruns(self) -> None:
        for began in self._output.sent(protocol.TestBegan):
            if began.test in self.cases and self.is_in_a_rerun(began.time):
                self.cases[began.test].alone = "failed"
        for end in self._output.sent(protocol.TestEnded):
            if end.test in self.cases and self.is_in_a_rerun(end.time) and end.event.outcome == "passed":
                self.cases[end.test].alone = "passed"
