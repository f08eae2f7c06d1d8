"""Runs the lab's candidate scripts one after another, so that torch is imported and each kernel is compiled once.

This is only for the virtual GPU, where a fault leaves the process usable. It only guides a search: the script that the
search ends with is run again in a new process.
"""

from __future__ import annotations

import faulthandler
import gc
import itertools
import os
import threading
import time
from typing import Any
from weakref import WeakSet

from .. import reporting
from ..imports import after_import
from ..protocol.calls import SLOW_TRIAL, STOP_FILE, TRIAL_FILE
from ..settings import hand_down
from ..wrapping import before
from .memory_guard import end_this_process_above

_POLL_SECONDS = 0.002
_FACTOR_OF_A_SLOW_TRIAL = 5


def serve(most_seconds: float, *, most_bytes: int | None, tunes_afresh: bool) -> None:
    """The process ends when the lab says so, or when a trial takes more time or memory than it may."""
    if most_bytes:
        end_this_process_above(most_bytes)
    threading.Thread(target=_stop_when_told, daemon=True).start()
    mailbox = os.path.join(reporting.OUTPUT, TRIAL_FILE)
    tuners: WeakSet[Any] = WeakSet()

    def watch_tuners(autotuner: Any) -> None:
        before(autotuner.Autotuner, "run", lambda tuner, *args, **kwargs: tuners.add(tuner))

    after_import("triton.runtime.autotuner", watch_tuners)
    for number in itertools.count():
        while not os.path.exists(mailbox):
            time.sleep(_POLL_SECONDS)
        with open(mailbox, encoding="utf-8") as file:
            source = file.read()
        # A fault may lie in a configuration that is launched only while a kernel is tuned.
        for tuner in tuners if tunes_afresh else ():
            tuner.cache.clear()
        reporting.enter_test(f"trial {number}")
        reporting.forget_failures()
        factor = _FACTOR_OF_A_SLOW_TRIAL if source.endswith(SLOW_TRIAL) else 1
        hand_down(timeout=most_seconds * factor)
        faulthandler.dump_traceback_later(most_seconds * factor, exit=True)
        _run(source, os.path.join(reporting.OUTPUT, f"trial_{number}.py"))
        faulthandler.cancel_dump_traceback_later()
        # Tensors in a failure's frames would count against the card's memory. What is loaded stays, and is skipped.
        gc.collect()
        gc.freeze()
        os.remove(mailbox)


def _stop_when_told() -> None:
    while not os.path.exists(os.path.join(reporting.OUTPUT, STOP_FILE)):
        time.sleep(50 * _POLL_SECONDS)
    os._exit(0)


def _run(source: str, path: str) -> None:
    # Triton reads a kernel's source from its file.
    with open(path, "w", encoding="utf-8") as file:
        file.write(source)
    namespace = {"__name__": "__main__", "__file__": path}
    try:
        exec(compile(source, path, "exec", dont_inherit=True), namespace)
    except Exception as error:
        reporting.send_exception(error, "fatal")
    namespace.clear()
