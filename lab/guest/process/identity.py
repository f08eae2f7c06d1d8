"""Tells apart the Python processes under a run: their names, their ranks, and for a command their own logs."""

from __future__ import annotations

import faulthandler
import os
import sys
from contextlib import suppress
from typing import Any

from .. import events
from .suites import report_uncalled_tests

# Of what each process prints. The run's own logs keep far more.
KEPT_BYTES = 1024 * 1024


def announce() -> None:
    """A process leads if a shell or a launcher started it. Others are helpers, which may be meant to fail."""
    parent_rank, own_rank = os.environ.get("LAB_PARENT_RANK"), str(events.rank())
    os.environ["LAB_PARENT_RANK"] = own_rank
    leads = parent_rank != own_rank and "LAB_COMMAND" in os.environ
    events.emit("process", name=_name(), leads=leads)
    if leads and sys.argv[0].endswith(".py"):
        report_uncalled_tests(sys.argv[0])
    if "LAB_COMMAND" in os.environ:
        _OwnLog().follow()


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
            path = os.path.join(events.OUTPUT, f"process.{os.getpid()}.log")
            self._descriptor, self._room = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), KEPT_BYTES
            faulthandler.enable(self._descriptor)

    def _copy(self, stream: Any) -> None:
        write = stream.write

        def write_both(text: str) -> Any:
            if self._room > 0 and isinstance(text, str):
                with suppress(OSError):
                    self._room -= os.write(self._descriptor, text.encode(errors="replace"))
            return write(text)

        stream.write = write_both
