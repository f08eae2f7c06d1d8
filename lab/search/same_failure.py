"""Only one failure counts in a search: the one that `expect` describes, or else the first that was seen."""

from lab.failures.failure import Failure
from lab.header import Expectation
from lab.results.record import Result
from lab.vocabulary import Verdict


class SameFailure:
    def __init__(self, expected: Expectation) -> None:
        self._is_described = expected != Expectation()
        self.first: Failure | None = None

    def judge(self, result: Result) -> tuple[Verdict, str]:
        """The result's verdict and reason, as the search counts them."""
        if result.verdict != "reproduced" or result.failure is None:
            return result.verdict, result.reason
        self.first = self.first or result.failure
        if self._is_described or _traits(result.failure) == _traits(self.first):
            return result.verdict, result.reason
        return "other-failure", f"not the failure that was seen first: {result.reason}"


def _traits(failure: Failure) -> tuple[str | None, ...]:
    """A bug's wording and line numbers change between releases, and a hang is caught somewhere else each time."""
    return failure.kind, failure.exception, None if failure.kind == "hang" else failure.site
