"""Tells the supervisor when a process has become an HTTP server that nothing in the run is going to ask.

When the supervisor has asked it, the server stops, and the job goes on with whatever follows.
"""

from __future__ import annotations

import itertools
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from types import FrameType
from typing import Any

from ..imports import after_import
from ..protocol import SERVER_FILE, Server, ServerListening
from ..reporting import OUTPUT, send
from ..reporting.frames import is_users_file, is_users_frame, package_of
from ..wrapping import before

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1", "::1": "::1"}
# Their programs have no work left once they have served, and may report their own shutdown as a failure.
_ONLY_SERVING = {"vllm", "sglang"}
_POLL_SECONDS = 0.05

_numbers = itertools.count()


def watch(*, is_on_top: bool) -> None:
    """`is_on_top` says that no other Python process of the run lies above this one."""
    top = os.getpid() if is_on_top else None
    # A server sets its own handlers later.
    in_background = signal.getsignal(signal.SIGQUIT) is signal.SIG_IGN

    def announce(sockets: Sequence[Any], stop: Callable[[], None], *, has_tls: bool) -> None:
        # A server in another thread only assists the program, as one for metrics does.
        if threading.current_thread() is threading.main_thread():
            _announce(sockets, stop, has_tls=has_tls, is_on_top=os.getpid() == top, in_background=in_background)

    def of_uvicorn(server: Any) -> None:
        sockets = [each for listener in server.servers for each in listener.sockets]
        announce(sockets, lambda: setattr(server, "should_exit", True), has_tls=server.config.is_ssl)

    def of_python(server: Any, *args: Any, **kwargs: Any) -> None:
        announce([server.socket], server.shutdown, has_tls=hasattr(server.socket, "cipher"))

    after_import("uvicorn.server", lambda module: before(module.Server, "main_loop", of_uvicorn))
    after_import("http.server", lambda module: before(module.HTTPServer, "serve_forever", of_python))


def _announce(
    sockets: Sequence[Any], stop: Callable[[], None], *, has_tls: bool, is_on_top: bool, in_background: bool
) -> None:
    addresses = [each.getsockname()[:2] for each in sockets if isinstance(each.getsockname(), tuple)]
    local = [(_LOOPBACK_OF.get(host, host), port) for host, port in addresses]
    local = [(host, port) for host, port in local if host == "::1" or host.startswith("127.")]
    obstacles = {
        "another Python process started it, which may be its client": not is_on_top,
        "your code runs beside it, and may be its client": _has_other_work_of_the_user(),
        "it does not listen on this machine's loopback": not local,
        "it uses TLS": has_tls,
    }
    obstacle = next((why for why, holds in obstacles.items() if holds), None)
    name = f"{os.getpid()}.{next(_numbers)}"
    send(ServerListening(name, obstacle))
    if obstacle is None:
        inodes = [os.fstat(each.fileno()).st_ino for each in sockets]
        _offer(Server(name, os.getpid(), *local[0], inodes, in_background, _only_serves()), stop)


def _offer(server: Server, stop: Callable[[], None]) -> None:
    path = os.path.join(OUTPUT, SERVER_FILE.format(name=server.name))
    with open(f"{path}.new", "w") as file:
        json.dump(asdict(server), file)
    os.replace(f"{path}.new", path)

    def stop_when_told() -> None:
        while os.path.exists(path):
            time.sleep(_POLL_SECONDS)
        if server.ends_its_process:
            os._exit(0)
        stop()

    threading.Thread(target=stop_when_told, daemon=True).start()


def _only_serves() -> bool:
    """Whether this process is known to have nothing to do after its server."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    # The package's own command may lie in any folder.
    callers = [frame for frame in stack if os.path.basename(frame.f_code.co_filename) not in _ONLY_SERVING]
    packages = [package for frame in callers if (package := package_of(frame))]
    return not any(map(is_users_frame, callers)) and bool(packages) and packages[-1] in _ONLY_SERVING


def _has_other_work_of_the_user() -> bool:
    timers = [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
    waiting = [code.co_filename for timer in timers if (code := getattr(timer.function, "__code__", None))]
    return any(map(is_users_file, waiting)) or any(map(is_users_frame, _frames_of_other_work()))


def _frames_of_other_work() -> Iterator[FrameType]:
    """Those of other threads, and of the event loop's other tasks."""
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            yield from (frame for frame, _ in traceback.walk_stack(innermost))
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                yield from task.get_stack()
