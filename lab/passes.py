"""Executes a job in a prepared environment, and judges what came out."""

from dataclasses import dataclass, field
from pathlib import Path

from lab.backends.base import Launch, Runtime
from lab.job import Job
from lab.observation import Observation, observe
from lab.progress import Progress
from lab.results.record import Pass
from lab.secrets import HIDDEN
from lab.verdicts import Decision, decide
from lab.vocabulary import Evidence


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    evidence: Evidence | None = None
    seen: Observation | None = None
    passes: tuple[Pass, ...] = ()
    notes: list[str] = field(default_factory=list)


def execute(job: Job, runtime: Runtime, scratch: Path, progress: Progress) -> Outcome:
    progress.stage(f"Running {job.repro.path.name} on {job.device}")
    output = scratch / "run"
    output.mkdir()
    runtime.execute(Launch(job.repro.path, {**job.variables, **job.options.passed_through}, job.timeout, output))
    seen = observe(output, job.timeout)
    shown = {**job.variables, **dict.fromkeys(job.options.passed_through, HIDDEN)}
    record = Pass(name=output.name, exit_code=seen.exit_code, seconds=seen.seconds, variables=shown)
    evidence: Evidence = "gpu" if job.device == "cuda" else "cpu-check" if seen.kernels else "cpu"
    return Outcome(decide(seen, job.expected, job.must_reach), evidence, seen, (record,), seen.notes)
