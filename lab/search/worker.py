"""One probe in a process of its own, here or on a cluster's worker: a task in, a run and its files out."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lab.backends.choice import choose_backend
from lab.environments.resolution import Resolver
from lab.model.machine import this_machine
from lab.model.options import RunOptions
from lab.model.repro import Repro, read_repro
from lab.run.failures import OUTSIDE_SIGNALS
from lab.run.job import Job
from lab.search.stored_verdicts import Reuse, Run, run_or_recall
from lab.support.errors import LabError, MachineFault
from lab.support.progress import Progress


@dataclass(frozen=True)
class Task:
    """All that a worker needs to run one probe."""

    repro: Repro
    options: RunOptions
    reuse: Reuse
    folder: Path
    """Where its files go, on the search's own machine."""


Answer = tuple[Run, dict[str, bytes]]


def in_a_process(
    task: Task, variables: Mapping[str, str] = {}, started: Callable[[subprocess.Popen[bytes]], None] = lambda _: None
) -> Answer:
    """The process ends its script and itself when its input closes, as it does if this one dies."""
    command, pipe = [sys.executable, "-c", f"from {__name__} import main; main()"], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env={**os.environ, **variables}, process_group=0
    ) as process:
        started(process)
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            answer: Answer | LabError = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise MachineFault("A worker was lost.") from None
    if isinstance(answer, LabError):
        raise answer
    return answer


def main() -> None:
    task: Task = pickle.load(sys.stdin.buffer)

    def stop_at_end_of_input() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    answer: Answer | LabError
    try:
        answer = _answer(task)
    except OSError as error:
        answer = MachineFault(f"A worker failed: {error}")
    except LabError as error:
        answer = error
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pickle.dump(answer, sys.stdout.buffer)


def _answer(task: Task) -> Answer:
    with tempfile.TemporaryDirectory(prefix="lab-worker-") as scratch:
        job, folder = Job.of(_at_hand(task.repro, Path(scratch)), task.options, this_machine()), Path(scratch, "run")
        run = run_or_recall(job, choose_backend(job.options, job.wanted, Resolver()), folder, task.reuse, Progress())
        # A cluster that takes a worker away signals all its processes.
        if any(-(each.exit_code or 0) in OUTSIDE_SIGNALS for each in run.result.passes):
            raise MachineFault("A worker's script was killed from outside. It may be short of memory.")
        return run, {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _at_hand(repro: Repro, folder: Path) -> Repro:
    """The repro at its own path if this machine has the same file there, and otherwise a copy in the folder."""
    if repro.command:
        if not repro.path.parent.is_dir():
            raise LabError(f"A command runs in {repro.path.parent}, and a worker has no such folder.")
        os.chdir(repro.path.parent)
        return repro
    path = repro.path
    if not (path.is_file() and path.read_bytes() == repro.content):
        (path := folder / path.name).write_bytes(repro.content)
    return replace(read_repro(path), content=repro.content)
