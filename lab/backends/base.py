"""What every backend provides."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Protocol

from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins
from lab.environments.resolution import Resolution
from lab.environments.torch_builds import TorchBuild, pinned_torch
from lab.environments.wanted import Wanted
from lab.guest.protocol import PATCHED_PACKAGES
from lab.guest.protocol.settings import SETTINGS_VARIABLE, Settings
from lab.support.progress import Progress

EDITS = "edits.json"


@dataclass(frozen=True)
class Plan:
    """What a run will have, known before anything is installed."""

    wanted: Wanted
    python: Interpreter
    resolution: Resolution | None
    """On the user's own Python, this has only the overlay's packages, and is None without an overlay."""
    image: str | None = None
    is_users_own: bool = False
    users_torch: TorchBuild | None = None
    """On the user's own Python: the torch that it has, unless the run leaves that out."""
    built_wheels: Pins = field(default_factory=dict)
    """These are installed in the place of the resolution's releases of the same names."""

    @property
    def torch(self) -> TorchBuild | None:
        """The torch that the script will import."""
        pinned = pinned_torch(self.resolution.pins) if self.resolution else None
        if pinned and self.users_torch and pinned.cuda is None and "+" not in pinned.version:
            # An overlay leaves out NVIDIA's packages where the user's own will do.
            return TorchBuild(pinned.version, self.users_torch.cuda)
        return pinned or self.users_torch


@dataclass(frozen=True)
class Launch:
    """One pass of a script."""

    script: Path
    variables: Mapping[str, str]
    settings: Settings
    timeout: float
    output: Path
    """A folder for the supervisor's and the guest's files."""
    sanitizer: str | None = None
    """The tool of compute-sanitizer to run under."""
    is_patched: bool = False
    """If so, the output folder already holds the patch's EDITS file."""
    command: str | None = None
    """A shell command to run in place of the script."""
    mounts: tuple[str, ...] = ()
    network: bool = False
    working_folder: str | None = None
    """The default is the lab's own working directory."""


class Runtime(Protocol):
    """An environment that is ready to run scripts."""

    def find_sanitizer(self) -> str | None:
        """compute-sanitizer's path, where the script runs."""

    def execute(self, launch: Launch) -> None:
        """Return when the script, and all that it started, has ended."""


class Backend(Protocol):
    """A place where scripts can run. It plans an environment, and then prepares it."""

    @property
    def name(self) -> str: ...

    def plan(self, wanted: Wanted, progress: Progress) -> Plan: ...

    def prepare(self, plan: Plan, progress: Progress) -> AbstractContextManager[Runtime]: ...


def guest_command(
    runtime: Runtime, python: str, guest: PurePath, script: PurePath, output: PurePath, launch: Launch
) -> list[str]:
    """The command that runs a launch. The paths are those that the script's side sees."""
    supervisor = [python, "-I", "-S", str(guest / "boot" / "_lab_supervise.py"), str(launch.timeout)]
    sanitizer = [str(runtime.find_sanitizer()), *sanitizer_flags(launch.sanitizer, output)] if launch.sanitizer else []
    entry, argument = ("_lab_command.py", launch.command) if launch.command else ("_lab_run.py", str(script))
    patcher = []
    if launch.is_patched:
        patcher = [python, str(guest / "boot" / "_lab_patch.py"), str(output / EDITS), str(output / PATCHED_PACKAGES)]
    return [*supervisor, *patcher, *sanitizer, python, str(guest / "boot" / entry), argument]


def sanitizer_flags(tool: str, output: PurePath) -> list[str]:
    return [
        *("--tool", tool),
        # By default findings leave the exit code at 0.
        *("--error-exitcode", "86"),
        # Failed API calls would count as errors, even those that the script handles.
        *("--report-api-errors", "no"),
        # Padding after each allocation keeps an overrun from landing in the next one.
        *(("--padding", "256") if tool == "memcheck" else ()),
        # Each faulting thread gets a record, and the first tells as much as the rest.
        *("--print-limit", "20"),
        # Imports can take longer than the sanitizer would wait to attach. The supervisor has the deadline.
        *("--launch-timeout", "0"),
        *("--target-processes", "all"),
        # Full paths tell which package a Python frame is in.
        *("--strip-paths", "no"),
        *("--log-file", str(output).replace("%", "%%") + "/sanitizer.%p.log"),
    ]


def guest_variables(guest: PurePath, output: PurePath, launch: Launch, overlay: Path | None = None) -> dict[str, str]:
    folders = (
        guest / "boot",
        launch.is_patched and output / PATCHED_PACKAGES,
        overlay,
        launch.variables.get("PYTHONPATH"),
    )
    settings = replace(launch.settings, output=str(output)).as_text()
    return {**launch.variables, SETTINGS_VARIABLE: settings, "PYTHONPATH": ":".join(map(str, filter(None, folders)))}
