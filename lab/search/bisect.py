"""`lab bisect`: which release, or which commit, broke or fixed it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lab.environments.resolution import Resolver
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
from lab.search.same_failure import SameFailure
from lab.search.search_range import SearchRange
from lab.search.strategies.boundaries import Boundary, boundaries, decided, recommended
from lab.search.swaps import confirm, moved_packages
from lab.support.errors import UsageError
from lab.support.progress import Progress


@dataclass(frozen=True)
class Question:
    package: str
    ends: tuple[str, str]
    scan: bool = False
    git: str | None = None
    flaky: bool = False


def bisect(
    question: Question, repro: Repro | None, options: RunOptions, search: SearchOptions, progress: Progress
) -> Iterator[tuple[Repro, Bisection]]:
    """A search for each repro."""
    if question.flaky and question.scan:
        raise UsageError("--flaky looks for one change, so it does not go with --all.")
    if question.flaky:
        search = replace(search, no_cache=True, no_fork=True, is_sampling=True)
    package, resolver = package_name(question.package), Resolver()
    history = History(question.git, package, progress) if question.git else None
    for each in [repro] if repro else _suspecting(package):
        with draft_folder() as draft, Prober(each, options, search, resolver, draft) as prober:
            if history:
                line = history.line_between(*question.ends)
            else:
                progress.stage(f"Listing the releases of {package}")
                line = releases_between(resolver.index_for(prober.job.wanted), package, *question.ends)
            if prober.job.wanted.without & set(line.suspects):
                raise UsageError(f"--without leaves {package} out, so it cannot be searched.")
            found = prober.publish(_Search(question, history, prober, progress).along(line))
        yield each, found


def concluded(search: Bisection) -> Bisection:
    """With all that follows from its probes and changes."""
    probes = {probe.version: probe for probe in search.probes}
    verdicts = [probes[version].verdict if version in probes else None for version in search.versions]
    yanked = {place for place, version in enumerate(search.versions) if version in probes and probes[version].yanked}
    place = recommended(verdicts, yanked) if search.changes and not search.of_commits else None
    pin = None if place is None else " ".join(f"{name}=={search.versions[place]}" for name in members(search.package))
    outcome = "changed" if search.changes else "unchanged" if len(decided(verdicts)) > 1 else "unknown"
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
        self._same = SameFailure(prober.job.expected)
        self._walks: list[BisectDriver] = []

    def along(self, line: SearchRange) -> Bisection:
        first = self._walk(line, scan=self._question.scan)
        versions, probes, changes = list(line.versions), self._probes_of(first), []
        for boundary in boundaries(first.verdicts):
            walk = first
            while inner := self._within_merge(walk, boundary):
                merge = walk.line.versions[boundary.after]
                walk, boundary = inner
                versions = [version for version in versions if version not in walk.line.versions]
                versions[versions.index(merge) : versions.index(merge)] = walk.line.versions
                probes |= self._probes_of(walk)
            changes.append(self._change(walk, boundary))
        runs = {probed.folder: probed for walk in self._walks for probed in _runs_of(walk)}
        named = {probe.folder for probe in probes.values()}
        found = Bisection(
            **self._prober.common_facts(list(runs.values())),
            package=line.title,
            of_commits=self._history is not None,
            versions=tuple(versions),
            changes=tuple(changes),
            probes=tuple(probes[version] for version in versions if version in probes),
            other_runs=tuple(self._same.record(probed) for folder, probed in runs.items() if folder not in named),
            failure=self._same.seen,
            confidence=_confidence(self._walks),
        )
        return concluded(found)

    def _walk(self, line: SearchRange, *, scan: bool = False) -> BisectDriver:
        walk = (FlakyDriver if self._question.flaky else BisectDriver)(line, self._prober, self._same, self._progress)
        for probed in (probed for earlier in self._walks for probed in earlier.probes.values()):
            if probed.trial.name in line.versions and not self._question.flaky:
                walk.know(line.versions.index(probed.trial.name), probed)
        walk.finish(scan=scan)
        self._walks.append(walk)
        return walk

    def _within_merge(self, walk: BisectDriver, boundary: Boundary) -> tuple[BisectDriver, Boundary] | None:
        """The same change on a branch that the boundary's commit merged. Without one, the merge itself made it."""
        ends = walk.line.versions[boundary.before], walk.line.versions[boundary.after]
        for branch in self._history.branches_merged(*ends) if self._history and not boundary.between else ():
            inner = self._walk(branch)
            if [found.is_fix for found in boundaries(inner.verdicts)] == [boundary.is_fix]:
                return inner, boundaries(inner.verdicts)[0]
            self._prober.notes.append(f"{ends[1][:8]} is a merge, and its branch does not show this change by itself.")
        return None

    def _probes_of(self, walk: BisectDriver) -> dict[str, Probe]:
        probes = {
            place: self._same.record(each, yanked=place in walk.line.yanked) for place, each in walk.probes.items()
        }
        return {p.version: walk.counted(at, p) if isinstance(walk, FlakyDriver) else p for at, p in probes.items()}

    def _change(self, walk: BisectDriver, boundary: Boundary) -> Change:
        line, old, new = walk.line, walk.probes[boundary.before], walk.probes[boundary.after]
        runs = walk.odds.runs_to_trust_clean() if isinstance(walk, FlakyDriver) else 1
        confirmation = confirm(*walk.sides_of(boundary), line.suspects, self._prober, self._same, self._progress, runs)
        ends = [line.versions[boundary.before], line.versions[boundary.after]]
        repositories = {**old.result.repositories, **new.result.repositories}
        home = (self._history and self._history.home) or next(filter(None, map(repositories.get, line.suspects)), None)
        tags = ends if self._history or not home else tags_of(home, line.title, ends, self._prober.notes)
        return Change(
            direction="fixed" if boundary.is_fix else "broke",
            before=ends[0],
            after=ends[1],
            between=tuple(line.versions[place] for place in boundary.between),
            confirmed=confirmation.confirmed,
            moved=moved_packages(old, new, line.suspects),
            swaps=tuple(map(self._same.record, confirmation.swaps)),
            repository=home,
            link=home and comparison_link(home, *tags),
            commit=self._history.facts_of(ends[1], home) if self._history and not boundary.between else None,
        )


def _runs_of(walk: BisectDriver) -> list[Probed]:
    return walk.samples if isinstance(walk, FlakyDriver) else [walk.probes[place] for place in sorted(walk.probes)]


def _confidence(walks: list[BisectDriver]) -> float | None:
    """Every walk must be right."""
    doubts = [1 - walk.odds.belief().confidence for walk in walks if isinstance(walk, FlakyDriver)]
    return int(max(0, 1 - sum(doubts)) * 1000) / 1000 if doubts else None
