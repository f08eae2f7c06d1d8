"""`--flaky`: a walk that runs versions again and again, as the odds advise."""

from lab.model.vocabulary import DECISIVE
from lab.results.searches import Probe
from lab.search.bisect_driver import BisectDriver
from lab.search.prober import Probed, Prober
from lab.search.same_failure import SameFailure
from lab.search.search_range import SearchRange
from lab.search.strategies.flaky import CONFIDENCE, MOST_RUNS, Odds
from lab.support.progress import Progress


class FlakyDriver(BisectDriver):
    def __init__(self, line: SearchRange, prober: Prober, same: SameFailure, progress: Progress) -> None:
        super().__init__(line, prober, same, progress)
        self.odds = Odds(len(line.versions))
        self.samples: list[Probed] = []

    def finish(self, *, scan: bool = False) -> None:
        self._progress.searching(f"{self._prober.repro.name}: {self.line.title}", self.line.versions)
        while (place := self.odds.next_place()) is not None:
            for probed in self._prober.run([self.trial(place)] * self._prober.width, self._progress):
                verdict, reason = self._same.judge(probed.result)
                self.odds.record(place, verdict == "reproduced" if verdict in DECISIVE else None)
                self.samples.append(probed)
                if self.verdicts[place] not in DECISIVE or (self.verdicts[place], verdict) == DECISIVE:
                    self.know(place, probed)
                self._progress.probed(probed.trial.name, verdict, reason)
        self._keep_what_is_believed()

    def counted(self, place: int, probe: Probe) -> Probe:
        runs, failures = self.odds.runs[place], self.odds.failures[place]
        reason = f"{failures} of {runs} runs failed" + f": {probe.reason}" * bool(failures) if runs else probe.reason
        return probe.model_copy(update={"runs": runs, "failures": failures, "reason": reason})

    def _keep_what_is_believed(self) -> None:
        """A few lucky runs do not make a version clean."""
        belief = self.odds.belief()
        found, is_sure = belief.boundary, belief.confidence >= CONFIDENCE
        if not is_sure and sum(self.odds.runs) >= MOST_RUNS:
            self._prober.notes.append(f"After {MOST_RUNS} runs, no answer is more than {belief.confidence:.0%} likely.")
        if is_sure and not any(self.odds.failures):
            self._prober.notes.append("No run failed. A failure in fewer than one run of ten could have been missed.")
        for place, verdict in enumerate(self.verdicts):
            is_good = (place >= found.after) == found.is_fix if found else not any(self.odds.failures)
            if verdict in DECISIVE and not (is_sure and (verdict == "reproduced" or is_good)):
                del self.probes[place]
                self.verdicts[place] = None
