"""What a result says about the cards' memory, as records and in words."""

from collections.abc import Sequence

from lab.failures.failure import Frame
from lab.model.record import Record


class PeakMemory(Record):
    """The most that a run's processes held on one card at once, in bytes."""

    allocated: int
    reserved: int
    total: int


class TensorGroup(Record):
    """Live tensors that have the same shape and dtype, and were made by the same operator at the same line."""

    count: int
    bytes: int
    """Of all of them together."""
    shape: tuple[int, ...]
    dtype: str
    operator: str | None
    frame: Frame

    def __str__(self) -> str:
        count = f"{self.count:,} of " if self.count > 1 else ""
        operator = f" from {self.operator}" if self.operator else ""
        return f"{size_in_words(self.bytes)}: {count}{self.dtype} {list(self.shape)}{operator}"


class OutOfMemory(Record):
    """What the failing process held on the card when its memory ran out."""

    allocated: int
    largest: tuple[TensorGroup, ...]


def size_in_words(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def peak_in_words(cards: Sequence[PeakMemory]) -> str | None:
    """Describe the fullest card. None if no card was used."""
    index, fullest = max(enumerate(cards), key=lambda each: each[1].allocated, default=(0, None))
    if fullest is None or not fullest.reserved:
        return None
    allocated, reserved, total = map(size_in_words, (fullest.allocated, fullest.reserved, fullest.total))
    which = f", on card {index}, the fullest of {len(cards)}" if len(cards) > 1 else ""
    return f"at most {allocated} allocated and {reserved} reserved of {total}{which}"
