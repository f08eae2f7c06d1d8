"""Makes a stored search's runs again, and works its answer out afresh from them."""

from collections.abc import Sequence
from functools import singledispatch
from typing import TypeVar

from lab.progress import Progress
from lab.results.searches import Bisection, Change, Probe, Search
from lab.search.bisecting import concluded
from lab.search.boundaries import boundaries
from lab.search.probing import Prober, Trial, shared_notes
from lab.search.same_failure import SameFailure
from lab.vocabulary import DECISIVE

AnySearch = TypeVar("AnySearch", bound=Search)


def repeat(original: AnySearch, trials: Sequence[Trial], prober: Prober, progress: Progress) -> AnySearch:
    """There is a trial for each of the original's runs."""
    same = SameFailure(prober.job.expected, original.failure)
    progress.searching(f"{prober.repro.name}: replaying {len(trials)} runs", ())
    probes, runs = [], {}
    for probed in prober.run(trials, progress):
        probes.append(probed)
        then = original.runs[trials.index(probed.trial)]
        runs[then] = now = same.record(probed, yanked=then.yanked)
        progress.probed(now.version, now.verdict, now.reason)
    facts = {**prober.common_facts(probes), "failure": same.seen, "notes": tuple(shared_notes(probes))}
    return _with_runs(original.model_copy(update=facts), runs)  # type: ignore[return-value]


@singledispatch
def _with_runs(search: Search, runs: dict[Probe, Probe]) -> Search:
    raise NotImplementedError(type(search))


@_with_runs.register
def _bisection(search: Bisection, runs: dict[Probe, Probe]) -> Search:
    probes = tuple(runs[probe] for probe in search.probes)
    verdicts = {probe.version: probe.verdict for probe in probes}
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
        swaps = tuple(runs[swap] for swap in change.swaps)
        # The first swap puts in the good release, and the second the bad one.
        follows = [swap.verdict == own for swap, own in zip(swaps, DECISIVE, strict=False) if swap.verdict in DECISIVE]
        confirmed = next(iter(follows), None) if swaps else change.confirmed
        changes.append(change.model_copy(update={"swaps": swaps, "confirmed": confirmed}))
    return concluded(search.model_copy(update={"probes": probes, "changes": tuple(changes)}))
