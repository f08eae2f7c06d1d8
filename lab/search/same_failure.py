"""Only one failure counts in a search: the one that `expect` describes, or else the first that was seen."""

from lab.failures.failure import Failure
from lab.model.header import Expectation
from lab.model.vocabulary import Verdict
from lab.results.record import Result
from lab.results.searches import Probe
from lab.search.prober import Probed


class SameFailure:
    def __init__(self, expected: Expectation, held: Failure | None = None) -> None:
        self._is_described = expected != Expectation()
        self._held = held
        self.seen: Failure | None = None

    def judge(self, result: Result) -> tuple[Verdict, str]:
        """The result's verdict and reason, as the search counts them."""
        test = self._held.test if self._held else None
        if test and result.passed_tests is not None and test not in result.passed_tests:
            return "untestable", f"it skipped {test}, which is the test that fails"
        if result.verdict != "reproduced" or result.failure is None:
            return result.verdict, result.reason
        self._held = self._held or result.failure
        if not self._is_described and _traits(result.failure) != _traits(self._held):
            return "other-failure", f"not the failure that was seen first: {result.reason}"
        self.seen = self.seen or result.failure
        return result.verdict, result.reason

    def record(self, probed: Probed, *, yanked: bool = False) -> Probe:
        verdict, reason = self.judge(probed.result)
        return Probe(
            version=probed.trial.name,
            verdict=verdict,
            reason=reason,
            evidence=probed.result.evidence,
            installed=probed.result.installed,
            yanked=yanked,
            reused=probed.reused,
            forked=probed.result.forked,
            folder=probed.folder,
        )


def _traits(failure: Failure) -> tuple[str | None, ...]:
    """A bug's wording and line numbers change between releases, and a hang is caught somewhere else each time."""
    return failure.kind, failure.exception, None if failure.kind == "hang" else failure.site
