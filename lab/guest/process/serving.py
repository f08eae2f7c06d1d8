"""The supervisor's part in testing a server: it waits until the server is ready, asks it, and stops it."""

from __future__ import annotations

import glob
import json
import os
import signal
import threading
import time
from contextlib import suppress

from ..protocol import SERVER_FILE, Server, ServerAsked, ServersStopped, WorkNotDone
from ..reporting import OUTPUT, send
from .tree import descendants, kill_all, send_signal, treats_signal

_POLL_SECONDS = 0.25
# After a failed request the server may still be reporting why.
_SECONDS_FOR_LAST_WORDS = 3
_LISTENING = "0A"


class Servers:
    """Follows the servers of one launch. Each gets its requests from a thread of its own."""

    def __init__(self) -> None:
        self.helpers_killed: list[int] = []
        self._is_done: dict[str, bool] = {}
        self._frozen: dict[int, set[int]] = {}
        """For each server's process that is about to exit, those under it."""
        self._next_look = 0.0

    def look(self, *, may_ask: bool) -> None:
        self._kill_frozen_helpers()
        if not may_ask or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _POLL_SECONDS
        servers = _living_servers()
        new = [server for server in servers if server.name not in self._is_done]
        if new and not _may_have_a_client(servers):
            for server in new:
                self._is_done[server.name] = False
                threading.Thread(target=self._test, args=(server,), daemon=True).start()
        # One server may pass its requests on to another, so none is stopped before all have answered.
        if servers and all(self._is_done.get(server.name) for server in servers):
            self._stop(servers)

    def _test(self, server: Server) -> None:
        # Only a run with a server pays for these imports.
        from .server_requests import Client, RequestFailed

        try:
            if not _listeners_on(server.port) <= set(server.inodes):
                raise RequestFailed(f"another program listens on port {server.port} too, so the lab sent no request")
            client = Client(server, *_options_of(server.pid))
            if not client.wait_until_ready():
                return
            send(ServerAsked(server.name, client.send_all()))
        except Exception as error:
            reason = str(error) if isinstance(error, RequestFailed) else f"the lab's client failed: {error!r}"
            send(WorkNotDone(reason))
            time.sleep(_SECONDS_FOR_LAST_WORDS)
        self._is_done[server.name] = True

    def _stop(self, servers: list[Server]) -> None:
        """Helpers are frozen until their server has exited, so that neither reports the other's end as a failure."""
        send(ServersStopped([server.name for server in servers], descendants()))
        for pid in {server.pid for server in servers if server.ends_its_process}:
            self._frozen[pid] = set(descendants(pid))
            for helper in self._frozen[pid]:
                send_signal(helper, signal.SIGSTOP)
        for server in servers:
            os.unlink(os.path.join(OUTPUT, SERVER_FILE.format(name=server.name)))

    def _kill_frozen_helpers(self) -> None:
        if self._frozen and (ended := self._frozen.keys() - descendants()):
            helpers = {helper for pid in ended for helper in self._frozen.pop(pid)}
            self.helpers_killed += helpers
            kill_all(lambda: helpers.intersection(descendants()))


def _living_servers() -> list[Server]:
    servers = []
    for path in glob.glob(os.path.join(glob.escape(OUTPUT), SERVER_FILE.format(name="*"))):
        with open(path) as file:
            servers.append(Server(**json.load(file)))
    living = descendants() if servers else []
    return [server for server in servers if server.pid in living]


def _may_have_a_client(servers: list[Server]) -> bool:
    """Any program beside a server in the background may be one, and so may any that is in the background itself."""
    own = {each for server in servers for each in (server.pid, *descendants(server.pid))}
    is_behind = any(server.in_background for server in servers)
    for _ in range(2):
        others = [each for each in set(descendants()) - own if own.isdisjoint(descendants(each))]
        # A shell makes a program in the background ignore this signal.
        if any(is_behind or treats_signal(each, signal.SIGQUIT, "SigIgn") for each in others):
            return True
        # The shell may have been between two programs.
        time.sleep(_POLL_SECONDS)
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
