"""The ways in which a walk stops early. Each message continues the sentence "the kernel …"."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .mlir import Operation

if TYPE_CHECKING:
    from .memory import Access, Region


class Stop(Exception):
    """The walker adds the operation that it was at."""

    operation: Operation | None = None


class Fault(Stop):
    """The kernel does something wrong. `position` is its place in the batch of programs, followed by its lane."""

    def __init__(self, kind: str, message: str, position: tuple[int, ...], argument: str | None = None) -> None:
        super().__init__(message)
        self.kind, self.position, self.argument = kind, position, argument
        self.program: tuple[int, ...] = ()
        self.overrun: tuple[Access, Region] | None = None
        """Set if lanes lie outside their tensor's storage."""


class Wrapped(Fault):
    """The address is wrong because a 32-bit offset overflowed."""


class UnsupportedKernel(Stop):
    """The kernel may be right, but the checker cannot tell."""


class NeedsUnknownValue(UnsupportedKernel):
    """What the kernel does next depends on a tensor that has no values."""


class Waits(UnsupportedKernel):
    """Every program that the card holds is waiting, perhaps for another stream or for the host."""


class Unspecified(Exception):
    """An operation has computed `value`, but on a card these `lanes` of it may hold anything. The walk goes on."""

    def __init__(self, value: Any, lanes: Any, cause: str) -> None:
        self.value, self.lanes, self.cause = value, lanes, cause


class OutOfTime(Stop):
    """The launch has had its share of the run's time."""
