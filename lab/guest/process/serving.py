"""The supervisor's part in testing a server: it waits until the server is ready, and has the requests sent."""

from __future__ import annotations

import glob
import json
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..protocol import SERVER_FILE, ServerAsked, WorkNotDone
from ..reporting import OUTPUT, send

_POLL_SECONDS = 0.25
# After a failed request the server may still be reporting why.
_SECONDS_FOR_LAST_WORDS = 3
_LISTENING = "0A"

Descendants = Callable[..., list[int]]
Server = dict[str, Any]
"""What `SERVER_FILE` holds."""


class Servers:
    """Follows the servers of one launch. Each gets its requests from a thread of its own."""

    def __init__(self, descendants: Descendants) -> None:
        self._descendants = descendants
        self._is_done: dict[str, bool] = {}
        self._next_look = 0.0

    def are_done(self) -> bool:
        """Whether there are any, and all have had their requests. The command would then never end by itself."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _POLL_SECONDS
            self._start_clients()
        return bool(self._is_done) and all(self._is_done.values())

    def _start_clients(self) -> None:
        servers = {}
        for path in glob.glob(os.path.join(glob.escape(OUTPUT), SERVER_FILE.format(pid="*"))):
            with open(path) as file:
                servers[path] = json.load(file)
        new = servers.keys() - self._is_done.keys()
        if not new or self._may_have_a_client(list(servers.values())):
            return
        for path in new:
            self._is_done[path] = False
            threading.Thread(target=self._test, args=(path, servers[path]), daemon=True).start()

    def _may_have_a_client(self, servers: list[Server]) -> bool:
        """Any program beside a server in the background may be one, and so may any that is in the background itself."""
        own = {each for server in servers for each in (server["pid"], *self._descendants(server["pid"]))}
        is_behind = any(server["in_background"] for server in servers)
        for _ in range(2):
            others = [each for each in set(self._descendants()) - own if own.isdisjoint(self._descendants(each))]
            if any(is_behind or _is_in_the_background(each) for each in others):
                return True
            # The shell may have been between two programs.
            time.sleep(_POLL_SECONDS)
        return False

    def _test(self, path: str, server: Server) -> None:
        # Only a run with a server pays for these imports.
        from .server_requests import Client, RequestFailed

        host, port = server["address"]
        try:
            if not _listeners_on(port) <= set(server["inodes"]):
                raise RequestFailed(f"another program listens on port {port} too, so the lab sent no request")
            client = Client(host, port, *_options_of(server["pid"]))
            if not client.wait_until_ready():
                return
            send(ServerAsked(client.send_all()))
        except Exception as error:
            reason = str(error) if isinstance(error, RequestFailed) else f"the lab's client failed: {error!r}"
            send(WorkNotDone(reason))
            time.sleep(_SECONDS_FOR_LAST_WORDS)
        self._is_done[path] = True


def _is_in_the_background(pid: int) -> bool:
    """A shell makes such a program ignore this signal."""
    with suppress(OSError), open(f"/proc/{pid}/status") as status:
        ignored = next(line for line in status if line.startswith("SigIgn:"))
        return bool(int(ignored.split()[1], 16) >> (signal.SIGQUIT - 1) & 1)
    return False


def _listeners_on(port: int) -> set[int]:
    """Their inodes. Programs can share a port, and the system then deals the connections out among them."""
    inodes = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            rows = map(str.split, file)
            inodes |= {int(row[9]) for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")}
    return inodes


def _options_of(pid: int) -> tuple[str | None, int | None]:
    """The server's API key and its largest batch, if it was given them."""
    with open(f"/proc/{pid}/cmdline", "rb") as command, open(f"/proc/{pid}/environ", "rb") as variables:
        entries = os.fsdecode(variables.read() + command.read()).split("\0")
    words = [word for entry in entries for word in entry.split("=", 1)]
    given = dict(zip((word.replace("_", "-") for word in words), words[1:]))
    batch = given.get("--max-num-seqs") or given.get("--max-running-requests") or ""
    return given.get("--api-key") or given.get("VLLM-API-KEY"), int(batch) if batch.isdecimal() else None
