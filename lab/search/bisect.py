"""`lab bisect`: which release, or which commit, broke or fixed it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lab.environments.resolution import Resolver
from lab.environments.venvs import is_in_the_base
from lab.failures.failure import Failure
from lab.model.options import RunOptions, SearchOptions
from lab.model.packages import group_of, members
from lab.model.repro import Repro, shipped_repros
from lab.results.folder import draft_folder
from lab.results.searches import Bisection, Change, Probe
from lab.search.answers import answer_of
from lab.search.bisect_driver import BisectDriver
from lab.search.commits import History
from lab.search.flaky_driver import FlakyDriver
from lab.search.links import comparison_link, tags_of
from lab.search.prober import Probed, Prober
from lab.search.releases import package_name, releases_between
from lab.search.search_range import SearchRange
from lab.search.strategies.boundaries import Boundary, boundaries, decided, recommended
from lab.search.swaps import confirm, moved_packages
from lab.search.tracked_failure import TrackedFailure
from lab.support.errors import UsageError
from lab.support.progress import Progress


@dataclass(frozen=True)
class Question:
    """What `lab bisect` is asked."""

    package: str
    ends: tuple[str, str]
    scan: bool = False
    git: str | None = None
    flaky: bool = False
    failure: Failure | None = None
    """The one to follow, where `expect` does not describe it."""


def bisect(
    question: Question, repro: Repro | None, options: RunOptions, search: SearchOptions, progress: Progress
) -> Iterator[tuple[Repro, Bisection]]:
    """Search with the repro, or with each repro of the lab that suspects the package."""
    if question.flaky and question.scan:
        raise UsageError("--flaky looks for one change, so it does not go with --all.")
    if question.flaky:
        search = replace(search, no_cache=True, no_fork=True, is_sampling=True)
    package, resolver = package_name(question.package), Resolver()
    history = History(question.git, package, progress) if question.git else None
    keeps_torch = not is_in_the_base(package)
    for each in [repro] if repro else _suspecting(package):
        with draft_folder() as draft, Prober(each, options, search, resolver, draft, keeps_torch=keeps_torch) as prober:
            if history:
                span = history.range_between(*question.ends)
            else:
                progress.stage(f"Listing the releases of {package}")
                span = releases_between(resolver.index_for(prober.job.wanted), package, *question.ends)
            if prober.job.wanted.without & set(span.suspects):
                raise UsageError(f"--without leaves {package} out, so it cannot be searched.")
            found = prober.publish(_Search(question, history, prober, progress).along(span))
        yield each, found


def concluded(search: Bisection) -> Bisection:
    """The search with its outcome, pin and answer, which follow from its probes and changes."""
    probes = {probe.version: probe for probe in search.probes}
    verdicts = [probes[version].side if version in probes else None for version in search.versions]
    yanked = {place for place, version in enumerate(search.versions) if version in probes and probes[version].yanked}
    place = recommended(verdicts, yanked) if search.changes and not search.of_commits else None
    if place is not None and probes[search.versions[place]].verdict != "clean":
        place = None
    pin = None if place is None else " ".join(f"{name}=={search.versions[place]}" for name in members(search.package))
    outcome = "changed" if search.changes else "unchanged" if len(decided(verdicts)) > 1 else "unknown"
    if search.has_never_seen_its_report:
        outcome = "unknown"
    search = search.model_copy(update={"outcome": outcome, "pin": pin, "scanned": None not in verdicts})
    return search.model_copy(update={"answer": answer_of(search)})


def _suspecting(package: str) -> list[Repro]:
    repros = [repro for repro in shipped_repros() if group_of(package) in map(group_of, repro.lab.suspects)]
    if not repros:
        raise UsageError(f"No repro that comes with the lab suspects {package}. Name your script with --repro.")
    return repros


class _Search:
    def __init__(self, question: Question, history: History | None, prober: Prober, progress: Progress) -> None:
        self._question, self._history, self._prober, self._progress = question, history, prober, progress
        self._tracked = TrackedFailure(prober.job.expected, question.failure)
        self._drivers: list[BisectDriver] = []

    def along(self, span: SearchRange) -> Bisection:
        first = self._drive(span, scan=self._question.scan)
        self._note_the_ends(first)
        versions, probes, changes = list(span.versions), self._probes_of(first), []
        for boundary in boundaries(first.verdicts):
            driver = first
            while inner := self._within_merge(driver, boundary):
                merge = driver.span.versions[boundary.after]
                driver, boundary = inner
                versions = [version for version in versions if version not in driver.span.versions]
                versions[versions.index(merge) : versions.index(merge)] = driver.span.versions
                probes |= self._probes_of(driver)
            changes.append(self._change(driver, boundary))
        runs = {probed.folder: probed for driver in self._drivers for probed in _runs_of(driver)}
        named = {probe.folder for probe in probes.values()}
        found = Bisection(
            **self._prober.common_facts(list(runs.values())),
            package=span.title,
            of_commits=self._history is not None,
            versions=tuple(versions),
            changes=tuple(changes),
            probes=tuple(probes[version] for version in versions if version in probes),
            other_runs=tuple(self._tracked.record(probed) for folder, probed in runs.items() if folder not in named),
            failure=self._tracked.seen,
            confidence=_confidence(self._drivers),
        )
        return concluded(found)

    def _drive(self, span: SearchRange, *, scan: bool = False) -> BisectDriver:
        driver = (FlakyDriver if self._question.flaky else BisectDriver)(
            span, self._prober, self._tracked, self._progress
        )
        for probed in (probed for earlier in self._drivers for probed in earlier.probes.values()):
            if probed.trial.name in span.versions and not self._question.flaky:
                driver.add(span.versions.index(probed.trial.name), probed)
        driver.finish(scan=scan)
        self._drivers.append(driver)
        return driver

    def _note_the_ends(self, driver: BisectDriver) -> None:
        notes, followed = self._prober.notes, self._tracked.seen
        too_old = [probed for _, probed in sorted(driver.probes.items()) if self._tracked.is_too_old(probed.result)]
        if too_old:
            notes.append(
                f"{too_old[-1].trial.name} does not have what the script calls yet, which is not taken for the bug. "
                "If it is, say so with --expect."
            )
        ends = [driver.probes.get(place) for place in (0, len(driver.verdicts) - 1)]
        failing = [end for end in ends if end and self._tracked.judge(end.result)[0] in ("reproduced", "other-failure")]
        if followed and len(failing) == 2 and len({self._tracked.judge(end.result)[0] for end in failing}) == 2:
            each = " and ".join(f"{end.trial.name} with {end.result.failures[0].headline}" for end in failing)
            notes.append(f"The two ends fail differently: {each}. The search follows {followed.headline}")

    def _within_merge(self, driver: BisectDriver, boundary: Boundary) -> tuple[BisectDriver, Boundary] | None:
        """The same change on a branch that the boundary's commit merged. Without one, the merge itself made it."""
        ends = driver.span.versions[boundary.before], driver.span.versions[boundary.after]
        for branch in self._history.branches_merged(*ends) if self._history and not boundary.between else ():
            inner = self._drive(replace(branch, chooses_the_failure=False))
            if [found.is_fix for found in boundaries(inner.verdicts)] == [boundary.is_fix]:
                return inner, boundaries(inner.verdicts)[0]
            self._prober.notes.append(f"{ends[1][:8]} is a merge, and its branch does not show this change by itself.")
        return None

    def _probes_of(self, driver: BisectDriver) -> dict[str, Probe]:
        probes = {
            place: self._tracked.record(each, yanked=place in driver.span.yanked)
            for place, each in driver.probes.items()
        }
        return {p.version: driver.counted(at, p) if isinstance(driver, FlakyDriver) else p for at, p in probes.items()}

    def _change(self, driver: BisectDriver, boundary: Boundary) -> Change:
        span, old, new = driver.span, driver.probes[boundary.before], driver.probes[boundary.after]
        runs = driver.odds.runs_to_trust_clean() if isinstance(driver, FlakyDriver) else 1
        confirmation = confirm(
            *driver.sides_of(boundary), span.suspects, self._prober, self._tracked, self._progress, runs
        )
        ends = [span.versions[boundary.before], span.versions[boundary.after]]
        repositories = {**old.result.repositories, **new.result.repositories}
        home = (self._history and self._history.home) or next(filter(None, map(repositories.get, span.suspects)), None)
        tags = ends if self._history or not home else tags_of(home, span.title, ends, self._prober.notes)
        return Change(
            direction="fixed" if boundary.is_fix else "broke",
            before=ends[0],
            after=ends[1],
            between=tuple(span.versions[place] for place in boundary.between),
            confirmed=confirmation.confirmed,
            becomes=self._tracked.record(new).refused_with,
            moved=moved_packages(old, new, span.suspects),
            swaps=tuple(map(self._tracked.record, confirmation.swaps)),
            repository=home,
            link=home and comparison_link(home, *tags),
            commit=self._history.facts_of(ends[1], home) if self._history and not boundary.between else None,
        )


def _runs_of(driver: BisectDriver) -> list[Probed]:
    return (
        driver.samples if isinstance(driver, FlakyDriver) else [driver.probes[place] for place in sorted(driver.probes)]
    )


def _confidence(drivers: list[BisectDriver]) -> float | None:
    """How likely it is that the flaky searches of all ranges are right. None if there were none."""
    doubts = [1 - driver.odds.belief().confidence for driver in drivers if isinstance(driver, FlakyDriver)]
    return int(max(0, 1 - sum(doubts)) * 1000) / 1000 if doubts else None
