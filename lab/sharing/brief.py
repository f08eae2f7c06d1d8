"""Chooses what a comment shows, so that it fits a screen or two. The archive's page has the rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Row = tuple[str, str]

# The comment's rows begin with these, in this order.
_FIRST_LABELS = ("failure", "pin", "packages", "made by")
_MOST_OF_A_LABEL = {"where": 4, "unchecked": 2, "note": 2, "also": 3}
_MOST_ROWS = 16
_MOST_FOLDED_LINES = 70
_MOST_FOLDED_CHARACTERS = 5_000


@dataclass(frozen=True)
class Fold:
    """A folded section."""

    title: str
    text: str
    language: str = "text"


def brief_rows(rows: Sequence[Row], versions: str) -> list[Row]:
    """`versions` stands in for the row of packages, which a search's summary lacks."""
    texts: dict[str, list[str]] = {label: [] for label in _FIRST_LABELS}
    for label, text in rows:
        texts.setdefault(label, []).append(text)
    texts["packages"] = [versions] if versions else []
    # What a verdict does not cover is never crowded out.
    last = list(_first_few("unchecked", texts.pop("unchecked", [])))
    return [*[row for label, each in texts.items() for row in _first_few(label, each)][: _MOST_ROWS - len(last)], *last]


def _first_few(label: str, texts: list[str]) -> Iterator[Row]:
    shown = texts[: _MOST_OF_A_LABEL.get(label, _MOST_ROWS)]
    if len(shown) < len(texts) and label != "where":
        shown[-1] += " (The archive has more.)"
    return ((label, text) for text in shown)


def folds_that_fit(folds: Iterable[Fold]) -> Iterator[Fold]:
    """Half of a file is of no use, so one that does not fit is left out."""
    lines, characters = _MOST_FOLDED_LINES, _MOST_FOLDED_CHARACTERS
    for fold in folds:
        if fold.text.strip() and fold.text.count("\n") <= lines and len(fold.text) <= characters:
            lines, characters = lines - fold.text.count("\n"), characters - len(fold.text)
            yield fold
