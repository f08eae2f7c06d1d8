"""Gives each test of a suite its outcome, and says in words what the outcomes have in common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lab.failures.failure import Finding
from lab.guest.protocol import MOST_RELAUNCHES
from lab.results.suites import CaseResult, Outcome, SuiteCounts
from lab.run.job import Job
from lab.run.suite import Case, Suite

# The notes name this many reasons for not checking a test, and this many tests that were run again alone.
MOST_NOTED = 5


def results_of(suite: Suite, job: Job, failures: Sequence[Finding]) -> list[CaseResult]:
    """`failures` are all those of the run, whether they count or not."""
    telling: dict[str, tuple[Finding | None, str]] = {}
    for failure in sorted(failures, key=lambda each: (not job.counts(each), _may_go_on(each), not each.is_finding)):
        headlines = dict(failure.headlines)
        for test in failure.tests:
            telling.setdefault(test, (failure, headlines.get(test, failure.headline)))
    return [_result_of(test, case, *telling.get(test, (None, "")), job) for test, case in suite.cases.items()]


def counts_of(results: Sequence[CaseResult]) -> SuiteCounts:
    counts: Counter[str] = Counter(result.outcome for result in results)
    return SuiteCounts(**{outcome: counts[outcome] for outcome in SuiteCounts.model_fields})


def notes_on(results: Sequence[CaseResult], suite: Suite) -> Iterator[str]:
    reasons = Counter(result.reason for result in results if result.outcome == "untestable")
    for reason, count in reasons.most_common(MOST_NOTED):
        yield f"{tests_were(count)} not checked: {reason}"
    if len(reasons) > MOST_NOTED:
        yield f"tests.json has {len(reasons) - MOST_NOTED:,} more reasons why tests were not checked."
    if early := sum(result.outcome == "failed" and not (result.counts or result.reached_kernel) for result in results):
        yield f"{early:,} of the failed tests reached no kernel."
    rerun = [result for result in results if result.alone]
    for result in sorted(rerun, key=lambda result: result.alone == "failed")[:MOST_NOTED]:
        if result.alone == "failed":
            yield f"{result.id} spoilt the CUDA context. It fails alone too, so it is a culprit."
        else:
            yield f"{result.id} met a spoilt CUDA context. It passes alone, so it may be the victim of an earlier test."
    if len(rerun) > MOST_NOTED:
        yield f"tests.json has {len(rerun) - MOST_NOTED:,} more tests that were run again alone."
    if len(suite.relaunches) == MOST_RELAUNCHES:
        yield f"The command was started again {MOST_RELAUNCHES} times, which is the limit."


def tests_were(count: int) -> str:
    return "1 test was" if count == 1 else f"{count:,} tests were"


def _result_of(test: str, case: Case, failure: Finding | None, headline: str, job: Job) -> CaseResult:
    outcome, reason = _outcome_of(case, failure, headline, job)
    # Only a failure that counts says more than that some of the test's work never ran.
    if case.work_not_done and outcome != "untestable" and not (outcome == "failed" and _failure_counts(failure, job)):
        outcome, reason = "untestable", case.work_not_done
    ended = case.ended
    failure = failure if outcome == "failed" else None
    counts = outcome == "failed" and _failure_counts(failure, job)
    return CaseResult(
        id=test,
        outcome=outcome,
        reason=reason,
        kind=failure.kind if failure else None,
        counts=not job.accepts_unchecked(test) if outcome == "untestable" else counts,
        reached_kernel=case.reached_kernel,
        alone=case.alone,
        seconds=ended.seconds if ended else case.overdue.limit if case.overdue else 0,
        parameters=ended.parameters if ended else {},
        detail=ended.detail if ended and outcome == "failed" else "",
    )


def _may_go_on(failure: Finding) -> bool:
    """An accepted over-read or race does not end its test, and must not hide what became of the rest."""
    return failure.accepted and failure.found_by == "checker"


def _failure_counts(failure: Finding | None, job: Job) -> bool:
    return job.counts(failure) if failure else not job.options.findings_only


def _outcome_of(case: Case, failure: Finding | None, headline: str, job: Job) -> tuple[Outcome, str]:
    if failure and _may_go_on(failure):
        outcome, reason = _outcome_of(case, None, "", job)
        return outcome, headline if outcome == "failed" else reason
    if failure and failure.is_kernel_fault:
        return "failed", headline
    if case.why_unsupported:
        return "untestable", case.why_unsupported
    if failure:
        if trouble := job.trouble_behind(failure):
            return "untestable", f"{trouble.cause}: {headline}"
        if failure.during_import or failure.exception == "ModuleNotFoundError":
            return "untestable", f"an import failed: {headline}"
        return "failed", headline
    if case.overdue:
        return "untestable", f"it passed the limit of {case.overdue.limit:g} s; raise --test-timeout"
    if case.is_cut_short:
        return "untestable", "its process ended before the test did; the machine may be short of memory"
    if case.ended is None:
        return "untestable", "the run ended before it began"
    return case.ended.outcome, case.ended.detail.strip().rpartition("\n")[2]
