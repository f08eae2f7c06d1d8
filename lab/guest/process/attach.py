"""Attaches the guest to a Python process. This runs at the start of every process of a run."""

from __future__ import annotations

import faulthandler
import os
import signal

from ..protocol import STACKS_FILE
from ..protocol.calls import CAPTURE_VARIABLE
from ..reporting import OUTPUT
from . import compiling, endings, files, gpus, identity, suites, unhandled
from .bytecode import share_bytecode
from .overlay import hide_beneath
from .shadows import guard

_attached = False


def attach() -> None:
    global _attached
    if _attached:
        return
    _attached = True
    if folder := os.environ.get("LAB_BYTECODE"):
        share_bytecode(folder)
    if overlay := os.environ.get("LAB_OVERLAY"):
        hide_beneath(overlay)
    dump_stacks_on_crash_and_hang()
    endings.record()
    identity.announce()
    suites.watch()
    unhandled.watch()
    gpus.set_up()
    compiling.watch()
    if CAPTURE_VARIABLE in os.environ:
        from .. import capture

        capture.install()
    if "LAB_NON_FINITE" in os.environ:
        from .. import non_finite

        non_finite.watch()
    if guarded := os.environ.get("LAB_GUARDED"):
        guard(guarded)
    if script := os.environ.get("LAB_SCRIPT"):
        files.watch(script)


def dump_stacks_on_crash_and_hang() -> None:
    stacks = os.open(os.path.join(OUTPUT, STACKS_FILE), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    faulthandler.enable(stacks)
    # The supervisor sends this before it kills a hang. Programs other than Python ignore it.
    faulthandler.register(signal.SIGWINCH, stacks)
