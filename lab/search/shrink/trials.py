"""Runs candidate scripts in the environment of the job that they came from."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from lab.backends.base import Backend, Plan, Runtime
from lab.backends.output import Output
from lab.failures.failure import Failure
from lab.failures.from_guest import failure_of_exception, failure_of_finding
from lab.guest.protocol import EVENTS_FILE, Found, Raised, TestReachedKernel, Unsupported, WorkNotDone
from lab.guest.protocol.calls import STOP_FILE, TRIAL_FILE
from lab.model.cards import CARDS, DEFAULT_CARD
from lab.model.options import options_for_a_script
from lab.model.repro import read_repro
from lab.run.job import Job
from lab.run.passes import prepare_launch
from lab.run.runner import run_job
from lab.support.progress import Progress

# With these, a trial computes no values for a tensor of a million floats.
ADDRESSES_ONLY = {"LAB_HUGE_ELEMENTS": str(1 << 20)}
_POLL_SECONDS = 0.002
_LONGEST_SEARCH_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Outcome:
    """How a candidate ended. With no failure and a reason, it could not be tested."""

    failure: Failure | None = None
    reason: str | None = None
    reached_kernel: bool = False

    @property
    def is_clean(self) -> bool:
        return self.failure is None and self.reason is None


CUT_SHORT = Outcome(reason="a trial crashed, or took too long or too much memory")


RunTrial = Callable[[str], Outcome]
"""Runs the code of a candidate script."""


def for_script(job: Job, script: Path) -> Job:
    """Copy a job with its packages, device and variables, to run another script in an empty folder."""
    (work := script.with_name("work")).mkdir()
    # In Docker another user enters it.
    work.chmod(0o755)
    repro = read_repro(script)
    table = repro.lab.model_copy(update={"env": job.repro.lab.env, "card": job.repro.lab.card})
    header = repro.header.model_copy(update={"tool": repro.header.tool.model_copy(update={"lab": table})})
    options = replace(options_for_a_script(job.options), working_folder=str(work))
    return replace(job, repro=replace(repro, header=header), options=options, capture=None)


def on_the_virtual_gpu(job: Job) -> Job:
    """Replace a real card with the virtual one that is most like it."""
    if job.device != "cuda":
        return job
    real = job.machine.gpus[0].architecture
    alike = (name for name, card in CARDS.items() if "sm{}{}".format(*card.capability) == real)
    return replace(job, device="cpu", options=replace(job.options, device="virtual", card=next(alike, DEFAULT_CARD)))


def run_in_new_process(job: Job, backend: Backend, code: str) -> Outcome:
    """This is slow, but it is the only way on a real card, where a fault leaves the process unusable."""
    with tempfile.TemporaryDirectory(prefix="lab-trial-") as folder:
        script, results = Path(folder, "trial.py"), Path(folder, "result")
        script.write_text(code, encoding="utf-8")
        results.mkdir()
        result = run_job(for_script(job, script), backend, results, Progress())
    if result.verdict == "untestable":
        return Outcome(reason=result.reason)
    return Outcome(result.failure, reached_kernel=bool(result.kernels))


class OneProcess:
    """Runs trials on the virtual GPU, in a process that is started again only if one of them kills it."""

    def __init__(self, job: Job, plan: Plan, runtime: Runtime, scratch: Path, variables: dict[str, str]) -> None:
        self._job, self._plan, self._runtime, self._variables = job, plan, runtime, variables
        self._folders = (scratch / f"process-{number}" for number in count())
        self._folder = scratch
        self._thread: threading.Thread | None = None
        self._fault: Exception | None = None

    def run(self, code: str) -> Outcome:
        if not (self._thread and self._thread.is_alive()):
            self._start()
        assert self._thread is not None
        draft, mailbox = self._folder / "draft", self._folder / TRIAL_FILE
        draft.write_text(code, encoding="utf-8")
        draft.chmod(0o644)
        draft.rename(mailbox)
        while mailbox.exists() and self._thread.is_alive():
            time.sleep(_POLL_SECONDS)
        if self._fault:
            raise self._fault
        output = Output(self._folder)
        (self._folder / EVENTS_FILE).unlink(missing_ok=True)
        if found := output.first(Found):
            return Outcome(failure_of_finding(found))
        if unsupported := output.first(Unsupported) or output.first(WorkNotDone):
            return Outcome(reason=unsupported.reason)
        if mailbox.exists():
            return CUT_SHORT
        raised = next((event for event in output.all(Raised) if event.fate == "fatal"), None)
        failure = failure_of_exception(raised) if raised else None
        return Outcome(failure, reached_kernel=bool(output.first(TestReachedKernel)))

    def stop(self) -> None:
        if self._thread:
            (self._folder / STOP_FILE).touch()
            self._thread.join()

    def _start(self) -> None:
        self._folder = next(self._folders)
        launch = prepare_launch(self._job, self._plan, self._folder, {**self._job.variables, **self._variables})

        def execute() -> None:
            try:
                self._runtime.execute(replace(launch, timeout=_LONGEST_SEARCH_SECONDS))
            except Exception as fault:
                self._fault = fault

        self._thread = threading.Thread(target=execute, daemon=True)
        self._thread.start()


@contextmanager
def one_process(
    job: Job,
    backend: Backend,
    most_seconds: float,
    variables: dict[str, str],
    *,
    most_bytes: int | None = None,
    tunes_afresh: bool = True,
) -> Iterator[RunTrial]:
    """Raises CannotTest if the packages cannot be had, or cannot use the virtual GPU."""
    with tempfile.TemporaryDirectory(prefix="lab-trials-", ignore_cleanup_errors=True) as scratch:
        server = Path(scratch, "serve.py")
        call = f"serve({most_seconds}, {most_bytes=}, {tunes_afresh=})"
        server.write_text(f"from _lab_guest.capture.trials import serve\n\n{call}\n")
        job = for_script(on_the_virtual_gpu(job), server)
        plan = backend.plan(job.wanted, Progress())
        job = replace(job, options=replace(job.options, device="virtual")).with_torch(plan.torch)
        with backend.prepare(plan, Progress()) as runtime:
            trials = OneProcess(job, plan, runtime, Path(scratch), variables)
            try:
                yield trials.run
            finally:
                trials.stop()
