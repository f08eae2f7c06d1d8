"""Attaches the guest to a Python process. This runs at the start of every process of a run."""

from __future__ import annotations

import faulthandler
import os
import signal

from ..protocol import STACKS_FILE
from ..reporting import OUTPUT
from ..settings import SETTINGS
from . import children, compiling, endings, files, gpus, identity, listening, patched_sources, suites, unhandled
from .bytecode import share_bytecode
from .overlay import hide_beneath
from .shadows import guard

_attached = False


def attach() -> None:
    global _attached
    if _attached:
        return
    _attached = True
    if SETTINGS.bytecode_folder:
        share_bytecode(SETTINGS.bytecode_folder)
    if SETTINGS.overlay:
        hide_beneath(SETTINGS.overlay)
    dump_stacks_on_crash_and_hang()
    endings.record()
    listening.watch(is_on_top=SETTINGS.parent_rank is None)
    identity.announce()
    children.keep_attached()
    suites.watch()
    unhandled.watch()
    gpus.set_up()
    compiling.watch()
    patched_sources.watch()
    if SETTINGS.capture:
        from .. import capture

        capture.install()
    if SETTINGS.reports_non_finite:
        from . import non_finite

        non_finite.watch()
    if SETTINGS.guarded_modules:
        guard(SETTINGS.guarded_modules)
    if SETTINGS.script:
        files.watch(SETTINGS.script)


def dump_stacks_on_crash_and_hang() -> None:
    stacks = os.open(os.path.join(OUTPUT, STACKS_FILE), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    faulthandler.enable(stacks)
    # The supervisor sends this before it kills a hang. Programs other than Python ignore it.
    faulthandler.register(signal.SIGWINCH, stacks)
