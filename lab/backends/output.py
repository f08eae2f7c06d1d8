"""Reads what every backend leaves in a run's output folder: the guest's events, and the logs."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from lab.guest import protocol
from lab.guest.protocol import Event
from lab.support.errors import MachineFault

AnyEvent = TypeVar("AnyEvent", bound=Event, covariant=True)

# A dying process's last words lie within this much of the end of its log.
TAIL_BYTES = 256 * 1024


@dataclass(frozen=True)
class Sent(Generic[AnyEvent]):
    """An event, with who sent it and when."""

    event: AnyEvent
    pid: int
    rank: int | None
    time: float
    test: str | None


class Output:
    """One pass's output folder, with the events that it held when this was made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ranks: dict[int, int] = {}
        self._sent: dict[type[Event], list[Sent[Any]]] = defaultdict(list)
        try:
            for line in self.content(protocol.EVENTS_FILE).splitlines():
                self._add(**json.loads(line))
        except (ValueError, TypeError, AttributeError):
            raise MachineFault("The script's events were cut short. Is the disk full?") from None

    def sent(self, kind: type[AnyEvent]) -> list[Sent[AnyEvent]]:
        return self._sent[kind]

    def all(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        return [each.event for each in self._sent[kind]]

    def first(self, kind: type[AnyEvent]) -> AnyEvent | None:
        return next(iter(self.all(kind)), None)

    def content(self, name: str) -> bytes:
        file = self.folder / name
        return file.read_bytes() if file.is_file() else b""

    def text(self, name: str) -> str:
        return self.content(name).decode(errors="replace")

    def tail(self, name: str) -> str:
        return self.content(name)[-TAIL_BYTES:].decode(errors="replace")

    def last_line(self, name: str) -> str:
        return self.tail(name).strip().rpartition("\n")[2]

    def _add(self, type: str, event: object, pid: int, rank: int | None, time: float, test: str | None) -> None:
        kind = getattr(protocol, type)
        self._sent[kind].append(Sent(_adapter(kind).validate_python(event), pid, rank, time, test))
        if rank is not None:
            self.ranks[pid] = rank


@cache
def _adapter(kind: type[Event]) -> TypeAdapter[Event]:
    return TypeAdapter(kind)
