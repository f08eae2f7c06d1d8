"""Probes a line until its boundaries are found, and have stood a second look."""

from dataclasses import replace
from itertools import product

from lab.model.vocabulary import DECISIVE, Verdict
from lab.search.prober import Probed, Prober, Trial
from lab.search.same_failure import SameFailure
from lab.search.search_range import SearchRange
from lab.search.strategies.boundaries import Boundary, Verdicts, boundaries, grounds, next_probes
from lab.search.swaps import swaps
from lab.support.progress import Progress


class BisectDriver:
    def __init__(self, line: SearchRange, prober: Prober, same: SameFailure, progress: Progress) -> None:
        self.line, self._prober, self._same, self._progress = line, prober, same, progress
        self.verdicts: list[Verdict | None] = [None] * len(line.versions)
        self.probes: dict[int, Probed] = {}
        self._looked_again: set[int] = set()

    def know(self, place: int, probed: Probed) -> None:
        self.probes[place] = probed
        # The first failure can change what earlier probes count as.
        for at in (place, *self.probes):
            self.verdicts[at] = self._same.judge(self.probes[at].result)[0]

    def finish(self, *, scan: bool = False) -> None:
        self._progress.searching(f"{self._prober.repro.name}: {self.line.title}", self.line.versions)
        while True:
            while places := next_probes(self.verdicts, scan=scan, yanked=self.line.yanked, width=self._prober.width):
                self._probe(places[::-1] if self.line.starts_at_newest else places)
            if self._stands():
                return

    def sides_of(self, boundary: Boundary) -> tuple[Probed, Probed]:
        """The good one, and the bad one."""
        old, new = self.probes[boundary.before], self.probes[boundary.after]
        return (new, old) if boundary.is_fix else (old, new)

    def trial(self, place: int) -> Trial:
        version = self.line.versions[place]
        return Trial(version, self.line.options_at(version, self._prober.options))

    def _probe(self, places: list[int]) -> None:
        probes = self._prober.run(list(map(self.trial, places)), self._progress, possible=self._guesses(places))
        for place, probed in zip(places, probes, strict=True):
            self.know(place, probed)
            self._progress.probed(probed.trial.name, *self._same.judge(probed.result))

    def _guesses(self, places: list[int]) -> list[Trial]:
        """What may come next, if each of these gives a verdict."""
        following = _possible_after(self.verdicts, places)
        if not any(self.verdicts):
            # The first probe is the slowest, which leaves time to look one step further.
            following += _possible_after(["clean", *self.verdicts[1:-1], "reproduced"], following[:1])
        return [self.trial(place) for place in dict.fromkeys(following)]

    def _needs_another_look(self, place: int) -> bool:
        """A fork or bad luck could hide a failure, but hardly make up one that a plain run has shown as well."""
        probed, verdict = self.probes[place], self.verdicts[place]
        if probed.result.forked:
            plain = [
                (self.verdicts[at], each.result.reason) for at, each in self.probes.items() if not each.result.forked
            ]
            is_shown = (verdict, probed.result.reason) in plain or (verdict == "reproduced" and verdict in dict(plain))
            return verdict == "clean" or not is_shown
        is_side = any(place in (found.before, found.after) for found in boundaries(self.verdicts))
        return is_side and verdict == "clean" and not probed.reused and place not in self._looked_again

    def _stands(self) -> bool:
        for place in filter(self._needs_another_look, grounds(self.verdicts, self.line.yanked)):
            first, verdict = self.probes[place], self.verdicts[place]
            self._looked_again.add(place)
            sides = [self.sides_of(found) for found in boundaries(self.verdicts)[:1] if self.line.suspects]
            possible = [swaps(*pair, self.line.suspects, self._prober)[0] for pair in sides]
            (again,) = self._prober.run([replace(first.trial, again=True)], self._progress, possible=possible)
            self.know(place, again)
            second, reason = self._same.judge(again.result)
            self._progress.probed(first.trial.name, second, f"(run again) {reason}")
            if second != verdict:
                self._prober.note_two_verdicts(first.trial.name, first.result, again.result)
                self._forget_forked(first)
                return False
        return True

    def _forget_forked(self, refuted: Probed) -> None:
        """If a plain run disagrees with one, no forked run counts."""
        if refuted.result.forked:
            self._prober.stop_forking()
            for place in [place for place, probed in self.probes.items() if probed.result.forked]:
                del self.probes[place]
                self.verdicts[place] = None


def _possible_after(verdicts: Verdicts, places: list[int]) -> list[int]:
    following = []
    for guess in product(DECISIVE, repeat=len(places)) if 0 < len(places) <= 2 else ():
        guessed = dict(zip(places, guess, strict=True))
        following += next_probes([guessed.get(place, known) for place, known in enumerate(verdicts)])
    return following
