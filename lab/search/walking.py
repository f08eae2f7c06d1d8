"""Probes a line of versions until its boundaries are found, and stand without shortcuts."""

from itertools import product

from lab.progress import Progress
from lab.search.boundaries import Boundary, boundaries, grounds, next_probes
from lab.search.confirming import swaps
from lab.search.probing import Probed, Prober, Trial
from lab.search.releases import Releases
from lab.search.same_failure import SameFailure
from lab.vocabulary import DECISIVE, Verdict


class Walk:
    def __init__(self, line: Releases, prober: Prober, progress: Progress) -> None:
        self.line, self._prober, self._progress = line, prober, progress
        self.same = SameFailure(prober.job.expected)
        self.verdicts: list[Verdict | None] = [None] * len(line.versions)
        self.probes: dict[int, Probed] = {}
        self.notes: list[str] = []

    def finish(self, *, scan: bool) -> None:
        self._progress.searching(f"{self._prober.repro.name}: {self.line.package}", self.line.versions)
        while True:
            while places := next_probes(self.verdicts, scan=scan, yanked=self.line.yanked):
                self._probe(places[::-1] if self.line.starts_at_newest else places)
            if self._holds_plainly():
                return

    def sides_of(self, boundary: Boundary) -> tuple[Probed, Probed]:
        """The good one, and the bad one."""
        old, new = self.probes[boundary.before], self.probes[boundary.after]
        return (new, old) if boundary.is_fix else (old, new)

    def _probe(self, places: list[int], *, plainly: bool = False) -> None:
        trials = [self._trial(place) for place in places]
        probes = self._prober.run(trials, self._progress, plainly=plainly, possible=self._possible_after(places))
        for probed in probes:
            place = places[trials.index(probed.trial)]
            verdict, reason = self.same.judge(probed.result)
            self.probes[place], self.verdicts[place] = probed, verdict
            self._progress.probed(probed.trial.name, verdict, reason)

    def _trial(self, place: int) -> Trial:
        return Trial(self.line.versions[place], self.line.options_at(place, self._prober.options))

    def _possible_after(self, places: list[int]) -> list[Trial]:
        """What may come next, if each of these gives a verdict."""
        if self.verdicts[places[0]] is not None:
            return [
                swaps(*self.sides_of(found), self.line.distributions, self._prober)[0]
                for found in boundaries(self.verdicts)[:1]
            ]
        following = []
        for guess in product(DECISIVE, repeat=len(places)) if len(places) <= 2 else ():
            guessed = dict(zip(places, guess, strict=True))
            following += next_probes([guessed.get(place, known) for place, known in enumerate(self.verdicts)])
        return [self._trial(place) for place in dict.fromkeys(following)]

    def _is_in_doubt(self, place: int) -> bool:
        """A fork could hide a failure, but hardly make up one that a plain run has shown as well."""
        plain = (self.verdicts[other] for other, probed in self.probes.items() if not probed.result.forked)
        return self.probes[place].result.forked and not (self.verdicts[place] == "reproduced" and "reproduced" in plain)

    def _holds_plainly(self) -> bool:
        """If a plain run disagrees with a forked one, no forked run counts."""
        for place in filter(self._is_in_doubt, grounds(self.verdicts, self.line.yanked)):
            forked = self.verdicts[place]
            self._probe([place], plainly=True)
            if self.verdicts[place] != forked:
                self.notes.append(
                    f"{self.line.versions[place]} gave two verdicts: {forked} when forked, "
                    f"{self.verdicts[place]} when run plainly. Only plain runs count here."
                )
                self._prober.stop_forking()
                for other in [other for other, probed in self.probes.items() if probed.result.forked]:
                    del self.probes[other]
                    self.verdicts[other] = None
                return False
        return True
