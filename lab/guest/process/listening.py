"""Tells the supervisor when a process has become an HTTP server that nothing in the run is going to ask."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

from ..imports import after_import
from ..protocol import SERVER_FILE, ServerListening
from ..reporting import OUTPUT, send
from ..reporting.frames import is_users_frame
from ..wrapping import before

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1", "::1": "::1"}


def watch(*, is_on_top: bool) -> None:
    """`is_on_top` says that no other Python process of the run lies above this one."""
    top = os.getpid() if is_on_top else None
    # A server sets its own handlers later.
    in_background = signal.getsignal(signal.SIGQUIT) is signal.SIG_IGN

    def announce(sockets: Sequence[Any], *, has_tls: bool) -> None:
        # A server in another thread only assists the program, as one for metrics does.
        if threading.current_thread() is threading.main_thread():
            _announce(sockets, has_tls=has_tls, is_on_top=os.getpid() == top, in_background=in_background)

    def of_uvicorn(server: Any) -> None:
        announce([each for listener in server.servers for each in listener.sockets], has_tls=server.config.is_ssl)

    def of_python(server: Any, *args: Any, **kwargs: Any) -> None:
        announce([server.socket], has_tls=hasattr(server.socket, "cipher"))

    after_import("uvicorn.server", lambda module: before(module.Server, "main_loop", of_uvicorn))
    after_import("http.server", lambda module: before(module.HTTPServer, "serve_forever", of_python))


def _announce(sockets: Sequence[Any], *, has_tls: bool, is_on_top: bool, in_background: bool) -> None:
    addresses = [each.getsockname()[:2] for each in sockets if isinstance(each.getsockname(), tuple)]
    local = [(_LOOPBACK_OF.get(host, host), port) for host, port in addresses]
    local = [(host, port) for host, port in local if host == "::1" or host.startswith("127.")]
    obstacles = {
        "another Python process started it, which may be its client": not is_on_top,
        "your code runs beside it, and may be its client": any(map(is_users_frame, _frames_of_other_work())),
        "it does not listen on this machine's loopback": not local,
        "it uses TLS": has_tls,
    }
    obstacle = next((why for why, holds in obstacles.items() if holds), None)
    send(ServerListening(obstacle))
    if obstacle is None:
        inodes = [os.fstat(each.fileno()).st_ino for each in sockets]
        server = {"pid": os.getpid(), "address": local[0], "inodes": inodes, "in_background": in_background}
        path = os.path.join(OUTPUT, SERVER_FILE.format(pid=os.getpid()))
        with open(f"{path}.new", "w") as file:
            json.dump(server, file)
        os.replace(f"{path}.new", path)


def _frames_of_other_work() -> Iterator[FrameType]:
    """Those of other threads, and of the event loop's other tasks."""
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            yield from (frame for frame, _ in traceback.walk_stack(innermost))
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                yield from task.get_stack()
