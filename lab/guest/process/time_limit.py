"""Stops a test that has passed its time limit, and keeps its process for the other tests where that is safe.

The test gets an exception at its next operator or kernel, or from a signal while none of the lab's code is running. If
it does not end soon after that, or leaves something running, the process ends, and the command is started again.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from types import FrameType

from .. import reporting
from ..protocol import TestOverdue
from ..reporting import overdue, send
from ..reporting.frames import GUEST_FOLDER, frames_of
from ..settings import SETTINGS
from . import compiling
from .gpus import wait_for_the_gpu
from .tree import descendants

# The functions of pytest and unittest that call a test's body. A fixture that is cut short would spoil other tests.
_CALLERS_OF_A_BODY = ("pytest_pyfunc_call", "_callTestMethod")
_KEEPERS_OF_STATE = ("__enter__", "__exit__", "__del__", "_find_and_load")
_SIGNAL = signal.SIGRTMAX - 1
_SECONDS_BETWEEN_SIGNALS = 0.05
# A test gets this many times its limit to end, up to about what a new start of a large package costs.
_LIMITS_OF_GRACE, _MOST_SECONDS_OF_GRACE = 3, 30


class TimeLimit:
    """That of one test, which runs in the current thread."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._thread = seconds, threading.get_ident()
        self._has_ended, self._lock = threading.Event(), threading.Lock()
        self.has_passed = False
        # A kernel that hangs keeps a real card, and other ranks would wait for this one.
        is_alone = not SETTINGS.has_real_gpu and os.environ.get("WORLD_SIZE", "1") == "1"
        self._may_keep_process = (
            is_alone and SETTINGS.is_command and threading.current_thread() is threading.main_thread()
        )
        if self._may_keep_process:
            signal.signal(_SIGNAL, _on_signal)
            self._workers_before = _workers()
        threading.Thread(target=self._watch, daemon=True).start()

    def end(self) -> bool:
        """Returns whether the test has passed its limit."""
        with self._lock:
            self._has_ended.set()
            overdue.should_stop = None
        if self.has_passed and (_workers() - self._workers_before or not _is_gpu_usable()):
            os._exit(1)
        return self.has_passed

    def _watch(self) -> None:
        started, compiled_before, compiled = time.monotonic(), compiling.seconds_so_far(), 0.0
        while (left := started + compiling.time_allowed(self._seconds, compiled) - time.monotonic()) > 0:
            if self._has_ended.wait(left):
                return
            compiled = compiling.seconds_so_far() - compiled_before
        with self._lock:
            if self._has_ended.is_set():
                return
            stack = reversed(list(traceback.walk_stack(sys._current_frames()[self._thread])))
            send(TestOverdue(self._seconds, frames_of(stack), compiled))
            if not self._may_keep_process:
                os._exit(1)
            self.has_passed, overdue.should_stop = True, self._is_in_its_body
            reporting.why_unsupported = reporting.why_unsupported or "it passed its time limit"
        deadline = time.monotonic() + min(_LIMITS_OF_GRACE * self._seconds, _MOST_SECONDS_OF_GRACE)
        while not self._has_ended.wait(_SECONDS_BETWEEN_SIGNALS):
            if time.monotonic() > deadline:
                os._exit(1)
            signal.pthread_kill(self._thread, _SIGNAL)

    def _is_in_its_body(self) -> bool:
        """A test that is cleaning up after the exception is left to do so."""
        is_cleaning_up = isinstance(sys.exc_info()[1], overdue.TestStopped)
        return not is_cleaning_up and _frames_of_the_body(sys._current_frames()[self._thread]) is not None


def _on_signal(number: int, frame: FrameType | None) -> None:
    frames = _frames_of_the_body(frame)
    if frames is not None and not any(each.f_code.co_filename.startswith(GUEST_FOLDER) for each in frames):
        overdue.stop_if_overdue()


def _frames_of_the_body(frame: FrameType | None) -> list[FrameType] | None:
    """None outside a test's body, and where an exception would leave a module or a setting half made."""
    frames: list[FrameType] = []
    while frame and frame.f_code.co_name not in _KEEPERS_OF_STATE:
        if frame.f_code.co_name in _CALLERS_OF_A_BODY:
            return frames
        frames.append(frame)
        frame = frame.f_back
    return None


def _workers() -> set[object]:
    """The threads that would keep this process alive, and its children."""
    workers: set[object] = {thread for thread in threading.enumerate() if not thread.daemon}
    return workers | set(descendants())


def _is_gpu_usable() -> bool:
    """It is not if the test was stopped with a capture open."""
    try:
        wait_for_the_gpu()
    except Exception:
        return False
    return True
