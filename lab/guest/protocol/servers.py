"""The events for a server that a job starts, and what that server tells the supervisor."""

from __future__ import annotations

from dataclasses import dataclass

from .events import Event


@dataclass(frozen=True)
class Server:
    """What `SERVER_FILE` holds."""

    name: str
    """As in `ServerListening`."""
    pid: int
    host: str
    port: int
    inodes: list[int]
    """Those of its sockets."""
    in_background: bool
    ends_its_process: bool
    """When it is told to stop, its process exits at once with code 0. Any other server returns to its caller."""


@dataclass(frozen=True)
class ServerListening(Event):
    """The main thread of this process now waits for HTTP requests."""

    server: str
    """It names the server within the run, since one process may have several."""
    obstacle: str | None
    """A clause on why the lab sends it none."""


@dataclass(frozen=True)
class RequestSent(Event):
    """The supervisor is about to send a server one of its fixed requests."""

    server: str
    name: str


@dataclass(frozen=True)
class ServerAsked(Event):
    """A server has answered all of these."""

    server: str
    requests: list[str]


@dataclass(frozen=True)
class ServersStopped(Event):
    """The supervisor has no more requests for these servers, and is about to stop them. The job then goes on."""

    servers: list[str]
    running: list[int]
    """All of the run's processes at this moment."""
