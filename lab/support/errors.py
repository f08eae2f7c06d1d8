"""Every way to end without a verdict, with its exit code. The codes stop `git bisect run`."""

from collections.abc import Iterable
from difflib import get_close_matches

INTERRUPTED = 130


class LabError(Exception):
    """The lab refuses, or cannot go on. The message is written for the user."""

    exit_code = 128


class MachineFault(LabError):
    """No disk, no network, no daemon: trouble that says nothing about the bug."""


class UsageError(LabError):
    """The user's command or input makes no sense."""

    exit_code = 129


class CannotTest(Exception):
    """The script cannot be started as asked. This becomes the verdict `untestable`."""

    def __init__(self, reason: str, *, cacheable: bool = False) -> None:
        super().__init__(reason)
        self.cacheable = cacheable
        """Whether another try, or another machine, is sure to end the same way."""


class CannotInstall(CannotTest):
    """The packages do not resolve, build or install."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}."
