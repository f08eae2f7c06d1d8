"""A search's `result.json`. As with a run's: add fields with defaults, and rename none."""

from typing import Literal

from pydantic import Field

from lab.model.packages import module_of
from lab.model.record import Record
from lab.model.vocabulary import DECISIVE, EXIT_CODES, Evidence, Verdict
from lab.results.record import Stored


class Incompatible(Record):
    """An installed package that needs a name which another one lacks."""

    package: str
    version: str
    name: str
    """The dotted name that is missing."""


class Probe(Record):
    """One run within a search."""

    version: str
    verdict: Verdict
    """The search counts a run as `other-failure` if it reproduced a different failure from the tracked one."""
    reason: str
    evidence: Evidence | None
    yanked: bool
    reused: bool
    forked: bool
    folder: str
    installed: bool = True
    runs: int = 1
    failures: int | None = None
    """With --flaky, in how many of the runs it failed."""
    refused_with: str | None = None
    """The ordinary error that this release raises where older ones crash."""
    incompatible: Incompatible | None = None

    @property
    def side(self) -> Verdict:
        """When a boundary is sought, a release that refuses the call counts as clean."""
        return "clean" if self.refused_with else self.verdict


class CommitFacts(Record):
    """The commit that a search has named."""

    id: str
    subject: str
    date: str
    link: str | None


class Change(Record):
    """A place in a range where the verdict changes."""

    direction: Literal["fixed", "broke"]
    before: str
    after: str
    between: tuple[str, ...]
    confirmed: bool | None
    becomes: str | None = None
    """The error that takes the crash's place, if the later release is not clean."""
    moved: dict[str, tuple[str | None, str | None]] = {}
    """The other packages that differ, before and after."""
    swaps: tuple[Probe, ...] = ()
    repository: str | None = None
    link: str | None = None
    commit: CommitFacts | None = None


class Search(Stored):
    """What the results of all searches have in common."""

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

    @property
    def has_never_seen_its_report(self) -> bool:
        """A draft that ends well everywhere on the virtual GPU may have its fault in code that never ran."""
        is_virtual = any(run.evidence == "cpu-check" and run.verdict == "clean" for run in self.runs)
        has_failed = any(run.verdict == "reproduced" for run in self.runs)
        return bool(self.request.expect.as_reported) and is_virtual and not has_failed


class Bisection(Search):
    """The result of `lab bisect`."""

    command: Literal["bisect"] = "bisect"
    package: str
    versions: tuple[str, ...] = Field(min_length=2)
    scanned: bool = False
    outcome: Literal["changed", "unchanged", "unknown"] = "unknown"
    changes: tuple[Change, ...]
    probes: tuple[Probe, ...]
    pin: str | None = None
    of_commits: bool = False
    confidence: float | None = None
    """With --flaky."""
    other_runs: tuple[Probe, ...] = ()
    """Further runs of a flaky search, and those on a merged branch that showed no change."""

    @property
    def runs(self) -> tuple[Probe, ...]:
        return (*self.probes, *(swap for change in self.changes for swap in change.swaps), *self.other_runs)

    @property
    def has_answer(self) -> bool:
        return self.outcome != "unknown"

    @property
    def blocked(self) -> Probe | None:
        """The first release past a failing one that may have the fix, but lacks a name that another package needs."""
        failing = [place for place, probe in enumerate(self.probes) if probe.verdict == "reproduced"]
        for probe in self.probes[failing[-1] + 1 :] if failing else ():
            if probe.side in DECISIVE:
                break
            if probe.incompatible and probe.incompatible.name.partition(".")[0] == module_of(self.package):
                return probe
        return None

    @property
    def conclusion(self) -> object:
        ends = [p.verdict for p in self.probes if self.outcome == "unchanged" and p.verdict in DECISIVE][:1]
        return self.outcome, ends, [(change.direction, change.before, change.after) for change in self.changes]


class Culprit(Record):
    """A package that differs between the good lock and the bad one."""

    package: str
    good: str | None
    """It is None if the good lock does not have the package."""
    bad: str | None

    def __str__(self) -> str:
        if self.good and self.bad:
            return f"{self.package} {self.good} → {self.bad}"
        return f"{'adding' if self.bad else 'removing'} {self.package} {self.bad or self.good}"


class Blame(Search):
    """The result of `lab blame`."""

    command: Literal["blame"] = "blame"
    changed: int
    culprits: tuple[Culprit, ...]
    along: tuple[Culprit, ...]
    """The other changes without which the culprits cannot be installed."""
    probes: tuple[Probe, ...] = Field(min_length=2)
    """The bad lock comes first, then the good lock, and then mixtures of the two."""

    @property
    def runs(self) -> tuple[Probe, ...]:
        return self.probes

    @property
    def has_answer(self) -> bool:
        return bool(self.culprits)

    @property
    def conclusion(self) -> object:
        return self.culprits


class Cell(Probe):
    """One combination of a matrix."""

    packages: dict[str, str]
    variables: dict[str, str]

    @property
    def word(self) -> str:
        return self.verdict if self.installed else "not installable"


class Matrix(Search):
    """The result of `lab matrix`."""

    command: Literal["matrix"] = "matrix"
    cells: tuple[Cell, ...] = Field(min_length=1)
    pin: str | None = None

    @property
    def runs(self) -> tuple[Probe, ...]:
        return self.cells

    @property
    def has_answer(self) -> bool:
        return any(cell.verdict in DECISIVE for cell in self.cells) and not self.has_never_seen_its_report

    @property
    def conclusion(self) -> object:
        return [cell.verdict for cell in self.cells]

    @property
    def grid(self) -> list[list[str]]:
        """Lay out a column for each value of the last axis, and a row for each combination of the others."""
        rows: dict[str, dict[str, str]] = {}
        for cell in self.cells:
            labels = [*map(" ".join, cell.packages.items()), *map("=".join, cell.variables.items())]
            rows.setdefault(", ".join(labels[:-1]), {})["".join(labels[-1:])] = cell.word
        return [["", *next(iter(rows.values()), ())], *([label, *row.values()] for label, row in rows.items())]
