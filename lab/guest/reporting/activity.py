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

_in_progress: list[None] = []


def begin() -> None:
    _in_progress.append(None)
    _last_active()[0] = math.inf


def end() -> None:
    del _in_progress[-1:]
    if not _in_progress:
        _last_active()[0] = time.time()


@cache
def _last_active() -> Any:
    """The file is mapped into memory, because every operator writes it."""
    with open(os.path.join(SETTINGS.output, ACTIVITY_FILE.format(pid=os.getpid())), "w+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("d")


os.register_at_fork(after_in_child=_last_active.cache_clear)
os.register_at_fork(after_in_child=_in_progress.clear)
