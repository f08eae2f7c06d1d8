"""What every backend provides."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Protocol

from lab.environments.interpreter import Interpreter
from lab.environments.resolution import Resolution
from lab.environments.wanted import Wanted
from lab.progress import Progress


@dataclass(frozen=True)
class Plan:
    """What a run will have, known before anything is installed."""

    wanted: Wanted
    python: Interpreter
    resolution: Resolution | None
    """None where the packages are the user's own."""


@dataclass(frozen=True)
class Launch:
    """One pass of a script."""

    script: Path
    variables: Mapping[str, str]
    timeout: float
    output: Path
    """An empty folder for the supervisor's and the guest's files."""


class Runtime(Protocol):
    """An environment that is ready to run scripts."""

    def execute(self, launch: Launch) -> None:
        """Return when the script, and all that it started, has ended."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def plan(self, wanted: Wanted, progress: Progress) -> Plan: ...

    def prepare(self, plan: Plan, progress: Progress) -> AbstractContextManager[Runtime]: ...


def guest_command(python: str, guest: PurePath, script: PurePath, output: PurePath, launch: Launch) -> list[str]:
    """The command that runs a launch. The paths are those that the script's side sees."""
    supervisor = [python, "-I", "-S", str(guest / "supervisor.py"), str(output), str(launch.timeout)]
    return [*supervisor, python, str(guest / "boot" / "_lab_run.py"), str(script)]


def guest_variables(guest: PurePath, output: PurePath, launch: Launch) -> dict[str, str]:
    path = ":".join(filter(None, (str(guest / "boot"), launch.variables.get("PYTHONPATH"))))
    return {**launch.variables, "LAB_OUTPUT": str(output), "PYTHONPATH": path}
