"""What an event is, and the events for a run, its processes and what it has used."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """One fact. Its line also holds its type, the time, and the sender's process id, rank and current test."""


# The run as a whole


@dataclass(frozen=True)
class Started(Event):
    """Python is about to run the script or the command."""

    python: str
    packages: dict[str, str]
    repositories: dict[str, str]
    requires: list[str]
    """Lines of `package: requirement`."""


@dataclass(frozen=True)
class ReachedEnd(Event):
    """The script's last line has run, or it called `sys.exit(0)`."""


@dataclass(frozen=True)
class Used(Event):
    """What the script's process had loaded when it stopped."""

    local_modules: list[str]


@dataclass(frozen=True)
class CudaUsed(Event):
    """On a real card: this process has started CUDA, or a program that is built for it."""


@dataclass(frozen=True)
class Ended(Event):
    """The supervisor sends this last. No process of the run is alive any more."""

    code: int | None
    """None after a timeout, and negative for a signal."""
    seconds: float
    background: list[str]
    """The programs that a command's shell had started and did not wait for."""
    left_running: list[int]
    """The processes that the supervisor had to kill."""
    compile_seconds: float = 0
    """For how many of the seconds some process was compiling."""


# Processes


@dataclass(frozen=True)
class ProcessStarted(Event):
    """A Python process has started."""

    name: str
    leads: bool
    """A command's shell or a launcher started it, so it is part of the job."""
    runs_users_file: bool
    is_one_liner: bool
    in_background: bool
    """A shell started it with `&`."""


@dataclass(frozen=True)
class WorkerStarted(Event):
    """This process is a `multiprocessing` worker."""

    parent: int


@dataclass(frozen=True)
class SignalSent(Event):
    """This process has signalled itself or another."""

    target: int
    signal: int
    by_package: bool


# Reasons why a run that ends well has not shown that all is well


@dataclass(frozen=True)
class Unsupported(Event):
    """The run or the current test did something unsupported, so an ordinary failure there may be the lab's doing."""

    reason: str


@dataclass(frozen=True)
class CompilerNeeded(Event):
    """The script builds CUDA C++, and the tool chain for that is not installed yet."""

    cuda: str


@dataclass(frozen=True)
class WorkNotDone(Event):
    """Some of the script's work was never run."""

    reason: str


@dataclass(frozen=True)
class GpuMissed(Event):
    """The script wanted a GPU, had none, and went on."""

    place: str
    by_user: bool
    """The user's own code tried to use it. Otherwise a package did, or the script only checks for one."""


@dataclass(frozen=True)
class Uncalled(Event):
    """The script defines this test or `main`, and never names it again."""

    name: str


# The packages under test, and the files that a verdict depends on


@dataclass(frozen=True)
class BadPatch(Event):
    """The patch does not apply, so the script was not started."""

    reason: str


@dataclass(frozen=True)
class SourcePatched(Event):
    """The patch changes this file of CUDA C++, which counts only if the run then builds the copy."""

    file: str


@dataclass(frozen=True)
class PatchedSourceUsed(Event):
    """A process has been given the patched copy of a file of CUDA C++."""


@dataclass(frozen=True)
class Guarded(Event):
    """These packages must be imported from where the lab has put them."""

    packages: list[str]


@dataclass(frozen=True)
class GuardedImport(Event):
    """A guarded package was imported."""

    package: str
    shadow: str | None
    """The place that it came from, if that is the wrong one."""


@dataclass(frozen=True)
class FileUsed(Event):
    """A process has read, listed or looked for a path that is neither the system's nor a package's."""

    path: str
    state: str
    """As `state_of` gave it then."""
    is_listing: bool
    is_local_read: bool
    """It is a file that was read from the script's folder or the working directory."""


# The fork server


@dataclass(frozen=True)
class SlowImport(Event):
    """A plain run has begun to import a module that a fork server could import ahead."""

    root: str


@dataclass(frozen=True)
class Forked(Event):
    """This run is the child of a fork server."""


@dataclass(frozen=True)
class PreloadUsed(Event):
    """The script has imported a module that its parent had loaded."""

    root: str


@dataclass(frozen=True)
class PreloadSpoilt(Event):
    """The script changed something that a preloaded module depends on, so it must be run plainly."""

    root: str


# Capturing. The calls themselves are in `calls.py`.


@dataclass(frozen=True)
class NotWrapped(Event):
    """A function lay between the user's code and a kernel, or an object of this class was an argument."""

    name: str
    """For the `functions` of the next run's plan."""
