"""Ends a process that takes too much of the machine's memory.

A grown size can fill the memory in seconds: a package may build a table of that size on the host, or have Triton
unroll a loop over it. Native code may hold Python's lock meanwhile, so another process has to watch. A limit from
`setrlimit` would count the virtual card's unused memory.
"""

from __future__ import annotations

import os
import signal
import time

_POLL_SECONDS = 0.05


def end_this_process_above(most_bytes: int) -> None:
    """Call it before any thread starts, as it forks."""
    watched = os.getpid()
    if os.fork():
        return
    try:
        while os.getppid() == watched:
            if _private_bytes(watched) > most_bytes:
                os.kill(watched, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
    finally:
        os._exit(0)


def _private_bytes(process: int) -> int:
    with open(f"/proc/{process}/statm") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
