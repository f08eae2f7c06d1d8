"""Resolves requirements as they would have resolved on a past day.

Old releases break with today's dependencies. But a pin, or the Python, may be newer than the day.
"""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from lab.environments.index import PackageIndex
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins, exact_version, name_of
from lab.environments.solver import Problem, solve
from lab.environments.uv import Unresolvable
from lab.support.progress import Progress

ONE_DAY = datetime.timedelta(days=1)


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


@dataclass(frozen=True)
class DatedSolver:
    """Resolves packages as of a day, and moves the day forward if it must."""

    index: PackageIndex
    python: Interpreter
    progress: Progress

    def day_after_release(self, requirement: Requirement) -> datetime.date | None:
        """A release's companions are often uploaded a few hours after it."""
        version = exact_version(requirement)
        release = self.index.release(name_of(requirement), version) if version else None
        day = release.day(self.python.version) if release else None
        return day + ONE_DAY if day else None

    def solve(self, problem: Problem, changed: set[str]) -> tuple[Pins, datetime.date | None]:
        """The pins, and the day that they are as of: the problem's own, or the first after it that resolves."""
        if problem.day is None:
            return self._solve(problem), None
        problem = self._with_newer_pins_settled(problem, problem.day, changed)
        pins, day = self._as_early_as_resolves(problem)
        direct = {name_of(Requirement(text)) for text in problem.requirements if exact_version(Requirement(text))}
        while lacking := self._lacking_wheels(pins, problem, day) - direct - problem.wheels_only:
            problem = replace(problem, wheels_only=problem.wheels_only | lacking)
            try:
                pins, day = self._as_early_as_resolves(problem)
            except Unresolvable:
                break  # No day has those wheels, so they must be built from source.
        return pins, day

    def _solve(self, problem: Problem) -> Pins:
        return solve(problem, self.python, self.progress, self.index.fetched_by_uv)

    def _with_newer_pins_settled(self, problem: Problem, day: datetime.date, changed: set[str]) -> Problem:
        """Resolve the pins that are newer than the day at their own, and keep what they bring."""
        newer = {}
        for text in problem.requirements:
            requirement = Requirement(text)
            if problem.preferred.get(name_of(requirement)) and self._is_preferred(requirement, problem):
                continue
            released = self.day_after_release(requirement)
            if released and released - ONE_DAY > day:
                newer[text] = released
        if not newer:
            return problem
        pins_day = max(newer.values())
        # The changed packages, and what only they need, stay with the earlier day.
        first = replace(
            problem, requirements=tuple(newer), day=pins_day, left_out=tuple(sorted({*changed, *problem.left_out}))
        )
        pins, pins_day = self._as_early_as_resolves(first)
        later_days = {name: max(pins_day, problem.later_days.get(name, pins_day)) for name in pins}
        return replace(
            problem, preferred={**problem.preferred, **pins}, later_days={**problem.later_days, **later_days}
        )

    @staticmethod
    def _is_preferred(requirement: Requirement, problem: Problem) -> bool:
        version = problem.preferred[name_of(requirement)].version
        return version is not None and version in requirement.specifier

    def _as_early_as_resolves(self, problem: Problem) -> tuple[Pins, datetime.date]:
        start = problem.day or today()
        try:
            return self._solve(problem), start
        except Unresolvable:
            if start >= today():
                raise
        solutions = {today(): self._solve(replace(problem, day=today()))}

        def resolves(day: datetime.date) -> bool:
            try:
                solutions[day] = replace(self, progress=Progress())._solve(replace(problem, day=day))
            except Unresolvable:
                return False
            return True

        day = first_day_that(resolves, start, today())
        return solutions[day], day

    def _lacking_wheels(self, pins: Pins, problem: Problem, day: datetime.date) -> set[str]:
        # Python 3.N came out in October of 2011 + N, and a year later the wheels had followed.
        caught_up = datetime.date(2012 + Version(self.python.version).minor, 10, 31)
        early = [name for name in pins if max(day, problem.later_days.get(name, day)) <= caught_up]
        versions = {name: version for name in early if (version := pins[name].version)}
        self.index.fetch(versions)
        releases = {name: self.index.release(name, version) for name, version in versions.items()}
        return {name for name, found in releases.items() if found and found.lacks_wheel_for(self.python.version)}


def first_day_that(holds: Callable[[datetime.date], bool], fails: datetime.date, works: datetime.date) -> datetime.date:
    while works - fails > ONE_DAY:
        middle = fails + (works - fails) // 2
        fails, works = (fails, middle) if holds(middle) else (middle, works)
    return works
