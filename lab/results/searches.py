"""A search's `result.json`. As with a run's: add fields with defaults, and rename none."""

from typing import Literal

from lab.results.record import Record, Stored
from lab.vocabulary import DECISIVE, EXIT_CODES, Evidence, Verdict


class Probe(Record):
    version: str
    verdict: Verdict
    """As the search counts it: `other-failure` also where the run itself says `reproduced` of another failure."""
    reason: str
    evidence: Evidence | None
    yanked: bool
    reused: bool
    forked: bool
    folder: str


class Change(Record):
    direction: Literal["fixed", "broke"]
    before: str
    after: str
    between: tuple[str, ...]
    confirmed: bool | None
    moved: dict[str, tuple[str | None, str | None]] = {}
    """The other packages that differ, before and after."""
    swaps: tuple[Probe, ...] = ()
    repository: str | None = None
    link: str | None = None


class Search(Stored):
    answer: str = ""

    @property
    def runs(self) -> tuple[Probe, ...]:
        """Every run that has a folder within the search's."""
        raise NotImplementedError

    @property
    def has_answer(self) -> bool:
        raise NotImplementedError

    @property
    def exit_code(self) -> int:
        return 0 if self.has_answer else EXIT_CODES["untestable"]


class Bisection(Search):
    command: Literal["bisect"] = "bisect"
    package: str
    versions: tuple[str, ...]
    scanned: bool = False
    outcome: Literal["changed", "unchanged", "unknown"] = "unknown"
    changes: tuple[Change, ...]
    probes: tuple[Probe, ...]
    pin: str | None = None

    @property
    def runs(self) -> tuple[Probe, ...]:
        return (*self.probes, *(swap for change in self.changes for swap in change.swaps))

    @property
    def has_answer(self) -> bool:
        return self.outcome != "unknown"

    @property
    def finding(self) -> object:
        ends = [p.verdict for p in self.probes if self.outcome == "unchanged" and p.verdict in DECISIVE][:1]
        return self.outcome, ends, [(change.direction, change.before, change.after) for change in self.changes]
