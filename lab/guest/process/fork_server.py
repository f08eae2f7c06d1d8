"""A parent that only imports, and forks a child for each run of one script.

Its environment is a link, which the lab points at each probe's own. It takes a request and gives an answer on each
line of JSON: `{"preload": MODULE}` or `{"timeout": SECONDS}`.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import importlib
import json
import linecache
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import IO, NoReturn

from .. import device
from ..packages import cuda_source
from ..protocol import Forked, ProcessStarted
from ..reporting import send, sent_types
from ..settings import SETTINGS
from . import inventory, supervisor, tree
from .attach import dump_stacks_on_crash_and_hang
from .preloading import Preloader
from .runner import enter_folder_of, run_script


def serve(script: str) -> None:
    answers = os.dup(1)
    # What the imports print belongs in each child's log.
    printed: dict[int, IO[bytes]] = {stream: tempfile.TemporaryFile() for stream in (1, 2)}  # noqa: SIM115
    for stream, file in printed.items():
        os.dup2(file.fileno(), stream)
    enter_folder_of(script)
    supervisor.adopt_orphans()
    preloader = Preloader()
    for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115
        request, answer = json.loads(line), {}
        if "preload" in request:
            gc.disable()
            answer = preloader.preload(request["preload"])
            if not _is_safe_to_fork(script):
                return
            # So that a child's collector neither walks nor copies all these objects.
            gc.freeze()
            gc.enable()
        elif _fork(request["timeout"]):
            os.close(answers)
            for stream, file in printed.items():
                os.write(stream, os.pread(file.fileno(), 1 << 16, 0))
            _start_afresh()
            _run_and_leave(script, preloader)
        os.write(answers, json.dumps(answer).encode() + b"\n")


def _run_and_leave(script: str, preloader: Preloader) -> NoReturn:
    """Threads and exit handlers end as usual. Module teardown is skipped, since for torch it outlasts many scripts."""
    code = 0
    try:
        run_script(script, preloader.hide)
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        code = stop.code
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)


def _is_safe_to_fork(script: str) -> bool:
    is_alone = threading.active_count() == 1 and not tree.descendants()
    # What an import reported here would be missing from each child's events.
    has_reported = not sent_types <= {ProcessStarted}
    return is_alone and not (_has_loaded_cuda() or has_reported or inventory.modules_beside(script))


def _has_loaded_cuda() -> bool:
    if SETTINGS.card:
        # The virtual GPU's driver is loaded along with torch, even if CUDA is never used.
        cuda = sys.modules.get("torch.cuda")
        return bool(cuda and cuda.is_initialized())
    with open("/proc/self/maps", "rb") as maps:
        return b"/libcuda.so" in maps.read()


def _fork(timeout: float) -> bool:
    """True in the child. The parent returns when the child has ended."""
    (stdout, child_stdout), (stderr, child_stderr) = os.pipe(), os.pipe()
    started = time.monotonic()
    pid = os.fork()
    if pid == 0:
        os.setsid()
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (child_stdout, 1), (child_stderr, 2)):
            os.dup2(source, target)
    os.close(child_stdout)
    os.close(child_stderr)
    if pid:
        supervisor.supervise(timeout, (pid, stdout, stderr), started)
        return False
    os.close(stdout)
    os.close(stderr)
    return True


def _start_afresh() -> None:
    """Clear the caches of the parent's environment, and seed the random generators afresh."""
    dump_stacks_on_crash_and_hang()
    device.start_afresh()
    if SETTINGS.card:
        cuda_source.offer_toolkit()
    # Imports make objects that all stay alive, and the collector would take a tenth of their time.
    gc.set_threshold(50_000)
    sys.path_importer_cache.clear()
    importlib.invalidate_caches()
    linecache.clearcache()
    for name in ("importlib.metadata", "importlib_metadata"):
        listings = getattr(sys.modules.get(name), "FastPath", object).__new__
        getattr(listings, "cache_clear", lambda: None)()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if hasattr(sys.modules.get("torch"), "default_generator"):
        sys.modules["torch"].default_generator.seed()
    send(Forked())
