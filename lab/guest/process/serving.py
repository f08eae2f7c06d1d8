"""The supervisor's part in testing a server: it waits until the server is ready, and has the requests sent."""

from __future__ import annotations

import glob
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..protocol import SERVER_FILE, ServerAsked, WorkNotDone
from ..reporting import OUTPUT, send

_POLL_SECONDS = 0.25
# After a failed request the server may still be reporting why.
_SECONDS_FOR_LAST_WORDS = 3
_LISTENING = "0A"

Descendants = Callable[..., list[int]]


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
        is_waiting = any(each["in_background"] for each in servers.values())
        if is_waiting and self._has_other_programs([each["pid"] for each in servers.values()]):
            return
        for path in servers.keys() - self._is_done.keys():
            self._is_done[path] = False
            threading.Thread(target=self._test, args=(path, servers[path]), daemon=True).start()

    def _has_other_programs(self, servers: list[int]) -> bool:
        """A shell that has put its servers in the background may still start a client, unless it only waits."""
        own = {*servers, *(each for server in servers for each in self._descendants(server))}
        for _ in range(2):
            others = set(self._descendants()) - own
            if any(own.isdisjoint(self._descendants(each)) for each in others):
                return True
            # It may have been between two programs.
            time.sleep(_POLL_SECONDS)
        return False

    def _test(self, path: str, server: dict) -> None:  # type: ignore[type-arg]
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
