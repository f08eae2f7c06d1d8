"""Executes a job in a prepared environment: once on a CPU; on a GPU, blocking and then under the sanitizer."""

import json
import re
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from lab.backends.base import EDITS, Launch, Runtime
from lab.failures.sanitizer import SanitizerLog, read_sanitizer_log
from lab.model.vocabulary import Evidence
from lab.results.record import Pass
from lab.run.first_failure import tail
from lab.run.gpu_verdicts import Judgement, after_both_passes, after_one_pass, is_short_of_memory
from lab.run.job import Job
from lab.run.observation import Observation, observe, read_events
from lab.run.verdict import Decision, decide
from lab.support.errors import CannotTest, UsageError
from lab.support.progress import Progress
from lab.support.secrets import HIDDEN

# For the driver to release what an ended process held.
SETTLE_SECONDS = 2

_SANITIZER_VARIABLES = {
    # torch cuts tensors out of large blocks, where an overrun stays in valid memory.
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "TRITON_DISABLE_LINE_INFO": "0",
}
# Expandable segments give false alarms.
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    evidence: Evidence | None = None
    seen: Observation | None = None
    passes: tuple[Pass, ...] = ()
    notes: list[str] = field(default_factory=list)


def execute(job: Job, changed: list[str], runtime: Runtime, scratch: Path, progress: Progress) -> Outcome:
    passes = _Passes(job, changed, runtime, scratch, progress)
    seen = passes.run("run", job.variables)
    decision = decide(seen, job.expected, job.must_reach)
    if job.device == "cuda":
        judgement = _on_a_gpu(job, runtime, passes, seen, decision)
    else:
        judgement = Judgement(decision, "cpu-check" if seen.kernels else "cpu")
    return Outcome(judgement.decision, judgement.evidence, seen, tuple(passes.done), [*seen.notes, *judgement.notes])


def _on_a_gpu(job: Job, runtime: Runtime, passes: "_Passes", seen: Observation, first: Decision) -> Judgement:
    if is_short_of_memory(seen, job.expected):
        reason = "the GPU ran out of memory twice, which is not the bug; free it, or make the script smaller"
        return Judgement(Decision("untestable", reason, seen.failure, lasting=False), "gpu")
    if first.verdict == "untestable" or (first.failure and first.failure.kind in ("hang", "out-of-memory")):
        return Judgement(first, "gpu")
    if job.sanitizer == "none":
        return after_one_pass(first, seen, job.expected, "The sanitizer's pass was turned off")
    if runtime.find_sanitizer() is None:
        return after_one_pass(first, seen, job.expected, "compute-sanitizer is not installed")
    variables = {name: value for name, value in job.variables.items() if name not in _ALLOCATOR_SETTINGS}
    variables |= _SANITIZER_VARIABLES
    notes = []
    if seen.captured_graph:
        del variables["PYTORCH_NO_CUDA_MEMORY_CACHING"]
        notes.append("CUDA graphs need torch's caching allocator, so the sanitizer could miss a small overrun.")
    sanitized = passes.run("sanitizer", variables, job.sanitizer)
    judgement = after_both_passes(first, sanitized, passes.last_sanitizer_log(), job)
    return replace(judgement, notes=[*notes, *judgement.notes])


@dataclass
class _Passes:
    job: Job
    changed: list[str]
    runtime: Runtime
    scratch: Path
    progress: Progress
    done: list[Pass] = field(default_factory=list)

    def run(self, name: str, variables: dict[str, str], sanitizer: str | None = None) -> Observation:
        how = f"under compute-sanitizer {sanitizer}" if sanitizer else f"on {self.job.device}"
        self.progress.stage(f"Running {self.job.repro.command or self.job.repro.path.name} {how}")
        seen = self._once(name, variables, sanitizer)
        if self.job.device == "cuda" and is_short_of_memory(seen, self.job.expected):
            self.progress.stage("The GPU ran out of memory; trying once more")
            time.sleep(SETTLE_SECONDS)
            seen = self._once(f"{name}-again", variables, sanitizer)
        return seen

    def last_sanitizer_log(self) -> SanitizerLog:
        logs = sorted((self.scratch / self.done[-1].name).glob("sanitizer.*.log"))
        return read_sanitizer_log("\n".join(log.read_text(errors="replace") for log in logs))

    def _once(self, name: str, variables: dict[str, str], sanitizer: str | None) -> Observation:
        job, output = self.job, self.scratch / name
        output.mkdir()
        passed, patch = job.options.env.passed_through, job.options.patch
        if patch:
            (output / EDITS).write_text(json.dumps(list(map(asdict, patch.edits))))
            (output / EDITS).chmod(0o644)
        changed = {"LAB_CHANGED": " ".join(self.changed)}
        self.runtime.execute(
            Launch(
                job.repro.path, {**passed, **variables, **changed}, job.timeout, output, sanitizer, bool(patch),
                job.repro.command, job.options.mounts, job.options.network, job.options.working_folder,
            )
        )  # fmt: skip
        _refuse_bad_patch(job, output)
        seen = observe(output, job.timeout, may_not_start=sanitizer is not None, is_command=bool(job.repro.command))
        _refuse_what_did_not_run(job, seen, output)
        logs = {f"process.{pid}.log": process for pid, process in seen.processes.items() if job.repro.command}
        self.done.append(
            Pass(
                name=name,
                exit_code=seen.exit_code,
                seconds=seen.seconds,
                variables={**dict.fromkeys(passed, HIDDEN), **variables},
                sanitizer=sanitizer,
                forked=seen.forked,
                processes=logs,
            )
        )
        return seen


def _refuse_bad_patch(job: Job, output: Path) -> None:
    for event in read_events(output):
        if event["event"] == "bad-patch":
            # A search steps around a release that the patch does not fit.
            if job.options.probed or job.options.commit:
                raise CannotTest(f"the patch does not apply: {event['reason']}", lasting=True)
            raise UsageError(f"The patch does not apply: {event['reason']}.")


def _refuse_what_did_not_run(job: Job, seen: Observation, output: Path) -> None:
    for package, shadow in seen.shadows.items():
        raise UsageError(
            f"{package} was imported from {shadow}, which hides the version under test. "
            "Run from another folder, or take that one off the path."
        )
    # A shell's codes for a program that is not there, or may not be run; and Python's for a missing script or module.
    said = tail(output / "stderr.log").strip().rpartition("\n")[2] if job.repro.command else ""
    by_shell = seen.exit_code in (126, 127) and re.match(r"\S*sh: (?:line )?\d+: (.*)", said)
    by_python = seen.exit_code and re.match(r"\S*python[\d.]*: ((?:can't open file|No module named) .*)", said)
    if complaint := by_shell or by_python:
        raise UsageError(f"The command cannot be started: {complaint[1]}")
