"""Records how this process ends, since its parent may never tell: `wait` and `; echo done` hide an exit code."""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..imports import after_import
from ..protocol import ENDING_FILE, SignalSent, WorkerStarted
from ..reporting import OUTPUT, send, send_exception
from ..reporting.frames import package_of
from ..wrapping import before

# Far above the descriptors that a script opens, so that one which closes them all does not get this number back.
_HIGH_DESCRIPTOR = 200
_PF_EXITING = 4
_ENDING_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGQUIT, signal.SIGINT)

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
    before(os, "killpg", lambda group, signum: _report_signal(-group, signum))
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
    if not signum:
        return
    targets = list(filter(_is_alive, [pid] if pid > 0 else _members_of(-pid or os.getpgrp())))
    packages = {package_of(frame) for frame, _ in traceback.walk_stack(sys._getframe())}
    # These only pass on what the user's own code asks of them.
    by_package = bool(packages - {None, "psutil", "_pytest", "pytest", "pluggy"})
    error = sys.exc_info()[1]
    if isinstance(error, Exception) and signum in _ENDING_SIGNALS and {os.getpid(), os.getppid()} & set(targets):
        # A server's worker takes the whole server down in this way when it has failed.
        send_exception(error, "fatal")
    for target in targets:
        send(SignalSent(target, int(signum), by_package))


def _members_of(group: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                yield pid


def _is_alive(pid: int) -> bool:
    """A pool that has lost a worker signals them all, the dead one too."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        flags = int(status.read().rpartition(b")")[2].split()[6])
        return not flags & _PF_EXITING
    return False


def _report_worker(process: Any, *args: object, **kwargs: object) -> None:
    open_own_file()
    send(WorkerStarted(parent=process._parent_pid))
