"""One verdict from the two passes on a GPU."""

from dataclasses import dataclass, field

from lab.failures.failure import Failure, site_of
from lab.failures.kinds import STICKY
from lab.failures.sanitizer import NO_CUDA_CALL, SanitizerLog
from lab.model.header import Expectation
from lab.model.vocabulary import Evidence
from lab.run.job import Job
from lab.run.observation import Observation
from lab.run.verdict import Decision, decide, judge_failure


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    evidence: Evidence
    notes: list[str] = field(default_factory=list)


def is_short_of_memory(seen: Observation, expected: Expectation) -> bool:
    return seen.failure is not None and seen.failure.kind == "out-of-memory" != expected.kind


def after_one_pass(first: Decision, seen: Observation, expected: Expectation, why_one: str) -> Judgement:
    if first.verdict == "clean" and expected.kind == "race":
        return Judgement(Decision("untestable", "only compute-sanitizer's racecheck can see a race"), "gpu")
    notes = [f"{why_one}, so an overrun that does not crash goes unseen."]
    if first.verdict == "clean" and not seen.started_cuda:
        notes.append("The script's own process never loaded CUDA.")
    return Judgement(first, "gpu", notes)


def after_both_passes(first: Decision, seen: Observation, log: SanitizerLog, job: Job) -> Judgement:
    second = _second_pass(seen, log, job)
    if second.decision.verdict == "reproduced" and (second.evidence == "sanitizer" or first.verdict != "reproduced"):
        return second
    if first.verdict == "clean":
        return second
    if second.decision.verdict == "clean":
        return Judgement(first, "gpu", ["Under compute-sanitizer the script ended, and nothing was found."])
    return Judgement(first, "gpu", [f"In the second pass, {second.decision.reason}"] * (second.decision != first))


def _second_pass(seen: Observation, log: SanitizerLog, job: Job) -> Judgement:
    if log.finding:
        return Judgement(judge_failure(_with_python_stack(log.finding, seen), job.expected), "sanitizer")
    failure = seen.failure
    if failure and _is_the_scripts_own(failure, job.expected):
        return Judgement(judge_failure(failure, job.expected), "gpu", ["compute-sanitizer did not locate the failure."])
    if log.doubts == (NO_CUDA_CALL,) and seen.reached_end and not seen.started_cuda:
        return Judgement(Decision("clean", "the script ran to its end"), "cpu")
    if seen.exit_code is None:
        doubt = f"it was still running after {job.timeout:g} s; it is slow, so raise --timeout"
    elif failure and failure.exception:
        doubt = failure.headline
    elif log.doubts:
        doubt = log.doubts[0]
    elif (alone := decide(seen, job.expected, job.must_reach)).verdict != "clean":
        doubt = alone.reason
    elif job.expected.kind == "race" and job.sanitizer != "racecheck":
        doubt = f"{job.sanitizer} cannot see a race"
    else:
        return Judgement(Decision("clean", f"{alone.reason}; {job.sanitizer} found nothing"), "sanitizer")
    return Judgement(Decision("untestable", f"compute-sanitizer did not check the run: {doubt}", lasting=False), "gpu")


def _is_the_scripts_own(failure: Failure, expected: Expectation) -> bool:
    """The sanitizer is slow, needs memory and sets the exit code, so some failures may be its doing."""
    if failure.kind in STICKY:
        return True
    if failure.kind in ("hang", "out-of-memory") or (failure.kind == "exception" and failure.exception is None):
        return False
    return expected != Expectation() and failure.matches(expected)


def _with_python_stack(finding: Failure, seen: Observation) -> Failure:
    """Older sanitizers print no Python frames. With blocking launches, the script's error has the same stack."""
    if finding.site or seen.failure is None or seen.failure.kind not in STICKY:
        return finding
    frames = seen.failure.frames or finding.frames
    return finding.model_copy(update={"frames": frames, "site": site_of(frames)})
