"""What a test suite's run says about each test."""

from typing import Literal

from lab.model.record import Record

Outcome = Literal["passed", "failed", "skipped", "untestable"]


class SuiteCounts(Record):
    """How many tests had each outcome."""

    passed: int
    failed: int
    skipped: int
    untestable: int

    @property
    def checked(self) -> int:
        return self.passed + self.failed

    def __str__(self) -> str:
        counts = {"passed": self.passed, "failed": self.failed, "skipped": self.skipped, "not checked": self.untestable}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "none"


class CaseResult(Record):
    """One test. A suite can have tens of thousands, so these are kept in `tests.json` and not in `result.json`."""

    id: str
    outcome: Outcome
    reason: str = ""
    """Its failure, or why it was skipped or not checked."""
    kind: str | None = None
    """The kind of its failure."""
    counts: bool = False
    """Whether its failure, or that it was not checked, counts towards the verdict."""
    reached_kernel: bool = False
    alone: Literal["passed", "failed"] | None = None
    """After a sticky CUDA error, its outcome in a process of its own."""
    seconds: float = 0
    parameters: dict[str, str] = {}
    detail: str = ""
    """What the test runner printed for it."""
