"""Runs a search's probes through the one runner, and keeps each one's folder under the search's own."""

import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.backends.base import Backend
from lab.backends.choice import choose_backend
from lab.backends.forking import ForkingBackend
from lab.backends.venv import VenvBackend
from lab.environments.pins import Pins, read_pins
from lab.environments.resolution import Resolver
from lab.errors import CannotTest
from lab.job import Job
from lab.machine import require_hardware, this_machine
from lab.options import RunOptions, SearchOptions
from lab.progress import Progress
from lab.repro import Repro
from lab.results.folder import folder_name
from lab.results.record import Result
from lab.running import heading_of, run_job
from lab.search.stored import forget_run, recall_run, store_run, verdict_key
from lab.vocabulary import DECISIVE


@dataclass(frozen=True)
class Trial:
    name: str
    options: RunOptions


@dataclass(frozen=True)
class Probed:
    trial: Trial
    result: Result
    folder: str
    """Within the search's."""
    reused: bool


class Prober:
    def __init__(
        self, repro: Repro, options: RunOptions, search: SearchOptions, resolver: Resolver, folder: Path
    ) -> None:
        self.repro, self.options, self.folder = repro, options, folder
        self._search = search
        self._machine = this_machine()
        self.job = Job.of(repro, options, self._machine)
        self.backend = choose_backend(self.job, resolver)
        self._forking = None
        if isinstance(self.backend, VenvBackend) and self.job.device != "cuda" and search.shortcuts:
            self._forking = ForkingBackend(self.backend)
        self._prepared: set[str] = set()
        self._preparing = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> "Prober":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self.stop_forking()

    def stop_forking(self) -> None:
        if self._forking:
            self._forking.close()
        self._forking = None

    def run(
        self, trials: Sequence[Trial], progress: Progress, *, plainly: bool = False, likely_next: Sequence[Trial] = ()
    ) -> Iterator[Probed]:
        """One script at a time, since two could collide on a port or a file. Only installs overlap."""
        for number, trial in enumerate(trials):
            progress.probing(trial.name)
            yield self._probe(trial, progress, plainly, [*trials[number + 1 :], *likely_next][:2])

    def common_facts(self, probes: Iterable[Probed]) -> dict[str, Any]:
        """The fields of `Search` that do not depend on its kind."""
        shown = {probed.result.evidence for probed in probes if probed.result.verdict in DECISIVE}
        # A run that fails before any kernel says nothing against the others' evidence.
        weakest = next((each for each in ("cpu-check", "gpu", "sanitizer", "cpu") if each in shown), None)
        return {**heading_of(self.job), "backend": self.backend.name, "evidence": weakest}

    def pins_of(self, probed: Probed) -> Pins:
        return read_pins((self.folder / probed.folder / "requirements.txt").read_text())

    def _probe(self, trial: Trial, progress: Progress, plainly: bool, upcoming: list[Trial]) -> Probed:
        job = Job.of(self.repro, trial.options, self._machine)
        name = f"probes/{folder_name(trial.name)}"
        folder = self.folder / name
        forking = None if plainly else self._forking
        key = self._key(job, progress)
        stored = recall_run(key, folder) if key and self._search.reuse else None
        if stored and (forking or not stored.forked):
            return Probed(trial, stored, name, reused=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self._prepared.add(trial.name)
        threading.Thread(target=self._prepare, args=(upcoming,), daemon=True).start()
        backend: Backend = forking or self.backend
        result = run_job(job, backend, folder, progress)
        # A script that was edited meanwhile is not the one in the key.
        if key and result.reusable and self.repro.path.read_bytes() == self.repro.content:
            store_run(key, folder)
        elif key:
            forget_run(key)
        return Probed(trial, result, name, reused=False)

    def _key(self, job: Job, progress: Progress) -> str | None:
        try:
            require_hardware(job.device, job.repro.lab, job.machine)
            return verdict_key(job, self.backend.plan(job.wanted, progress))
        except CannotTest:
            return None

    def _prepare(self, trials: list[Trial]) -> None:
        for trial in trials if isinstance(self.backend, VenvBackend) else ():
            # Resolves that run side by side stall one another. What goes wrong here, the probe itself will meet.
            with self._preparing, suppress(Exception):
                if trial.name not in self._prepared and not self._is_closed:
                    self._prepared.add(trial.name)
                    job = Job.of(self.repro, trial.options, self._machine)
                    require_hardware(job.device, job.repro.lab, job.machine)
                    with self.backend.prepare(self.backend.plan(job.wanted, Progress()), Progress()):
                        pass
