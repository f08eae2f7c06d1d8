"""What a search runs along."""

from collections.abc import Callable
from dataclasses import dataclass

from lab.model.options import RunOptions


@dataclass(frozen=True)
class SearchRange:
    """Releases, commits or sets of changes, in order, with the options that probe each."""

    title: str
    versions: list[str]
    """Oldest first."""
    options_at: Callable[[str, RunOptions], RunOptions]
    suspects: tuple[str, ...] = ()
    """The distributions that change along it."""
    yanked: frozenset[int] = frozenset()
    starts_at_newest: bool = False
    """Whether the user named the newer end first."""
    chooses_the_failure: bool = True
    """False where the failure to follow is known already: on a merged branch, and between two locks."""
