"""Executes a job in a prepared environment: on a GPU, blocking and then under the sanitizer.

Without one it runs once, and again where something that the virtual GPU has made up could have decided the verdict.
"""

import json
import re
import time
from dataclasses import asdict, replace
from pathlib import Path

from lab.backends.base import EDITS, Launch, Plan, Runtime
from lab.backends.output import Output
from lab.environments.pins import name_of
from lab.guest.protocol import ACCEPTED_FILE, PROCESS_LOG, STDERR_FILE, BadPatch, GraphCaptured, GuardedImport
from lab.run.job import Job
from lab.run.live_count import live_count
from lab.run.made_up import OTHER_STAND_INS, has_made_up_routing
from lab.run.observation import Observation, observe
from lab.run.verdict import (
    Decision,
    after_another_stand_in,
    after_skewed_routing,
    after_unblocking,
    decide,
    is_short_of_gpu_memory,
    may_hang_from_blocking,
    wants_other_stand_ins,
    wants_the_sanitizer,
    with_balanced_routing,
)
from lab.support.errors import CannotTest, UsageError
from lab.support.progress import Progress
from lab.support.secrets import HIDDEN

# For the driver to release what an ended process held.
SETTLE_SECONDS = 2

# Expandable segments give false alarms.
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SHELL_CANNOT_START = re.compile(r"\S*sh: (?:line )?\d+: (.*)")
_PYTHON_CANNOT_START = re.compile(r"\S*python[\d.]*: ((?:can't open file|No module named|Error while finding) .*)")


class Passes:
    """Runs a job's passes, and keeps what was seen in each."""

    def __init__(self, job: Job, plan: Plan, runtime: Runtime, scratch: Path, progress: Progress) -> None:
        self._job, self._plan, self._runtime, self._scratch, self._progress = job, plan, runtime, scratch, progress
        self.done: list[Observation] = []
        self.counted: list[Observation] = []
        """The pass that decided, and then the sanitizer's."""

    def run(self) -> Decision:
        job = self._job
        first = self._run_with_retry("run", job.variables)
        if may_hang_from_blocking(job, self._plan, first):
            unblocked = self._run_with_retry("run-unblocked", {**job.variables, "CUDA_LAUNCH_BLOCKING": "0"})
            return after_unblocking(job, self._plan, unblocked)
        sanitized = None
        if wants_the_sanitizer(job, self._plan, first) and self._runtime.find_sanitizer():
            sanitized = self._run_with_retry("sanitizer", _sanitized(job, first), job.sanitizer)
        decision = self._confirmed(decide(job, self._plan, first, sanitized), first)
        if has_made_up_routing(first) and decision.verdict == "clean":
            self._job = replace(job, has_skewed_routing=True)
            skewed = self._run_with_retry("run-skewed", job.variables)
            return after_skewed_routing(self._confirmed(decide(self._job, self._plan, skewed), skewed))
        return with_balanced_routing(decision) if has_made_up_routing(first) else decision

    def _confirmed(self, decision: Decision, seen: Observation) -> Decision:
        """A verdict stands only if it does not depend on a made-up number."""
        for name, number in zip(("run-low-stand-in", "run-high-stand-in"), OTHER_STAND_INS, strict=True):
            if wants_other_stand_ins(decision, seen):
                self._progress.stage(f"Running it again, with {number:.2g} for each missing value")
                again = self._run_once(replace(self._job, stand_in=number), name, self._job.variables, None)
                decision = after_another_stand_in(decision, seen, again)
        return decision

    def _run_with_retry(self, name: str, variables: dict[str, str], sanitizer: str | None = None) -> Observation:
        job = self._job
        how = f"under compute-sanitizer {sanitizer}" if sanitizer else f"on {job.device}"
        if job.virtual_gpu:
            how = f"on a virtual {job.virtual_gpu.upper()}"
        if name == "run-unblocked":
            how += " again, without blocking launches"
        if job.has_skewed_routing:
            how += " again, with skewed routing"
        self._progress.stage(f"Running {job.repro.command or job.repro.path.name} {how}")
        seen = self._run_once(job, name, variables, sanitizer)
        if is_short_of_gpu_memory(job, seen.failures):
            self._progress.stage("The GPU ran out of memory; trying once more")
            time.sleep(SETTLE_SECONDS)
            seen = self._run_once(job, f"{name}-again", variables, sanitizer)
        self.counted = [*self.counted, seen] if sanitizer else [seen]
        return seen

    def _run_once(self, job: Job, name: str, variables: dict[str, str], sanitizer: str | None) -> Observation:
        folder = self._scratch / name
        launch = prepare_launch(job, self._plan, folder, variables, sanitizer)
        with live_count(folder, self._progress):
            self._runtime.execute(launch)
        output = Output(folder)
        _refuse_bad_patch(job, output)
        seen = observe(job, output, {**dict.fromkeys(_passed_through(job, sanitizer), HIDDEN), **variables}, sanitizer)
        _refuse_shadows(output)
        if job.repro.command:
            _refuse_what_could_not_start(seen)
        self.done.append(seen)
        return seen


def prepare_launch(
    job: Job, plan: Plan, folder: Path, variables: dict[str, str], sanitizer: str | None = None
) -> Launch:
    """Make the output folder, with what the guest expects to find there."""
    folder.mkdir()
    patch = job.options.patch
    if patch:
        edits = [asdict(edit) for edit in patch.edits if edit.old_path not in plan.wanted.patched_by_builds]
        (folder / EDITS).write_text(json.dumps({"edits": edits, "has_built_some": len(edits) < len(patch.edits)}))
        (folder / EDITS).chmod(0o644)
    if job.accepted:
        (folder / ACCEPTED_FILE).write_text("\n".join(job.accepted), encoding="utf-8")
        (folder / ACCEPTED_FILE).chmod(0o644)
    return Launch(
        script=job.repro.path,
        variables={**_passed_through(job, sanitizer), **variables},
        settings=replace(job.settings, changed_packages=_guarded(plan), is_sanitized=bool(sanitizer)),
        timeout=job.timeout,
        output=folder,
        sanitizer=sanitizer,
        is_patched=bool(patch),
        command=job.repro.command,
        mounts=job.options.mounts,
        network=job.options.network,
        working_folder=job.options.working_folder,
    )


def _passed_through(job: Job, sanitizer: str | None) -> dict[str, str]:
    left_out = _ALLOCATOR_SETTINGS if sanitizer else ()
    return {name: value for name, value in job.options.env.passed_through.items() if name not in left_out}


def _sanitized(job: Job, first: Observation) -> dict[str, str]:
    """The variables of the sanitizer's pass."""
    variables = {name: value for name, value in job.variables.items() if name not in _ALLOCATOR_SETTINGS}
    variables["TRITON_DISABLE_LINE_INFO"] = "0"
    # torch cuts tensors out of large blocks, where an overrun stays in valid memory. But CUDA graphs need that.
    if not first.output.all(GraphCaptured):
        variables["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    return variables


def _guarded(plan: Plan) -> list[str]:
    """The packages that must be imported from where the lab has put them."""
    overlay = plan.resolution.pins if plan.resolution and plan.is_users_own and plan.wanted.locked else ()
    return sorted({*map(name_of, plan.wanted.changes), *overlay})


def _refuse_bad_patch(job: Job, output: Output) -> None:
    if bad := output.first(BadPatch):
        # A search steps around a release that the patch does not fit.
        if job.options.probed or job.options.commit:
            raise CannotTest(f"the patch does not apply: {bad.reason}", cacheable=True)
        raise UsageError(f"The patch does not apply: {bad.reason}.")


def _refuse_shadows(output: Output) -> None:
    for imported in output.all(GuardedImport):
        if imported.shadow:
            raise UsageError(
                f"{imported.package} was imported from {imported.shadow}, which hides the version under test. "
                "Run from another folder, or take that one off the path."
            )


def _refuse_what_could_not_start(seen: Observation) -> None:
    output = seen.output
    # These are a shell's codes for a program that is not there, or may not be run.
    complaints = [_SHELL_CANNOT_START.match(output.last_line(STDERR_FILE))] if seen.exit_code in (126, 127) else []
    for process in seen.processes:
        if process.role == "leader" and process.has_failed:
            complaints.append(_PYTHON_CANNOT_START.match(output.last_line(PROCESS_LOG.format(pid=process.pid))))
    if complaint := next(filter(None, complaints), None):
        raise UsageError(f"The command cannot be started: {complaint[1]}")
