"""What a checker can say: reached, broken, could not follow, or worth knowing."""

from __future__ import annotations

from functools import cache
from typing import NoReturn

from .. import events


class CheckerFinding(RuntimeError):
    """A kernel was told to do something that its contract forbids."""


class CheckerCannotFollow(RuntimeError):
    """The call may be fine, but the checker cannot tell."""


@cache
def reached(package: str, kernel: str) -> None:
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
