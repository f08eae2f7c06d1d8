"""What the user may choose for a run, beyond the repro itself."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

from lab.environments.groups import members_named_in
from lab.errors import UsageError, suggestion
from lab.patches import Patch, read_patch
from lab.vocabulary import BackendChoice, DeviceChoice, Kind, SanitizerChoice

if TYPE_CHECKING:
    from lab.environments.repositories import Commit

MOST_JOBS = 256
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Locked:
    """Packages to install as they are, in place of all that the header asks for."""

    pins: str
    python: str | None = None
    """The series to prefer."""
    is_trusted: bool = True
    absent: frozenset[str] = frozenset()
    """What the user's own Python may have, and the run may not."""
    obstacle: str | None = None
    """Why they cannot be installed."""


@dataclass(frozen=True)
class RunOptions:
    with_packages: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    backend: BackendChoice = "auto"
    python: str | None = None
    device: DeviceChoice = "auto"
    variables: dict[str, str] = field(default_factory=dict)
    passed_through: dict[str, str] = field(default_factory=dict, repr=False)
    expect: Kind | None = None
    timeout: float | None = None
    sanitizer: SanitizerChoice = "auto"
    patch: Patch | None = None
    launch_blocking: bool = True
    command: str | None = None
    indexes: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    network: bool = False
    probed: tuple[str, ...] = ()
    """A search's own changes. They beat `with_packages`, and they alone set the day."""
    held: tuple[str, ...] = ()
    """Exact versions that may not move."""
    locked: Locked | None = None
    commit: "Commit | None" = None
    """A search's own change, in place of `probed`."""

    @property
    def all_changes(self) -> tuple[str, ...]:
        probed = {name for text in self.probed for name in members_named_in(text)}
        return (*(text for text in self.with_packages if probed.isdisjoint(members_named_in(text))), *self.probed)

    @classmethod
    def checked(
        cls,
        *,
        with_packages: Iterable[str] = (),
        without: Iterable[str] = (),
        backend: str = "auto",
        python: str | None = None,
        device: str = "auto",
        env: Iterable[str] = (),
        expect: str | None = None,
        timeout: float | None = None,
        sanitizer: str = "auto",
        patch: str | None = None,
        no_launch_blocking: bool = False,
        command: str | None = None,
        indexes: Iterable[str] = (),
        mounts: Iterable[str] = (),
        network: bool = False,
    ) -> "RunOptions":
        if python is not None and backend not in ("auto", "current"):
            raise UsageError(f"--python chooses the interpreter of --backend current, not of {backend}.")
        if timeout is not None and not 0 < timeout < math.inf:
            raise UsageError(f"--timeout takes a number of seconds above 0, not {timeout:g}.")
        if backend == "auto" and (python is not None or command is not None):
            backend = "current"
        variables, passed_through = _split_variables(env)
        return cls(
            with_packages=tuple(with_packages),
            without=tuple(without),
            backend=_one_of("--backend", backend, BackendChoice),
            python=python,
            device=_one_of("--device", device, DeviceChoice),
            variables=variables,
            passed_through=passed_through,
            expect=None if expect is None else _one_of("--expect", expect, Kind),
            timeout=timeout,
            sanitizer=_one_of("--sanitizer", sanitizer, SanitizerChoice),
            patch=None if patch is None else read_patch(patch),
            launch_blocking=not no_launch_blocking,
            command=command,
            indexes=tuple(indexes),
            mounts=tuple(map(_mount, mounts)),
            network=network,
        )


@dataclass(frozen=True)
class SearchOptions:
    reuse: bool = True
    shortcuts: bool = True
    jobs: int = 1
    scheduler: str | None = None
    is_sampling: bool = False
    """Then a verdict is one draw of many, and is neither taken from the store nor put there."""

    @classmethod
    def checked(cls, *, no_cache: bool, no_fork: bool, jobs: int, scheduler: str | None) -> "SearchOptions":
        if not 1 <= jobs <= MOST_JOBS:
            raise UsageError(f"--jobs takes a number from 1 to {MOST_JOBS}, not {jobs}.")
        if jobs > 1 and scheduler:
            raise UsageError("--scheduler runs a probe on each of the cluster's workers, so it takes no --jobs.")
        return cls(not no_cache, not no_fork, jobs, scheduler)


def _one_of(option: str, value: str, choices: object) -> Any:
    if value not in get_args(choices):
        raise UsageError(f"{option} cannot be {value!r}. {suggestion(value, get_args(choices))}")
    return value


def _mount(path: str) -> str:
    if not os.path.exists(os.path.expanduser(path)):
        raise UsageError(f"--mount takes a file or a folder, and there is no {path}.")
    return os.path.abspath(os.path.expanduser(path))


def _split_variables(settings: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    variables, passed_through = {}, {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not VARIABLE_NAME.fullmatch(name):
            raise UsageError(f"--env takes NAME=VALUE or NAME, and {name!r} is not a variable's name.")
        if equals:
            variables[name] = value
        elif name in os.environ:
            passed_through[name] = os.environ[name]
        else:
            raise UsageError(f"--env {name} passes a variable through, but {name} is not set.")
    return variables, passed_through
