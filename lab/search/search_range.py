"""What a walk needs to know of the things that it probes, be they releases, commits or sets of changes."""

from collections.abc import Callable
from dataclasses import dataclass

from lab.model.options import RunOptions


@dataclass(frozen=True)
class SearchRange:
    title: str
    versions: list[str]
    """Oldest first."""
    options_at: Callable[[str, RunOptions], RunOptions]
    suspects: tuple[str, ...] = ()
    """The distributions that change along it."""
    yanked: frozenset[int] = frozenset()
    starts_at_newest: bool = False
    """Whether the user named the newer end first."""
