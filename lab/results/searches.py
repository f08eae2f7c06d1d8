"""A search's `result.json`. As with a run's: add fields with defaults, and rename none."""

from typing import Literal

from lab.failures.failure import Failure
from lab.results.record import Record, Request, Stored
from lab.vocabulary import Evidence, Verdict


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
    moved: dict[str, tuple[str | None, str | None]]
    """The other packages that differ, before and after."""
    swaps: tuple[Probe, ...]
    repository: str | None
    link: str | None


class Search(Stored):
    answer: str
    backend: str
    evidence: Evidence | None
    """The weakest among the probes that gave a verdict."""
    failure: Failure | None
    notes: tuple[str, ...]
    request: Request


class Bisection(Search):
    command: Literal["bisect"] = "bisect"
    package: str
    versions: tuple[str, ...]
    scanned: bool
    outcome: Literal["changed", "unchanged", "unknown"]
    changes: tuple[Change, ...]
    probes: tuple[Probe, ...]
    pin: str | None
