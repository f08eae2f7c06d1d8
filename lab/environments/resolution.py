"""What a run wants, as exact pins. The answer is kept, so a repeated run does not need the index."""

import datetime
import os
import platform
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement

from lab import __version__
from lab.cache import content_key, only_builder, recall, remember
from lab.environments.index_settings import index_settings
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins, exact_version, name_of, read_pins, write_pins
from lab.environments.solver import Problem
from lab.environments.uv import Unresolvable
from lab.environments.wanted import LATEST, Wanted
from lab.progress import Progress

if TYPE_CHECKING:
    from lab.environments.index import PackageIndex

# An answer that a new upload could change is kept for this long.
OPEN_ANSWER_SECONDS = 3600


@dataclass(frozen=True)
class Resolution:
    pins: Pins
    day: datetime.date | None
    notes: tuple[str, ...]


class Resolver:
    def __init__(self) -> None:
        self._index: PackageIndex | None = None

    @property
    def index(self) -> "PackageIndex":
        if self._index is None:
            # Importing it takes 0.4 s, which a cached run does not have to spare.
            from lab.environments.index import PackageIndex

            self._index = PackageIndex()
        return self._index

    def resolve(self, wanted: Wanted, python: Interpreter, progress: Progress) -> Resolution:
        wanted = replace(wanted, changes=tuple(map(self._with_latest_named, wanted.changes)))
        problem = _holding(_problem(wanted), wanted.held)
        key = content_key(
            __version__, problem, wanted.dating_changes, sorted(wanted.without), python.version, platform.machine(),
            index_settings(), os.environ.get("UV_FIND_LINKS"),
        )  # fmt: skip
        with only_builder("resolutions", key, Progress()):
            known = recall("resolutions", key) or self._resolve_and_remember(key, wanted, problem, python, progress)
        if "unresolvable" in known:
            raise Unresolvable(known["unresolvable"], lasting=True)
        day = known["day"] and datetime.date.fromisoformat(known["day"])
        return Resolution(read_pins(known["pins"]), day, tuple(known["notes"]))

    def _resolve_and_remember(
        self, key: str, wanted: Wanted, problem: Problem, python: Interpreter, progress: Progress
    ) -> dict[str, Any]:
        entry: dict[str, Any]
        try:
            resolution = self._resolve(wanted, problem, python, progress) if problem.requirements else None
        except Unresolvable as obstacle:
            entry, day, has_addresses = {"unresolvable": str(obstacle)}, None, "://" in str(problem.requirements)
        else:
            resolution = self._leave_out(resolution or Resolution({}, None, ()), wanted)
            day, has_addresses = resolution.day, not all(pin.version for pin in resolution.pins.values())
            entry = {"pins": write_pins(resolution.pins), "day": day and str(day), "notes": resolution.notes}
        # An address can give other content tomorrow, and offline uv takes whatever versions it has cached.
        if not has_addresses and not os.environ.get("UV_OFFLINE"):
            settled = day is not None and day < datetime.datetime.now(datetime.UTC).date()
            remember("resolutions", key, entry, seconds=None if settled else OPEN_ANSWER_SECONDS)
        return entry

    def _with_latest_named(self, change: Requirement) -> Requirement:
        if exact_version(change) != LATEST:
            return change
        return Requirement(str(change).replace(f"==={LATEST}", f"=={self.index.latest(name_of(change)).version}"))

    def _resolve(self, wanted: Wanted, problem: Problem, python: Interpreter, progress: Progress) -> Resolution:
        from lab.environments.dating import DatedSolver

        progress.stage("Resolving packages")
        named = [r for r in wanted.requirements if not r.url and (r.marker is None or r.marker.evaluate())]
        self.index.fetch(map(name_of, named))
        solver = DatedSolver(self.index, python, progress)
        day = max(filter(None, map(solver.day_after_release, wanted.dating_changes)), default=wanted.day)
        notes = []
        if undated := self._undated([name_of(r) for r in named] or list(problem.preferred)[:1], python):
            if day or any(map(exact_version, wanted.changes)):
                notes.append(f"The index gives no upload times for {undated}, so dependencies are today's.")
            day = None
        try:
            pins, used_day = solver.solve(replace(problem, day=day), set(map(name_of, wanted.dating_changes)))
        except Unresolvable:
            for requirement in named:
                self.index.require(name_of(requirement), exact_version(requirement))
            raise
        if used_day != day:
            notes.append(f"Nothing resolves for Python {python.version} as of {day}; {used_day} is the first day.")
        return Resolution(pins, used_day, tuple(notes))

    def _undated(self, packages: list[str], python: Interpreter) -> str | None:
        """uv takes a file without an upload time for one that is too new."""
        for package in packages:
            if not any(release.day(python.version) for release in self.index.releases(package)[-1:]):
                return package
        return None

    def _leave_out(self, resolution: Resolution, wanted: Wanted) -> Resolution:
        """As `pip uninstall` would: the package goes, and what else needs it stays."""
        notes = list(resolution.notes)
        for name in sorted(wanted.without - set(resolution.pins) - set(map(name_of, wanted.dependencies))):
            self.index.require(name)
            notes.append(f"{name} is not in this environment, so --without changed nothing.")
        pins = {name: pin for name, pin in resolution.pins.items() if name not in wanted.without}
        return Resolution(pins, resolution.day, tuple(notes))


def _holding(problem: Problem, held: tuple[str, ...]) -> Problem:
    """What is held has been resolved before, so no day may hide it."""
    any_day = {name_of(Requirement(text)): datetime.date(2999, 1, 1) for text in held}
    return replace(problem, constraints=held, later_days={**problem.later_days, **any_day})


def _problem(wanted: Wanted) -> Problem:
    requirements = wanted.requirements
    if wanted.environment is None:
        return Problem(tuple(map(str, requirements)), wanted.day)
    named = set(map(name_of, requirements))
    # torch pins its own triton: another torch brings another triton, and another triton overrules torch.
    giving_way = named | ({"triton"} if "torch" in named else set())
    held = [text for text in wanted.environment.packages if name_of(Requirement(text)) not in giving_way]
    lock = read_pins(wanted.environment.lock.read_text())
    return Problem(
        requirements=(*held, *map(str, requirements)),
        day=wanted.day,
        later_days=dict.fromkeys(lock, wanted.environment.date),
        preferred=lock,
        overrides=tuple(str(r) for r in requirements if name_of(r) == "triton" and (r.specifier or r.url)),
    )
