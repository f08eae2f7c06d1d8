"""Two searches for the least that still fails. Each takes a test that says whether a candidate does."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def lowest(fails: Callable[[int], bool], least: int, known: int, guesses: Iterable[int] = ()) -> int:
    """A number from `least` to `known` that fails, while the one below it passes or is out of range.

    `known` fails. The guesses are tried first, from the smallest, since failing need not be monotonic: 70 tokens may
    fail where 64 and 128 pass.
    """
    passes = least - 1
    for guess in sorted(set(guesses)):
        if passes < guess < known:
            passes, known = (passes, guess) if fails(guess) else (guess, known)
    while known - passes > 1:
        middle = (passes + known) // 2
        passes, known = (passes, middle) if fails(middle) else (middle, known)
    return known


def needed(fails_with: Callable[[list[Item]], bool], items: Sequence[Item], most_trials: int = 200) -> list[Item]:
    """Take away all the items, then halves, quarters and so on, wherever it still fails without them."""
    kept, piece = list(items), len(items)
    while kept and piece:
        start = 0
        while start < len(kept) and most_trials:
            most_trials -= 1
            if fails_with(fewer := kept[:start] + kept[start + piece :]):
                kept = fewer
            else:
                start += piece
        piece = (piece + 1) // 2 if piece > 1 else 0
    return kept
