"""The events for exceptions and findings, and the stacks that they carry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .events import Event

OWN_CODE = "__main__"
CHECKER_EXCEPTIONS = ("CheckerFinding", "UnsupportedCall", "TestStopped")
"""The guest raises these after it has sent its event, so they tell the lab nothing new."""
GRID_EXCEPTION = "GridTooLarge"
"""A checker raises this where a card refuses a launch for the size of its grid."""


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
