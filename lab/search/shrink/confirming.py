"""Runs a finished script as its recipient would: `lab run repro.py` in an empty folder, with no options."""

import shlex
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from lab.backends.base import Backend
from lab.backends.choice import choose_backend
from lab.environments.resolution import Resolver
from lab.failures.failure import Failure
from lab.model.options import RunOptions, Variables, options_for_a_script
from lab.model.repro import Repro, read_repro
from lab.results.folder import draft_folder, publish
from lab.results.record import Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.search.shrink.finder import NoScript, is_same_as_in_job
from lab.search.shrink.variables import JobVariables
from lab.search.strategies.reducing import needed
from lab.support.errors import MachineFault
from lab.support.outputs import write_file
from lab.support.progress import Progress

RERUNS = 3

ScriptText = Callable[[dict[str, str], Result | None], str]
"""Returns the script with these variables in its header, and the versions of this run or else of the job."""


@dataclass(frozen=True)
class Confirmed:
    """A script that has failed in new processes, with the options and the result of its last failing run."""

    content: bytes
    options: RunOptions
    result: Result
    failed_runs: int
    notes: list[str]


@dataclass(frozen=True)
class _Run:
    result: Result
    repro: Repro
    draft: Path
    fails: bool


def job_in_empty_folder(job: Job, name: str, text: str, options: RunOptions, stack: ExitStack) -> tuple[Job, Backend]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-script-", ignore_cleanup_errors=True)))
    work = folder / "work"
    write_file(work / name, text, job.secrets.for_code())
    # In Docker another user reads them.
    work.chmod(0o755)
    (work / name).chmod(0o644)
    alone = Job.of(read_repro(work / name), replace(options, working_folder=str(work)), job.machine)
    return alone, choose_backend(alone.options, alone.wanted, Resolver())


class Confirmer(ExitStack):
    """Finds the variables that a script's header needs, and then runs it RERUNS times."""

    def __init__(self, job: Job, failure: Failure, name: str, text: ScriptText, progress: Progress) -> None:
        super().__init__()
        self._job, self._failure, self._name, self._text, self._progress = job, failure, name, text, progress
        self._variables = JobVariables.of(job)
        self._missed = 0
        """How many runs of the script, as it now is, were clean before the first that failed."""
        given, kept = job.options.env, self._variables.of_the_machine
        of_the_machine = Variables(
            {name: value for name, value in given.given.items() if name in kept},
            {name: value for name, value in given.passed_through.items() if name in kept},
        )
        self._own = replace(options_for_a_script(job.options), env=of_the_machine, card=None)
        # The recipient chooses the hardware too, but code that ran in Docker stays in Docker.
        self._recipients = RunOptions(
            backend="docker" if job.options.backend == "docker" else "auto",
            device="virtual" if job.options.device == "virtual" and job.machine.gpus else "auto",
            env=of_the_machine if job.machine.gpus else Variables(),
        )

    def confirm(self, unpublished: list[str]) -> Confirmed:
        """`unpublished` are packages that the index may lack. One of the same name there could be anyone's."""
        if unpublished:
            return self._with_own_options(f"its {' and '.join(unpublished)} may not be on the package index")
        try:
            first, variables = self._first_failure(self._recipients)
        except MachineFault as fault:
            return self._with_own_options(str(fault).rstrip("."))
        if first.fails:
            return self._rerun(first, variables, self._recipients)
        if self._own.patch:
            return self._with_own_options(f"without the patch it is {first.result.verdict}")
        if first.result.verdict == "untestable" and self._own != self._recipients:
            return self._with_own_options(first.result.reason)
        raise self._no_script("when it was run alone, as its header describes", first.result)

    def _with_own_options(self, why: str) -> Confirmed:
        first, variables = self._first_failure(self._own)
        if not first.fails:
            raise self._no_script("in a new process", first.result)
        confirmed = self._rerun(first, variables, self._own)
        words = self._job.secrets.for_code().hide(shlex.join(self._own.as_words()))
        confirmed.notes.append(f"The script is not shown to fail by itself, as {why}. It fails with {words}.")
        return confirmed

    def _first_failure(self, options: RunOptions) -> tuple[_Run, dict[str, str]]:
        """Find a failing run that needs as few of the user's own variables as possible, or else return the last run."""
        settings, others = self._variables.settings, self._variables.if_needed
        runs: dict[tuple[str, ...], _Run] = {}

        def variables(names: list[str]) -> dict[str, str]:
            return {**settings, **{name: others[name] for name in names}}

        def fails_with(names: list[str]) -> bool:
            if tuple(names) not in runs:
                self._progress.stage(f"Running the script in a new process, 1 of {RERUNS}")
                runs[tuple(names)] = self._run(variables(names), None, options)
            return runs[tuple(names)].fails

        names: list[str] = []
        self._missed = 0
        if not fails_with(names) and runs[()].result.installed and fails_with(list(others)):
            names = needed(fails_with, list(others))
        # A flaky failure may need all RERUNS runs to show.
        for _ in range(RERUNS - 1):
            if runs[tuple(names)].result.verdict == "clean":
                self._missed += 1
                runs[tuple(names)] = self._run(variables(names), None, options)
        return runs[tuple(names)], variables(names)

    def _rerun(self, last: _Run, variables: dict[str, str], options: RunOptions) -> Confirmed:
        """The last run that fails is stored, for `lab pack`."""
        failed_runs = 1
        for number in range(2 + self._missed, RERUNS + 1):
            self._progress.stage(f"Running the script in a new process, {number} of {RERUNS}")
            if (run := self._run(variables, last.result, options)).fails:
                failed_runs, last = failed_runs + 1, run
        own = " and ".join(sorted(variables.keys() - self._variables.settings.keys()))
        notes = [f"The failure needs your value of {own}, so the header has it."] if own else []
        result = publish(last.draft, last.result, last.repro.name)
        return Confirmed(last.repro.content, options, result, failed_runs, notes)

    def _run(self, variables: dict[str, str], earlier: Result | None, options: RunOptions) -> _Run:
        job, backend = job_in_empty_folder(self._job, self._name, self._text(variables, earlier), options, self)
        draft = self.enter_context(draft_folder())
        result = run_job(job, backend, draft, Progress())
        failure = result.failure if result.verdict == "reproduced" else None
        return _Run(result, job.repro, draft, fails=bool(failure and is_same_as_in_job(failure, self._failure)))

    def _no_script(self, how: str, result: Result) -> NoScript:
        why = f"the script did not fail {how}: {result.reason.rstrip('.')}"
        if withheld := self._variables.withheld:
            why += (
                f". It may need {' or '.join(withheld)}, which the lab does not write down. "
                "Give a value that is no secret as --env NAME=VALUE"
            )
        return NoScript(why)
