"""Tells apart the Python processes under a run: their names, their ranks, and for a command their own logs."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from ..protocol import PROCESS_LOG, ProcessStarted
from ..reporting import OUTPUT, rank, send
from ..reporting.frames import is_users_file
from ..reporting.own_errors import forwards_a_call
from ..settings import SETTINGS, hand_down
from .suites import report_uncalled_tests

# This much is kept of what each process prints. The run's own logs keep far more.
KEPT_BYTES = 1024 * 1024


def announce() -> None:
    parent_rank, own_rank = SETTINGS.parent_rank, str(rank())
    hand_down(parent_rank=own_rank)
    # A shell's child has no Python parent, and a launcher's child has a rank that its parent lacks.
    leads = parent_rank != own_rank and SETTINGS.is_command
    program = sys.argv[0]
    # A test may well run a script to see it fail.
    is_users = program.endswith(".py") and "PYTEST_CURRENT_TEST" not in os.environ and _lies_with_the_users(program)
    in_background = signal.getsignal(signal.SIGQUIT) is signal.SIG_IGN
    send(ProcessStarted(_name(), leads, is_users, is_one_liner=program == "-c", in_background=in_background))
    if leads and program.endswith(".py"):
        report_uncalled_tests(program)
    if SETTINGS.is_command:
        _OwnLog().follow()


def _lies_with_the_users(program: str) -> bool:
    """Libraries run helpers of their own, from their folders or from temporary ones."""
    path, script = os.path.abspath(program), SETTINGS.script or ""
    folders = (os.path.join(folder, "") for folder in (os.getcwd(), os.path.dirname(script)) if folder)
    return is_users_file(path) and path.startswith(tuple(folders))


def _name() -> str:
    with open("/proc/self/cmdline", "rb") as command:
        words = [os.path.basename(word) for word in os.fsdecode(command.read()).split("\0")[1:]]
    return next((word[:40] for word in words if word and not word.startswith("-")), "python")


class _OwnLog:
    """The processes share their output streams, so what each prints from Python is copied here too."""

    def __init__(self) -> None:
        self._open()

    def follow(self) -> None:
        os.register_at_fork(after_in_child=self._open)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            self._copy(stream)

    def _open(self) -> None:
        with suppress(OSError):
            path = os.path.join(OUTPUT, PROCESS_LOG.format(pid=os.getpid()))
            self._descriptor, self._room = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), KEPT_BYTES
            faulthandler.enable(self._descriptor)

    def _copy(self, stream: Any) -> None:
        write = stream.write

        @forwards_a_call
        def write_both(text: str) -> Any:
            if self._room > 0 and isinstance(text, str):
                with suppress(OSError):
                    self._room -= os.write(self._descriptor, text.encode(errors="replace"))
            return write(text)

        stream.write = write_both
