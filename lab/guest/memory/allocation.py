"""An allocation with the state of each check, and the part of it that a launch is given."""

from __future__ import annotations

import math
from typing import NamedTuple

from .overlap import Steps
from .shadow import Origin, Shadow


class Allocation:
    """The memory of one tensor's storage. A new check keeps its state here."""

    __slots__ = (
        "blocks_freed", "card", "end", "has_values", "is_listed", "may_be_masked", "owner", "shadow", "sparse_limit",
        "stand_in", "start", "why_undecided",
    )  # fmt: skip

    def __init__(self, start: int, size: int, card: int | None, owner: int = 0) -> None:
        """`card` is None for the host's memory. `owner` identifies the storage, if one is known."""
        self.start, self.end, self.card, self.owner = start, start + size, card, owner
        self.is_listed = False
        """Whether the table has it. It leaves the table when its memory is freed."""
        self.blocks_freed = 0
        """Without a known storage: how many blocks torch had freed when this one was last seen alive."""
        self.has_values = True
        """False for a huge tensor of floats and for whatever is computed from one. Their bytes are never touched."""
        self.stand_in: float | None = None
        """Without values: what a comparison has made of the ordinary stand-in. None for that number itself."""
        self.may_be_masked = False
        """Without values: whether the script may have ruled some elements out of a choice, as by filling in -inf."""
        self.shadow: Shadow | None = None
        """None if every byte has been written."""
        self.why_undecided: str | None = None
        """Set if its contents depend on an autotuner's choice. A run that uses them again cannot be `clean`."""
        self.sparse_limit: float | None = None
        """Set once a very large tensor is zeroed, as a server's cache is. Only the pages that are written take RAM.

        It keeps its values until one launch touches this many of its bytes, and it is too large for a shadow.
        """

    @property
    def is_plain(self) -> bool:
        """Whether no check has anything to say about reading or writing it."""
        return self.has_values and self.shadow is None and self.sparse_limit is None and self.why_undecided is None

    def is_too_much(self, touched_bytes: float) -> bool:
        return self.sparse_limit is not None and touched_bytes >= self.sparse_limit

    def forget_values(self, stand_in: float | None = None) -> None:
        self.has_values, self.stand_in, self.shadow, self.sparse_limit = False, stand_in, None, None

    def mark_uninitialised(self, origin: Origin) -> None:
        self.has_values, self.shadow = True, Shadow(self.end - self.start, origin)

    def mark_written(self, start: int, end: int) -> None:
        if self.shadow and start <= self.start and end >= self.end:
            self.shadow = None
        elif self.shadow:
            self.shadow.mark_written(max(start, self.start) - self.start, min(end, self.end) - self.start)
            self.drop_shadow_if_written()

    def has_unwritten(self, start: int, end: int) -> bool:
        return self.shadow is not None and self.shadow.has_unwritten(start - self.start, end - self.start)

    def shadow_for(self, origin: Origin) -> Shadow:
        """The shadow, in which the caller is about to mark bytes that come from `origin`."""
        if self.shadow is None:
            self.shadow = Shadow(self.end - self.start, origin)
            self.shadow.mark_written(0, self.shadow.size)
        self.shadow.origin = origin
        return self.shadow

    def drop_shadow_if_written(self) -> None:
        if self.shadow and self.shadow.is_all_written():
            self.shadow = None


class Operand(NamedTuple):
    """The addresses that a launch is given under one name. It keeps no tensor alive, as a CUDA graph keeps none."""

    name: str
    start: int
    end: int
    allocation: Allocation
    steps: Steps | None = None
    """None unless it is a tensor with gaps between its elements."""

    @property
    def size(self) -> int:
        """The bytes of its elements, without the gaps."""
        return math.prod(length for _, length in self.steps) if self.steps else self.end - self.start
