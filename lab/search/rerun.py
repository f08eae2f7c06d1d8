"""Makes a stored search's runs again, and works its answer out afresh from them."""

from collections.abc import Sequence
from functools import singledispatch

from lab.model.header import Expectation
from lab.model.vocabulary import DECISIVE
from lab.results.searches import Bisection, Blame, Cell, Change, Matrix, Probe, Search
from lab.search.answers import blame_answer, with_matrix_answer
from lab.search.bisect import concluded
from lab.search.prober import AnySearch, Prober, Trial
from lab.search.strategies.boundaries import boundaries
from lab.search.tracked_failure import TrackedFailure
from lab.support.progress import Progress


def repeat(original: AnySearch, trials: Sequence[Trial], prober: Prober, progress: Progress) -> AnySearch:
    """Run the trials, one for each of the original's runs, and return the search as they show it."""
    tracked = TrackedFailure(Expectation() if isinstance(original, Blame) else prober.job.expected, original.failure)
    progress.searching(f"{prober.repro.name}: replaying {len(trials)} runs", ())
    probes = []
    for probed in prober.run(trials, progress):
        probes.append(probed)
        progress.probed(probed.trial.name, *tracked.judge(probed.result))
    if isinstance(original, Bisection):
        # A bisect's runs begin with its probes.
        places = [original.versions.index(probe.version) for probe in original.probes]
        tracked.choose({at: each.result for at, each in zip(places, probes, strict=False)}, len(original.versions) - 1)
    runs = {
        then.folder: tracked.record(now, yanked=then.yanked) for then, now in zip(original.runs, probes, strict=True)
    }
    facts = {**prober.common_facts(probes), "failure": tracked.seen}
    return _with_runs(original.model_copy(update=facts), runs)  # type: ignore[return-value]


@singledispatch
def _with_runs(search: Search, runs: dict[str, Probe]) -> Search:
    raise NotImplementedError(type(search))


@_with_runs.register
def _bisection(search: Bisection, runs: dict[str, Probe]) -> Search:
    # With --flaky, a version is bad if any of its runs fails.
    failing = {run.version: run for run in runs.values() if run.verdict == "reproduced"}
    probes = tuple(failing.get(probe.version, runs[probe.folder]) for probe in search.probes)
    others = [runs[run.folder] for run in (*search.probes, *search.other_runs) if runs[run.folder] not in probes]
    verdicts = {probe.version: probe.side for probe in probes}
    refusals = {probe.version: probe.refused_with for probe in probes}
    known = {(change.direction, change.before, change.after): change for change in search.changes}
    changes = []
    for boundary in boundaries([verdicts.get(version) for version in search.versions]):
        change = Change(
            direction="fixed" if boundary.is_fix else "broke",
            before=search.versions[boundary.before],
            after=search.versions[boundary.after],
            between=tuple(search.versions[place] for place in boundary.between),
            confirmed=None,
        )
        change = known.get((change.direction, change.before, change.after), change)
        swaps = tuple(runs[swap.folder] for swap in change.swaps)
        # The first swap puts in the good release, and the second the bad one.
        follows = [swap.side == own for swap, own in zip(swaps, DECISIVE, strict=False) if swap.side in DECISIVE]
        confirmed = next(iter(follows), None) if swaps else change.confirmed
        changes.append(
            change.model_copy(update={"swaps": swaps, "confirmed": confirmed, "becomes": refusals[change.after]})
        )
    return concluded(
        search.model_copy(update={"probes": probes, "changes": tuple(changes), "other_runs": tuple(others)})
    )


@_with_runs.register
def _blame(blame: Blame, runs: dict[str, Probe]) -> Search:
    """The culprits stand only if every probe ends as it did."""
    probes = tuple(runs[probe.folder] for probe in blame.probes)
    stands = [probe.verdict for probe in probes] == [probe.verdict for probe in blame.probes]
    blame = blame.model_copy(update={"probes": probes, **({} if stands else {"culprits": (), "along": ()})})
    return blame.model_copy(update={"answer": blame_answer(blame)})


@_with_runs.register
def _matrix(matrix: Matrix, runs: dict[str, Probe]) -> Search:
    cells = tuple(Cell(**{**dict(cell), **dict(runs[cell.folder])}) for cell in matrix.cells)
    return with_matrix_answer(matrix.model_copy(update={"cells": cells}))
