"""Finds the processes under this one, and signals them."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection
from typing import Literal

_POLL_SECONDS = 0.005
# A process stuck in a driver cannot be killed at all, so the wait has an end.
_MOST_SECONDS_TO_DIE = 10


def descendants(root: int | None = None) -> list[int]:
    """Every living process under `root`, or else under this one, parents first."""
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as stat:
            state, parent = stat.read().rpartition(b")")[2].split()[:2]
            if state != b"Z" or len(os.listdir(f"/proc/{pid}/task")) > 1:
                children.setdefault(int(parent), []).append(int(pid))
    found = [root or os.getpid()]
    for parent_pid in found:
        found += children.get(parent_pid, [])
    return found[1:]


def send_signal(pid: int, signum: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signum)


def treats_signal(pid: int, signum: int, how: Literal["SigCgt", "SigIgn"]) -> bool:
    """Whether the process catches the signal, or whether it ignores it."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as status:
        mask = next(line for line in status if line.startswith(how))
        return bool(int(mask.split()[1], 16) >> (signum - 1) & 1)
    return False


def kill_all(living: Callable[[], Collection[int]]) -> None:
    """Returns once `living` names none."""
    deadline = time.monotonic() + _MOST_SECONDS_TO_DIE
    while (left := living()) and time.monotonic() < deadline:
        for pid in left:
            send_signal(pid, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
