"""`--flaky`: runs versions again and again, as the odds advise."""

from lab.model.vocabulary import DECISIVE
from lab.results.searches import Probe
from lab.search.bisect_driver import BisectDriver
from lab.search.prober import Probed, Prober
from lab.search.search_range import SearchRange
from lab.search.strategies.flaky import CONFIDENCE, MOST_RUNS, Odds
from lab.search.tracked_failure import TrackedFailure
from lab.support.progress import Progress


class FlakyDriver(BisectDriver):
    """Drives a search with --flaky. It keeps to the first failure that it sees, since the odds already rest on that."""

    def __init__(self, span: SearchRange, prober: Prober, tracked: TrackedFailure, progress: Progress) -> None:
        super().__init__(span, prober, tracked, progress)
        self.odds = Odds(len(span.versions))
        self.samples: list[Probed] = []

    def finish(self, *, scan: bool = False) -> None:
        self._progress.searching(f"{self._prober.repro.name}: {self.span.title}", self.span.versions)
        while (place := self.odds.next_place()) is not None:
            for probed in self._prober.run([self.trial(place)] * self._prober.width, self._progress):
                verdict, reason = self._tracked.judge(probed.result)
                self.odds.record(place, verdict == "reproduced" if verdict in DECISIVE else None)
                self.samples.append(probed)
                if self.verdicts[place] not in DECISIVE or (self.verdicts[place], verdict) == DECISIVE:
                    self.probes[place], self.verdicts[place] = probed, verdict
                self._progress.probed(probed.trial.name, verdict, reason)
        self._keep_what_is_believed()

    def counted(self, place: int, probe: Probe) -> Probe:
        runs, failures = self.odds.runs[place], self.odds.failures[place]
        reason = probe.reason
        if runs:
            reason = f"{failures} of {runs} runs failed" + (f": {reason}" if failures else "")
        return probe.model_copy(update={"runs": runs, "failures": failures, "reason": reason})

    def _keep_what_is_believed(self) -> None:
        """Drop the verdicts that the odds do not support, since a flaky version can pass a few runs."""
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
