"""What a checker can say: reached, broken, could not follow, or worth knowing."""

from __future__ import annotations

from functools import cache
from typing import NoReturn

from . import events

# The events of one kind are limited, and one package's many kernels must not hide another package from `must-reach`.
MOST_KERNELS_NAMED = events.MOST_OF_A_KIND - 10

_packages_reached: list[str] = []


class CheckerFinding(RuntimeError):
    """A kernel was told to do something that its contract forbids."""


class CheckerCannotFollow(RuntimeError):
    """The call may be fine, but the checker cannot tell."""


@cache
def reached(package: str, kernel: str) -> None:
    if package not in _packages_reached or len(_packages_reached) < MOST_KERNELS_NAMED:
        _packages_reached.append(package)
        events.emit("kernel", package=package, kernel=kernel)


@cache
def note(text: str) -> None:
    events.emit("note", text=text)


def found(kind: str, message: str) -> NoReturn:
    finding = CheckerFinding(f"[{kind}] {message}")
    events.emit_finding(finding)
    raise finding


def cannot_follow(reason: str) -> NoReturn:
    events.emit("unfollowed", reason=reason)
    raise CheckerCannotFollow(reason)
