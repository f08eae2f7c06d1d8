"""Probes a range until its boundaries are found, and reruns the probes that the answer rests on."""

from dataclasses import replace
from itertools import product

from lab.model.vocabulary import DECISIVE, Verdict
from lab.search.prober import Probed, Prober, Trial
from lab.search.search_range import SearchRange
from lab.search.strategies.boundaries import Boundary, boundaries, grounds, next_probes
from lab.search.swaps import moved_packages, swaps
from lab.search.tracked_failure import TrackedFailure
from lab.support.progress import Progress


class BisectDriver:
    """Asks the strategy what to probe next, and has the prober run it."""

    def __init__(self, span: SearchRange, prober: Prober, tracked: TrackedFailure, progress: Progress) -> None:
        self.span, self._prober, self._tracked, self._progress = span, prober, tracked, progress
        self.verdicts: list[Verdict | None] = [None] * len(span.versions)
        self.probes: dict[int, Probed] = {}
        self._rerun: set[int] = set()

    def add(self, place: int, probed: Probed) -> None:
        self.probes[place] = probed
        if self.span.chooses_the_failure:
            self._tracked.choose({at: each.result for at, each in self.probes.items()}, len(self.verdicts) - 1)
        # A new failure can change what earlier probes count as.
        for at in (place, *self.probes):
            self.verdicts[at] = self._tracked.side_of(self.probes[at].result)

    def finish(self, *, scan: bool = False) -> None:
        self._progress.searching(f"{self._prober.repro.name}: {self.span.title}", self.span.versions)
        while True:
            while places := next_probes(self.verdicts, scan=scan, yanked=self.span.yanked, width=self._prober.width):
                self._probe(places[::-1] if self.span.starts_at_newest else places)
            if self._reruns_agree():
                return

    def sides_of(self, boundary: Boundary) -> tuple[Probed, Probed]:
        """A boundary's good probe, and then its bad one."""
        old, new = self.probes[boundary.before], self.probes[boundary.after]
        return (new, old) if boundary.is_fix else (old, new)

    def trial(self, place: int) -> Trial:
        version = self.span.versions[place]
        return Trial(version, self.span.options_at(version, self._prober.options))

    def _probe(self, places: list[int]) -> None:
        found = boundaries(self.verdicts)
        # Once the boundary is known, only the release to pin in place of a yanked one is left. The answer names it, so
        # a forked run would have to be repeated.
        is_pin = len(places) == 1 and bool(found) and not any(places[0] in each.between for each in found)
        trials = [replace(self.trial(place), reuse="unforked" if is_pin else "any") for place in places]
        probes = self._prober.run(trials, self._progress, possible=self._guesses(places))
        for place, probed in zip(places, probes, strict=True):
            self.add(place, probed)
            self._progress.probed(probed.trial.name, *self._tracked.judge(probed.result))

    def _guesses(self, places: list[int]) -> list[Trial]:
        """The probes that may follow these, so that their environments can be installed ahead."""
        following = []
        for guess in product(DECISIVE, repeat=len(places)) if len(places) <= 2 else ():
            guessed = dict(zip(places, guess, strict=True))
            following += next_probes([guessed.get(place, known) for place, known in enumerate(self.verdicts)])
        return [self.trial(place) for place in dict.fromkeys(following)]

    def _needs_a_rerun(self, place: int) -> bool:
        """A fork or a flaky failure can give a false `clean`. A failure that a fresh process showed is trusted."""
        probed, verdict = self.probes[place], self.verdicts[place]
        if probed.result.forked:
            alike = [each.result for at, each in self.probes.items() if self.verdicts[at] == verdict]
            fresh = [result.reason for result in alike if not result.forked]
            is_shown = bool(fresh) if verdict == "reproduced" else probed.result.reason in fresh
            return verdict == "clean" or not is_shown
        is_side = any(place in (found.before, found.after) for found in boundaries(self.verdicts))
        return is_side and verdict == "clean" and not probed.reused and place not in self._rerun

    def _reruns_agree(self) -> bool:
        """Before it answers, the search reruns in fresh processes the probes that could have been wrong."""
        for place in filter(self._needs_a_rerun, grounds(self.verdicts, self.span.yanked)):
            first, verdict = self.probes[place], self.verdicts[place]
            self._rerun.add(place)
            sides = [self.sides_of(found) for found in boundaries(self.verdicts)[:1] if self.span.suspects]
            possible = [
                swaps(*pair, self.span.suspects, self._prober)[0]
                for pair in sides
                if moved_packages(*pair, self.span.suspects)
            ]
            (again,) = self._prober.run([replace(first.trial, reuse="refresh")], self._progress, possible=possible)
            self.add(place, again)
            second, reason = self._tracked.judge(again.result)
            self._progress.probed(first.trial.name, second, f"(run again) {reason}")
            if self.verdicts[place] != verdict:
                self._prober.note_two_verdicts(first.trial.name, first.result, again.result)
                self._forget_forked(first)
                return False
        return True

    def _forget_forked(self, refuted: Probed) -> None:
        """If a fresh process disagrees with one forked run, no forked run counts."""
        if refuted.result.forked:
            self._prober.stop_forking()
            for place in [place for place, probed in self.probes.items() if probed.result.forked]:
                del self.probes[place]
                self.verdicts[place] = None
