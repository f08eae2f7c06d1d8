"""Records how this process ends, since its parent may never tell: `wait` and `; echo done` hide an exit code."""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any

from ..exceptions import package_of
from ..imports import after_import
from ..protocol import ENDING_FILE, SignalSent, WorkerStarted
from ..reporting import OUTPUT, send
from ..wrapping import before

# Far above the descriptors that a script opens, so that one which closes them all does not get this number back.
_HIGH_DESCRIPTOR = 200

_descriptor = -1


def record() -> None:
    global _descriptor
    with open(os.devnull, "wb") as placeholder:
        _descriptor = fcntl.fcntl(placeholder, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    open_own_file()
    _record_exit_code()
    # These leave without running the C library's exit handlers. A process that becomes another program has not failed.
    before(os, "_exit", lambda status: _write_code(status))
    for name in ("execv", "execve"):
        before(os, name, lambda *args, **kwargs: _write_code(0))
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        faulthandler.register(signal.SIGTERM, _descriptor, chain=True)
    os.register_at_fork(after_in_child=lambda: _write_to(os.devnull))
    before(os, "kill", _report_signal)
    after_import("multiprocessing.process", lambda module: before(module.BaseProcess, "_bootstrap", _report_worker))


def open_own_file() -> None:
    _write_to(os.path.join(OUTPUT, ENDING_FILE.format(pid=os.getpid())))


def _write_to(path: str) -> None:
    with suppress(OSError), open(path, "wb") as file:
        os.dup2(file.fileno(), _descriptor, inheritable=False)


def _write_code(code: int) -> None:
    with suppress(OSError, TypeError):
        os.pwrite(_descriptor, bytes([code % 256]), 0)


def _record_exit_code() -> None:
    """Python's own exit handlers are not told the code. glibc's are: it calls `handler(code, argument)`.

    With `fputc` as the handler and a file as the argument, that writes the code as one byte.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):
        import atexit

        atexit.register(_write_code, 0)
        return
    libc.fdopen.restype = ctypes.c_void_p
    libc.on_exit(libc.fputc, ctypes.c_void_p(libc.fdopen(_descriptor, b"w")))


def _report_signal(pid: int, signum: int) -> None:
    if signum and pid != os.getpid():
        packages = {package_of(frame) for frame, _ in traceback.walk_stack(sys._getframe())}
        # These only pass on what the user's own code asks of them.
        send(SignalSent(pid, int(signum), by_package=bool(packages - {None, "psutil", "_pytest", "pytest", "pluggy"})))


def _report_worker(process: Any, *args: object, **kwargs: object) -> None:
    open_own_file()
    send(WorkerStarted(parent=process._parent_pid))
