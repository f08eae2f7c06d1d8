"""Tells whether the user's file of accepted findings has a fault of a kernel."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from ..protocol import ACCEPTED_FILE, StackFrame, name_of_finding
from ..settings import SETTINGS
from .statements import statement_of


def is_accepted(kind: str, kernel: str | None, argument: str | None, inner_frames: Sequence[StackFrame]) -> bool:
    """`inner_frames` are the lines of the kernel itself."""
    statement = statement_of(inner_frames) if _lines() else None
    if not (statement and kernel):
        return False
    return name_of_finding(kind, statement.file, kernel, argument, statement.text) in _lines()


@cache
def _lines() -> frozenset[str]:
    with suppress(FileNotFoundError), open(os.path.join(SETTINGS.output, ACCEPTED_FILE), encoding="utf-8") as file:
        return frozenset(file.read().splitlines())
    return frozenset()
