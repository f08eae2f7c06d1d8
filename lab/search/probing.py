"""Runs a search's probes through the one runner, and keeps each one's folder under the search's own."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lab.backends.base import Plan
from lab.backends.choice import choose_backend
from lab.backends.forking import ForkingBackend
from lab.backends.venv import VenvBackend
from lab.environments.pins import Pins, read_pins
from lab.environments.resolution import Resolver
from lab.errors import CannotTest, MachineFault
from lab.job import Job
from lab.machine import require_hardware, this_machine
from lab.options import RunOptions, SearchOptions
from lab.progress import Progress
from lab.repro import Repro
from lab.results.folder import folder_name, publish, write_result
from lab.results.record import Result
from lab.results.searches import Search
from lab.running import heading_of, inputs_of, run_job
from lab.search.preparing import Preparer
from lab.search.stored import forget_run, recall_run, store_run, verdict_key
from lab.vocabulary import DECISIVE

AnySearch = TypeVar("AnySearch", bound=Search)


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
        can_fork = search.shortcuts and self.job.device != "cuda" and not (options.patch or repro.command)
        if can_fork and isinstance(self.backend, VenvBackend):
            self._forking = ForkingBackend(self.backend)
        self._preparer = Preparer(self.backend) if isinstance(self.backend, VenvBackend) else None

    def __enter__(self) -> "Prober":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_forking()
        if self._preparer:
            self._preparer.close()

    def stop_forking(self) -> None:
        if self._forking:
            self._forking.close()
        self._forking = None

    def run(
        self, trials: Sequence[Trial], progress: Progress, *, plainly: bool = False, possible: Sequence[Trial] = ()
    ) -> Iterator[Probed]:
        """One script at a time, since two could collide on a port or a file. Only installs overlap."""
        for number, trial in enumerate(trials):
            progress.probing(trial.name)
            try:
                probed = self._probe(trial, progress, plainly, trials[number + 1 : number + 3], possible)
            except MachineFault as fault:
                resumes = self._search.reuse and self.backend.name != "current"
                advice = "\nRun the same command again, and it will go on where it stopped." * resumes
                raise MachineFault(f"{trial.name}: {fault}{advice}") from None
            yield probed

    def common_facts(self, probes: Sequence[Probed]) -> dict[str, Any]:
        """The fields of `Search` that do not depend on its kind."""
        shown = {probed.result.evidence for probed in probes if probed.result.verdict in DECISIVE}
        # A run that fails before any kernel says nothing against the others' evidence.
        weakest = next((each for each in ("cpu-check", "gpu", "sanitizer", "cpu") if each in shown), None)
        beyond = tuple(dict.fromkeys(text for probed in probes for text in probed.result.beyond_its_folder))
        return {**heading_of(self.job), "backend": self.backend.name, "evidence": weakest, "beyond_its_folder": beyond}

    def publish(self, search: AnySearch) -> AnySearch:
        stored = write_result(self.folder, search, inputs_of(self.job), self.job.secrets)
        return publish(self.folder, stored, f"{stored.as_json()['command']}-{self.repro.name}")

    def pins_of(self, probed: Probed) -> Pins:
        return read_pins((self.folder / probed.folder / "requirements.txt").read_text())

    def _probe(
        self, trial: Trial, progress: Progress, plainly: bool, certain: Sequence[Trial], possible: Sequence[Trial]
    ) -> Probed:
        job, name = self._job(trial), f"probes/{folder_name(trial.name)}"
        folder, forking = self.folder / name, None if plainly else self._forking
        plan = self._plan(job, progress)
        key = plan and verdict_key(job, plan)
        stored = recall_run(key, folder) if key and self._search.reuse else None
        if stored and (forking or not stored.forked):
            return Probed(trial, stored, name, reused=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

        def prepare_next() -> None:
            if self._preparer and plan:
                self._preparer.expect(list(map(self._job, certain)), list(map(self._job, possible)), plan)

        result = run_job(job, forking or self.backend, folder, progress, on_start=prepare_next)
        # A script that was edited meanwhile is not the one in the key.
        if key and result.reusable and self.repro.path.read_bytes() == self.repro.content:
            store_run(key, folder)
        elif key:
            forget_run(key)
        return Probed(trial, result, name, reused=False)

    def _job(self, trial: Trial) -> Job:
        return Job.of(self.repro, trial.options, self._machine)

    def _plan(self, job: Job, progress: Progress) -> Plan | None:
        try:
            require_hardware(job.device, job.repro.lab, job.machine)
            return self.backend.plan(job.wanted, progress)
        except CannotTest:
            return None


def shared_notes(probes: list[Probed]) -> list[str]:
    """Those of every probe that ran. The others stay with their probes."""
    notes = [probed.result.notes for probed in probes if probed.result.evidence]
    return [note for note in notes[0] if all(note in others for others in notes)] if notes else []
