"""Records when this process last computed for the virtual GPU, so that a slow script is not taken for a hang."""

from __future__ import annotations

import math
import mmap
import os
import time
from functools import cache
from typing import Any

from ..protocol import ACTIVITY_FILE
from ..settings import SETTINGS
from .overdue import stop_if_overdue

_in_progress: list[float] = []
_seconds_spent = 0.0


def begin() -> None:
    stop_if_overdue()
    _in_progress.append(time.time())
    _last_active()[0] = math.inf


def end() -> None:
    global _seconds_spent
    if len(_in_progress) == 1:
        _last_active()[0] = now = time.time()
        _seconds_spent += now - _in_progress[0]
    del _in_progress[-1:]


def seconds_spent() -> float:
    return _seconds_spent


@cache
def _last_active() -> Any:
    """The file is mapped into memory, because every operator writes it.

    Two threads may get here at once, and emptying a file that the other has mapped would crash that one.
    """
    with open(os.path.join(SETTINGS.output, ACTIVITY_FILE.format(pid=os.getpid())), "a+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("d")


os.register_at_fork(after_in_child=_last_active.cache_clear)
os.register_at_fork(after_in_child=_in_progress.clear)
