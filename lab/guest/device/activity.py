"""Leaves a sign of when this process last computed, so that a script that is slow on a CPU is not taken for a hang."""

from __future__ import annotations

import math
import mmap
import os
import time
from functools import cache
from typing import Any

from ..protocol import ACTIVITY_FILE
from ..reporting import OUTPUT


def begin() -> None:
    _sign()[0] = math.inf


def end() -> None:
    _sign()[0] = time.time()


@cache
def _sign() -> Any:
    """The file is mapped into memory, because every operator writes it."""
    with open(os.path.join(OUTPUT, ACTIVITY_FILE.format(pid=os.getpid())), "w+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("d")


os.register_at_fork(after_in_child=_sign.cache_clear)
