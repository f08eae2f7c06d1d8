"""The one way through: a repro, run in an environment, gives a result."""

import datetime
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lab import __version__
from lab.backends.base import Backend, Plan
from lab.backends.choice import choose_backend
from lab.environments.pins import name_of, write_pins
from lab.environments.resolution import Resolver
from lab.model.machine import require_hardware, this_machine
from lab.model.options import RunOptions
from lab.model.repro import Repro
from lab.results.folder import draft_folder, publish, write_result
from lab.results.record import PATCH_FILE, REQUIRES_FILE, Request, Result
from lab.run.job import Job
from lab.run.notes import beyond_the_folder, differences, why_not_as_asked
from lab.run.passes import Outcome, execute
from lab.run.verdict import Decision
from lab.support.errors import CannotTest
from lab.support.progress import Progress, Transcript
from lab.support.secrets import HIDDEN


def run_repro(repro: Repro, options: RunOptions, progress: Progress) -> Result:
    """`lab run`: one job, in a new folder of `results/runs/`."""
    job = Job.of(repro, options, this_machine())
    backend = choose_backend(job.options, job.wanted, Resolver())
    with draft_folder() as draft:
        return publish(draft, run_job(job, backend, draft, progress), repro.name)


def run_job(
    job: Job, backend: Backend, folder: Path, progress: Progress, on_start: Callable[[Plan], None] = lambda _: None
) -> Result:
    transcript = Transcript(progress)
    plan = None
    with tempfile.TemporaryDirectory(prefix="lab-run-", ignore_cleanup_errors=True) as scratch:
        try:
            require_hardware(job.device, job.repro.lab, job.machine)
            plan = backend.plan(job.wanted, transcript)
            with backend.prepare(plan, transcript) as runtime:
                on_start(plan)
                outcome = execute(job, _guarded(plan), runtime, Path(scratch), progress)
        except CannotTest as obstacle:
            outcome = Outcome(Decision("untestable", str(obstacle), lasting=obstacle.lasting))
        if plan and outcome.seen and (wrong := why_not_as_asked(job, plan, outcome.seen)):
            outcome = replace(outcome, decision=Decision("untestable", wrong, lasting=False))
        files = _files(job, plan, outcome, transcript, Path(scratch))
        return write_result(folder, _result(job, backend, plan, outcome), files, job.secrets)


def _guarded(plan: Plan) -> list[str]:
    """The packages that must be imported from where the lab has put them."""
    overlay = plan.resolution.pins if plan.resolution and plan.is_users_own and plan.wanted.locked else ()
    return sorted({*map(name_of, plan.wanted.changes), *overlay})


def _result(job: Job, backend: Backend, plan: Plan | None, outcome: Outcome) -> Result:
    seen, is_clean = outcome.seen, outcome.decision.verdict == "clean"
    changed = set(map(name_of, (plan or job).wanted.changes))
    return Result(
        **heading_of(job),
        verdict=outcome.decision.verdict,
        reason=outcome.decision.reason,
        evidence=outcome.evidence,
        backend=backend.name,
        device=job.device,
        failure=outcome.decision.failure,
        notes=(*outcome.notes, *(differences(job, plan, seen) if plan and seen else ())),
        python=seen.python if seen else None,
        packages=seen.packages if seen else {},
        image=plan.image if plan else None,
        resolved_as_of=plan.resolution.day if plan and plan.resolution else None,
        kernels=seen.kernels if seen else {},
        passes=outcome.passes,
        stacks=tuple(seen.stacks) if seen else (),
        beyond_its_folder=tuple(beyond_the_folder(job, seen)),
        repositories={name: url for name, url in seen.repositories.items() if name in changed} if seen else {},
        passed_tests=tuple(seen.passed_tests) if seen and seen.skipped_tests and is_clean else None,
        reusable=outcome.decision.lasting and not (seen and seen.used_local_files),
    )


def heading_of(job: Job) -> dict[str, Any]:
    """The fields that a run's result and a search's have in common."""
    lab = job.repro.lab
    request = Request(
        script=_script_name(job),
        title=lab.title,
        report=lab.report,
        environment=lab.environment,
        with_packages=job.options.all_changes,
        without=job.options.without,
        expect=job.expected,
        must_reach=job.must_reach,
        timeout=job.timeout,
        dependencies=job.repro.header.dependencies,
        variables={**dict.fromkeys(job.options.env.passed_through, HIDDEN), **job.options.env.given},
        sanitizer=job.options.sanitizer,
        launch_blocking=not job.options.no_launch_blocking,
        command=job.repro.command,
        indexes=job.options.indexes,
        patch=job.options.patch.name if job.options.patch else None,
    )
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    return {
        "lab_version": __version__,
        "created": now,
        "repro": job.repro.name,
        "request": request,
        "machine": job.machine,
    }


def inputs_of(job: Job) -> dict[str, bytes | Path]:
    patch = job.options.patch
    return {_script_name(job): job.repro.content, **({PATCH_FILE: patch.text.encode()} if patch else {})}


def _files(
    job: Job, plan: Plan | None, outcome: Outcome, transcript: Transcript, scratch: Path
) -> dict[str, bytes | Path]:
    files = inputs_of(job)
    if plan and plan.resolution and not plan.is_users_own:
        files["requirements.txt"] = write_pins(plan.resolution.pins).encode()
    elif outcome.seen:
        pins = (f"{name}=={version}\n" for name, version in sorted(outcome.seen.packages.items()))
        files["requirements.txt"] = "".join(pins).encode()
    if job.options.locked and outcome.seen:
        files[REQUIRES_FILE] = "".join(f"{line}\n" for line in outcome.seen.requires).encode()
    if transcript.lines:
        files["install.log"] = "\n".join([*transcript.lines, ""]).encode()
    named = {log for each in outcome.passes for log in each.processes}
    for log in scratch.glob("*/*.log"):
        if log.is_file() and (log.name in ("stdout.log", "stderr.log", *named) or log.stat().st_size):
            files[str(log.relative_to(scratch))] = log
    return files


def _script_name(job: Job) -> str:
    return f"{job.repro.name}.{'sh' if job.repro.command else 'py'}"
