"""What the guest tells the lab. Both sides import this package, and it is all that the lab imports of the guest.

Every process of a run appends its events to one file in the output folder, as one line of JSON each. An event states a
fact, and the lab alone decides what it means for the verdict. The few facts that a dying or stuck process cannot send
are left in small files beside the events.
"""

from __future__ import annotations

import hashlib
import os
import stat
from dataclasses import dataclass
from typing import Literal

EVENTS_FILE = "events.jsonl"
STDOUT_FILE = "stdout.log"
STDERR_FILE = "stderr.log"
PRIVATE_FOLDER = "private"
"""It has the files that exist only for this run, and is there only once values are missing."""
LEFTOVERS_FILE = "leftovers"
STACKS_FILE = "stacks.log"
"""faulthandler's dumps: of a crash, and of every process at the timeout."""
STACK_HEADING = "\nProcess {pid} at the timeout:\n"
PROCESS_LOG = "process.{pid}.log"
"""What one process of a command printed."""
ENDING_FILE = "ending.{pid}"
"""One byte, the exit code, if the process exited. More if SIGTERM ended it. Empty if it was killed or it crashed."""
ACTIVITY_FILE = "activity.{pid}"
"""One native double: when the virtual GPU last finished an operator or a kernel. During one it is infinite."""
MEMORY_FILE = "memory"
"""It starts with native 64-bit integers: the number of virtual cards, then each one's peak allocated and reserved."""
COMPILING_FILE = "compiling.{pid}.{call}"
"""It is there while a compiler's function runs in this process."""
COMPILE_TIME_FILE = "compile-time"
"""From the supervisor to a test's time limit: for how many seconds the run has compiled so far."""
TARGET_FILE = "target"
"""Under the sanitizer: the id of the process that it has started, and of its own process above that one."""
ACCEPTED_FILE = "accepted.txt"
"""From the lab: the names of the accepted findings, one to a line."""
RANKS_FOLDER = "ranks"
UNMATCHED_SUFFIX = ".unmatched"
"""Such a file in `RANKS_FOLDER` describes a send or a receive for as long as its peer has made no matching call."""
SELECTION_FILE = "selection.json"
"""From the supervisor to a relaunched test suite: the tests that are `done`, and the one to run `alone`, if any."""
SERVER_FILE = "server.{pid}.json"
"""From a server to the supervisor: its `pid`, its `address`, its sockets' `inodes`, and if it is `in_background`."""
MOST_RELAUNCHES = 200

OWN_CODE = "__main__"
CHECKER_EXCEPTIONS = ("CheckerFinding", "UnsupportedCall", "TestStopped")
"""The guest raises these after it has sent its event, so they tell the lab nothing new."""
GRID_EXCEPTION = "GridTooLarge"
"""A checker raises this where a card refuses a launch for the size of its grid."""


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


# Failures


@dataclass(frozen=True)
class StackFrame:
    """One frame of a stack."""

    file: str
    line: int | None
    function: str
    package: str | None
    source: str | None = None


@dataclass(frozen=True)
class Statement:
    """The statement behind a failure, named without a line number or a path of this machine."""

    file: str
    """From the root of its package, or else from the working directory."""
    function: str
    text: str


def name_of_finding(kind: str, file: str, function: str, argument: str | None, text: str) -> str:
    """Its line in a file of accepted findings."""
    of_the_argument = f", argument {argument}" if argument else ""
    return " ".join(f"{kind} in {file}:{function}{of_the_argument}: {text}".split())


@dataclass(frozen=True)
class ExceptionInfo:
    """One exception of a chain."""

    type: str
    message: str
    """As Python prints it: `Type: message`."""
    frames: list[StackFrame]
    """Outermost first."""
    link: Literal["cause", "context"] | None
    """How it follows from the one before it in the chain."""
    during_import: bool
    filename: str | None
    """The path that an OSError names."""
    is_typo: bool
    """The user's own code uses a name or a call that no release of any package could make right."""
    at_gpu_check: bool
    """It was raised by a statement that checks whether there is a GPU."""
    in_launch: bool
    """It was raised while a kernel was compiled or launched."""
    statement: Statement | None
    made_by: str | None = None
    """After a CUDA error, as in `Found`."""


Fate = Literal["fatal", "uncaught", "exit", "stored", "printed"]
"""What became of an exception.

fatal: it ended the script, a thread, a worker or a test.
uncaught: it ended a child process, whose parent may have expected that.
exit: `sys.exit` raised it, and it may yet be caught.
stored: a future or a pool holds it for whoever asks.
printed: it was caught, and its traceback was formatted.
"""


@dataclass(frozen=True)
class Raised(Event):
    """An exception that may be the run's failure."""

    number: int
    """Names it within its process, for `Repeated` and `Collected`."""
    fate: Fate
    chains: list[list[ExceptionInfo]]
    """Its own chain, first cause first. For an exception group, each member's chain follows."""


@dataclass(frozen=True)
class Found(Event):
    """A checker has found that a kernel was told to break its contract."""

    number: int
    kind: str
    message: str
    frames: list[StackFrame]
    kernel: str | None
    line: str | None
    """In the kernel's source, as `file:line`."""
    source: str | None
    argument: str | None
    wrapped: bool = False
    """The address is wrong because a 32-bit offset overflowed."""
    statement: Statement | None = None
    made_by: str | None = None
    """The import name of the package that made the bad argument, or OWN_CODE."""


@dataclass(frozen=True)
class Repeated(Event):
    """An earlier `Raised` or `Found` of this process has happened again."""

    number: int


@dataclass(frozen=True)
class Collected(Event):
    """The script has asked for a stored exception, so it is the script's to handle."""

    number: int


@dataclass(frozen=True)
class Capped(Event):
    """From here on, this process sends a failure in full only if it is of a new type or at a new place."""

    limit: int


# Kernels and checkers


@dataclass(frozen=True)
class KernelCalled(Event):
    """Sent once for each kernel in each process."""

    package: str
    kernel: str


@dataclass(frozen=True)
class OperatorRan(Event):
    """The virtual GPU has run one of torch's operators. Sent once in each process."""


@dataclass(frozen=True)
class ReferenceUsed(Event):
    """The lab's own reference has stood in for a package's compiled kernels."""

    title: str


@dataclass(frozen=True)
class HostCodeOnly(Event):
    """A checker ran a package's host code, and none of its kernels."""

    package: str
    title: str


@dataclass(frozen=True)
class ValuesMissing(Event):
    """A launch has left its outputs without values."""


@dataclass(frozen=True)
class StandInRead(Event):
    """The host has asked for a value that was not computed, and got a made-up number."""

    reader: StackFrame
    use: Literal["print", "finite", "any"]
    """Whether its line only prints it, only asks whether it is finite, or may do anything with it."""
    is_branched_on: bool = False
    """Its line is an `if` or a `while`, or assigns a variable that such a line of the same function tests."""


@dataclass(frozen=True)
class IndicesMadeUp(Event):
    """An operator has chosen among floats without values, so it was given legal indices."""

    operator: str
    caller: StackFrame
    is_routing: bool
    """There were few enough choices for them to be a model's experts."""
    may_be_masked: bool
    """The script may have ruled some choices out, and the made-up indices do not keep to that."""


@dataclass(frozen=True)
class Unchecked(Event):
    """A sentence on something that the verdict does not cover."""

    text: str


@dataclass(frozen=True)
class GraphCaptured(Event):
    """The script has captured a CUDA graph."""


@dataclass(frozen=True)
class Note(Event):
    """A remark for the user that does not change the verdict."""

    text: str


# The cards' memory


@dataclass(frozen=True)
class MemoryWatched(Event):
    """On a real card: torch has started CUDA in this process, which is to send its peaks."""


@dataclass(frozen=True)
class MemoryPeaks(Event):
    """On a real card: torch's peaks in this process so far, for each card that it has used."""

    cards: dict[str, tuple[int, int, int]]
    """The bytes allocated, reserved and in total, by the card's UUID."""
    is_last: bool


@dataclass(frozen=True)
class LiveTensors:
    """Tensors that have the same shape and dtype, and were made by the same operator at the same line."""

    count: int
    bytes: int
    shape: tuple[int, ...]
    dtype: str
    operator: str | None
    frame: StackFrame


@dataclass(frozen=True)
class CardWasFull(Event):
    """torch is about to raise an out-of-memory error on the virtual GPU. The script may catch it."""

    largest: list[LiveTensors]
    allocated: int
    """All that this process has allocated on that card."""


# Reasons why a run that ends well has not shown that all is well


@dataclass(frozen=True)
class Unsupported(Event):
    """The run or the current test did something unsupported, so an ordinary failure there may be the lab's doing."""

    reason: str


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


# Test suites. An event about one test has that test's id in its line.


@dataclass(frozen=True)
class SuiteStarted(Event):
    """pytest or unittest has begun."""

    runner: str


@dataclass(frozen=True)
class SuiteEnded(Event):
    """pytest or unittest has been through its tests."""

    runner: str
    tested: bool
    """False if it found no test, or skipped them all."""


@dataclass(frozen=True)
class TestsCollected(Event):
    """These tests are to run."""

    tests: list[str]
    stops_at_failure: bool
    may_relaunch: bool


@dataclass(frozen=True)
class TestBegan(Event):
    """A test's set-up is about to run."""


@dataclass(frozen=True)
class TestReachedKernel(Event):
    """Sent at a test's first call of a kernel."""


Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class TestEnded(Event):
    """A test is over, with the outcome that its runner gives it."""

    outcome: Outcome
    seconds: float
    parameters: dict[str, str]
    detail: str
    """The runner's text for a failure, or the reason for skipping."""


@dataclass(frozen=True)
class TestOverdue(Event):
    """A test has passed its time limit, and is being stopped. What it does from here on says nothing."""

    limit: float
    frames: list[StackFrame]
    compile_seconds: float = 0


@dataclass(frozen=True)
class TestPostponed(Event):
    """It has failed in a new way after another test of its process was stopped, so it runs again in the next launch."""


@dataclass(frozen=True)
class ContextPoisoned(Event):
    """After this test, CUDA answers every call of its process with an error."""


@dataclass(frozen=True)
class Relaunched(Event):
    """The command starts again: for one test `alone`, or else for the tests that have not begun."""

    alone: str | None


# Servers


@dataclass(frozen=True)
class ServerListening(Event):
    """The main thread of this process now waits for HTTP requests."""

    obstacle: str | None
    """A clause on why the lab sends it none."""


@dataclass(frozen=True)
class RequestSent(Event):
    """The supervisor is about to send a server one of its fixed requests."""

    name: str


@dataclass(frozen=True)
class ServerAsked(Event):
    """A server has answered all of these. The supervisor ends the run once every server has."""

    requests: list[str]


# The packages under test, and the files that a verdict depends on


@dataclass(frozen=True)
class BadPatch(Event):
    """The patch does not apply, so the script was not started."""

    reason: str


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


def twins_folder_name(folder: os.stat_result) -> str:
    """Where in `PRIVATE_FOLDER` the private files of one of the user's folders lie."""
    return f"{folder.st_dev}-{folder.st_ino}"


def state_of(path: str, *, is_listing: bool) -> str:
    """Text that changes when the path comes, goes or is edited."""
    try:
        if is_listing:
            return hashlib.sha256(b"/".join(sorted(os.listdir(os.fsencode(path))))).hexdigest()
        status = os.stat(path)
    except OSError:
        return "absent"
    return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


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
