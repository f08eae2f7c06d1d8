"""A Bayesian search for a failure that shows only in some runs. Pure: outcomes in, next run out.

It assumes one change, that the good side never fails, and that the bad side fails at one unknown rate.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil, log, log2

from lab.search.strategies.boundaries import Boundary

CONFIDENCE = 0.99
MOST_RUNS = 400
# The failure rates, all equally likely at first. A failure that is rarer than the first can be missed.
RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
# What a new environment costs, in runs. Higher saves installs and spends runs; see benchmarks/flaky.py.
INSTALL_COST = 1
# Its cost once a search has installed a few more environments than halving would.
LATE_INSTALL_COST = 20
# The odds, before any run, that all versions fail, and again that none does.
NO_CHANGE = 0.03


@dataclass(frozen=True)
class Belief:
    """The likeliest boundary, and how likely it is."""

    boundary: Boundary | None
    """None if nothing changes."""
    confidence: float


class Odds:
    """Weighs every boundary and failure rate against the runs so far."""

    def __init__(self, count: int) -> None:
        self.runs, self.failures = [0] * count, [0] * count
        self._untestable: set[int] = set()
        # Each hypothesis is the range of places that are bad, with a weight for each rate.
        hypotheses = [range(0), range(count), *(range(cut) for cut in range(1, count))]
        hypotheses += [range(cut, count) for cut in range(1, count)]
        each = (1 - 2 * NO_CHANGE) / (len(hypotheses) - 2)
        self._weights = {
            (bad.start, bad.stop): [(NO_CHANGE if len(bad) in (0, count) else each) / len(RATES)] * len(RATES)
            for bad in hypotheses
        }

    def record(self, place: int, failed: bool | None) -> None:
        """Count one run. None stands for a run without a verdict."""
        if failed is None:
            self._untestable.add(place)
            return
        self.runs[place] += 1
        self.failures[place] += failed
        for (start, stop), weights in list(self._weights.items()):
            if start <= place < stop:
                weights[:] = [w * (rate if failed else 1 - rate) for w, rate in zip(weights, RATES, strict=True)]
            elif failed:
                del self._weights[start, stop]
        total = sum(map(sum, self._weights.values()))
        for weights in self._weights.values():
            weights[:] = [weight / total for weight in weights]

    def belief(self) -> Belief:
        """The likeliest answer. Boundaries that no testable version tells apart count as one."""
        places, masses = self._testable(), dict[Boundary | None, float]()
        gaps = {cut: pair for pair in pairwise(places) for cut in range(pair[0] + 1, pair[1] + 1)}
        for (start, stop), weights in self._weights.items():
            gap = gaps.get(start or stop)
            boundary = gap and Boundary(*gap, is_fix=start == 0)
            masses[boundary] = masses.get(boundary, 0) + sum(weights)
        return Belief(*max(masses.items(), key=lambda item: item[1]))

    def next_place(self) -> int | None:
        places, belief = self._testable(), self.belief()
        if len(places) < 2 or sum(self.runs) >= MOST_RUNS:
            return None
        if belief.confidence < CONFIDENCE:
            return self._most_informative(places)
        # However sure the odds are, an answer names only places that have run, and a failure that was seen.
        found = belief.boundary
        named = (found.before, found.after) if found else (places[0], places[-1])
        bad = [named[not found.is_fix]] if found else named * any(self.failures)
        return next((p for p in named if not self.runs[p] or (p in bad and not self.failures[p])), None)

    def runs_to_trust_clean(self) -> int:
        """How many clean runs in a row make a hidden failure as unlikely as the search allows."""
        rate = sum(w * r for weights in self._weights.values() for w, r in zip(weights, RATES, strict=True))
        return ceil(log(1 - CONFIDENCE) / log(1 - rate))

    def _testable(self) -> list[int]:
        return [place for place, runs in enumerate(self.runs) if runs or place not in self._untestable]

    def _most_informative(self, places: list[int]) -> int:
        """The place whose next run has the highest information gain for its cost."""
        bad, failing = [0.0] * (len(self.runs) + 1), [0.0] * (len(self.runs) + 1)
        for (start, stop), weights in self._weights.items():
            for steps, mass in ((bad, sum(weights)), (failing, sum(map(float.__mul__, weights, RATES)))):
                steps[start] += mass
                steps[stop] -= mass
        bad, failing = list(accumulate(bad)), list(accumulate(failing))

        is_late = sum(map(bool, self.runs)) >= log2(len(self.runs)) + 3
        install_cost = LATE_INSTALL_COST if is_late else INSTALL_COST

        def worth(place: int) -> float:
            told = _entropy(failing[place]) - bad[place] * _entropy(failing[place] / max(bad[place], 1e-12))
            return told / (1 if self.runs[place] else 1 + install_cost)

        return max(places, key=worth)


def _entropy(chance: float) -> float:
    return -sum(each * log2(each) for each in (chance, 1 - chance) if each > 0)
