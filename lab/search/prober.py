"""Runs a search's probes through the one runner, and keeps each one's folder under the search's own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lab.backends.base import Plan
from lab.backends.choice import choose_backend
from lab.backends.fork_server import ForkingBackend
from lab.backends.venv import VenvBackend
from lab.environments.pins import Pins, read_pins
from lab.environments.resolution import Resolver
from lab.model.machine import this_machine
from lab.model.options import RunOptions, SearchOptions
from lab.model.repro import Repro
from lab.model.vocabulary import DECISIVE
from lab.results.folder import folder_name, publish, write_result
from lab.results.record import Result
from lab.results.searches import Search
from lab.run.job import Job
from lab.run.runner import heading_of, inputs_of
from lab.search.prefetch import Prefetcher
from lab.search.stored_verdicts import Reuse, Run, run_or_recall
from lab.search.worker import Task
from lab.search.workers import workers_for
from lab.support.errors import MachineFault
from lab.support.progress import Progress
from lab.support.secrets import Secrets

AnySearch = TypeVar("AnySearch", bound=Search)


@dataclass(frozen=True)
class Trial:
    """A probe that a search asks for."""

    name: str
    options: RunOptions
    reuse: Reuse = "any"
    """Anything but "any" also runs it in a fresh process, without a fork."""


@dataclass(frozen=True)
class Probed:
    """A probe that has run, or whose verdict was stored."""

    trial: Trial
    result: Result
    folder: str
    """Relative to the search's folder."""
    reused: bool


class Prober(ExitStack):
    """Runs a search's probes, here or on workers."""

    def __init__(
        self,
        repro: Repro,
        options: RunOptions,
        search: SearchOptions,
        resolver: Resolver,
        folder: Path,
        *,
        keeps_torch: bool = False,
    ) -> None:
        """`keeps_torch` says that the search itself will not ask for another torch."""
        super().__init__()
        self.repro, self.options, self.folder, self._search = repro, options, folder, search
        self.job = Job.of(repro, options, this_machine())
        self.notes: list[str] = []
        self._counts = Counter[str]()
        self._variables: list[tuple[str, str]] = []
        """The variables of all probes so far, which may be secrets. A matrix gives each probe its own."""
        self._forking: ForkingBackend | None = None
        self._prefetcher: Prefetcher | None = None
        self._workers = workers_for(search, self.job)
        if self._workers:
            self.enter_context(closing(self._workers))
            return
        self._backend = choose_backend(options, self.job.wanted, resolver)
        if isinstance(self._backend, VenvBackend):
            prefetcher = Prefetcher(self._backend, self.job.wanted, keeps_torch=keeps_torch)
            self._prefetcher = self.enter_context(closing(prefetcher))
            if self.job.device != "cuda" and not (search.no_fork or options.patch or repro.command):
                self._forking = self.enter_context(closing(ForkingBackend(self._backend)))

    @property
    def width(self) -> int:
        """How many probes can run at once."""
        return self._workers.count if self._workers else 1

    def stop_forking(self) -> None:
        if self._forking:
            self._forking.close()
        self._forking = None

    def run(self, trials: Sequence[Trial], progress: Progress, *, possible: Sequence[Trial] = ()) -> Iterator[Probed]:
        """Run the trials, and yield them in order. `possible` is what may be asked for next."""
        self._variables += [setting for trial in trials for setting in trial.options.env.given.items()]
        tasks = [Task(self.repro, trial.options, self._reuse(trial), self._folder_for(trial)) for trial in trials]
        elsewhere = self._workers.run(tasks, progress) if self._workers else None
        for number, (trial, task) in enumerate(zip(trials, tasks, strict=True)):
            progress.probing(trial.name)
            try:
                upcoming = trials[number + 1 : number + 3]
                guesses = () if upcoming else possible
                run = next(elsewhere) if elsewhere else self._run_here(trial, task, progress, upcoming, guesses)
            except MachineFault as fault:
                resumes = not (self._search.no_cache or self.options.backend == "current" or self.repro.command)
                advice = "\nRun the same command again, and it will go on where it stopped." if resumes else ""
                raise MachineFault(f"{trial.name}: {fault}{advice}") from None
            if run.contradicted:
                self.note_two_verdicts(trial.name, run.contradicted, run.result)
            yield Probed(trial, run.result, str(task.folder.relative_to(self.folder)), run.reused)

    def note_two_verdicts(self, name: str, first: Result, second: Result) -> None:
        how, remark = (" when forked", "Only plain runs count here. ") if first.forked else ("", "")
        self.notes.append(
            f"{name} gave two verdicts: {first.verdict}{how}, then {second.verdict}. "
            f"{remark}If the failure shows only sometimes, search with --flaky."
        )

    def common_facts(self, probes: Sequence[Probed]) -> dict[str, Any]:
        """The fields of `Search` that do not depend on its kind."""
        results = [probed.result for probed in probes]
        shown = {result.evidence for result in results if result.verdict in DECISIVE}
        each_ones = [result.notes for result in results if result.evidence]
        # Notes that only some probes have stay with those.
        notes = [note for note in next(iter(each_ones), ()) if all(note in others for others in each_ones)]
        if skipping := list(dict.fromkeys(each.trial.name for each in probes if each.result.passed_tests is not None)):
            notes.append(f"Some tests did not run in {', '.join(skipping)}.")
        cards = {result.virtual_gpu for result in results if result.evidence}
        if len(cards) > 1:
            notes.append(
                "Only some of the probes had a torch that can use the virtual GPU, which may itself change a verdict. "
                "`--device cpu` or `--device virtual` treats them all alike."
            )
        return {
            **heading_of(self.job),
            "machine": results[0].machine,
            "backend": results[0].backend,
            "virtual_gpu": next(filter(None, cards), None),
            # The weakest evidence counts. "cpu" is last, since a run that fails before any kernel weakens no other.
            "evidence": next((each for each in ("cpu-check", "gpu", "sanitizer", "cpu") if each in shown), None),
            "notes": (*dict.fromkeys(self.notes), *notes),
            "unchecked": next((result.unchecked for result in results if result.verdict == "clean"), ()),
            "beyond_its_folder": tuple(dict.fromkeys(text for result in results for text in result.beyond_its_folder)),
        }

    def publish(self, search: AnySearch) -> AnySearch:
        stored = write_result(self.folder, search, inputs_of(self.job), self._secrets)
        return publish(self.folder, stored, f"{stored.as_json()['command']}-{self.repro.name}")

    def pins_of(self, probed: Probed) -> Pins:
        return read_pins((self.folder / probed.folder / "requirements.txt").read_text())

    @property
    def _secrets(self) -> Secrets:
        return self.job.secrets.with_variables(self._variables)

    def _reuse(self, trial: Trial) -> Reuse:
        if self._search.is_sampling:
            return "never"
        if self._search.no_cache:
            return "refresh"
        return "unforked" if trial.reuse == "any" and not self._forking else trial.reuse

    def _folder_for(self, trial: Trial) -> Path:
        name = folder_name(self._secrets.for_code().hide(trial.name))
        self._counts[name] += 1
        return self.folder / "probes" / (name if self._counts[name] == 1 else f"{name}-run-{self._counts[name]}")

    def _run_here(
        self, trial: Trial, task: Task, progress: Progress, certain: Sequence[Trial], possible: Sequence[Trial]
    ) -> Run:
        """Scripts run one at a time, since two could collide on a port or a file. Only installs overlap with them."""

        def job_of(each: Trial) -> Job:
            return Job.of(self.repro, each.options, self.job.machine)

        def prepare_next(plan: Plan) -> None:
            if self._prefetcher:
                self._prefetcher.expect(list(map(job_of, certain)), list(map(job_of, possible)), plan)

        backend = self._forking if self._forking and trial.reuse == "any" else self._backend
        return run_or_recall(job_of(trial), backend, task.folder, task.reuse, progress, prepare_next)
