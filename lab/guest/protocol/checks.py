"""The events for kernels, their checkers and the cards' memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .events import Event
from .failures import StackFrame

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
class LoadDecided(Event):
    """The clock or the free RAM has decided what is checked, so a less busy machine may give another verdict."""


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
class NanBegan(Event):
    """A kernel or an operator has made a NaN or an inf, and none was among its inputs. The last one sent counts."""

    description: str
    package: str | None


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
