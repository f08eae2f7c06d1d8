"""Reports torch's peaks of memory on a real card. The virtual GPU keeps its own, in `device/native/usage.c`."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from ..imports import after_import
from ..internals.any_torch import at_start, before_peaks_are_reset
from ..protocol import MemoryPeaks, MemoryWatched
from ..reporting import send
from ..wrapping import before

_watched_process: int | None = None
_peaks: dict[str, tuple[int, int, int]] = {}


def watch() -> None:
    after_import("torch.cuda", lambda cuda: at_start(cuda, _begin))
    atexit.register(_report, is_last=True)
    before(os, "_exit", lambda status: _report(is_last=True))


def _begin() -> None:
    global _watched_process
    _watched_process = os.getpid()
    send(MemoryWatched())
    before_peaks_are_reset(sys.modules["torch"], lambda *device: _report(is_last=False))


def _report(*, is_last: bool) -> None:
    if _watched_process != os.getpid():
        return
    earlier, cuda = dict(_peaks), sys.modules["torch.cuda"]
    # A failed context or an allocator without statistics must not become a failure of the script's.
    with suppress(Exception):
        for device in range(cuda.device_count()):
            if reserved := cuda.max_memory_reserved(device):
                card = cuda.get_device_properties(device)
                name = str(getattr(card, "uuid", device))
                allocated_before, reserved_before, _ = earlier.get(name, (0, 0, 0))
                allocated = max(allocated_before, cuda.max_memory_allocated(device))
                _peaks[name] = allocated, max(reserved_before, reserved), card.total_memory
        if is_last or earlier != _peaks:
            send(MemoryPeaks(_peaks, is_last))
