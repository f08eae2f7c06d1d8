"""Numbers the places of a kernel's source at which something can be found."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..toolkit.units import Source, file_named_by


class Line(NamedTuple):
    file: str
    number: int
    text: str


class Site(NamedTuple):
    verb: str
    lines: list[Line]
    """The innermost first, and then the calls that lead to it. Those in CUDA's and torch's headers are left out."""


class Sites:
    """Copies that the optimizer has made of one place have one number. 0 stands for no place."""

    def __init__(self, pieces: Mapping[str, str], sources: Mapping[str, Source]) -> None:
        self._pieces, self._sources = pieces, sources
        self._numbers: dict[object, int] = {}
        self.all = [Site("", [])]

    def number(self, verb: str, location: str | None) -> int:
        places = self._places(location)
        if (verb, places) not in self._numbers:
            self._numbers[verb, places] = len(self.all)
            lines = [self._line(file, number) for file, number, _ in places if file in self._sources and number]
            self.all.append(Site(verb, lines))
        return self._numbers[verb, places]

    def _line(self, file: str, number: int) -> Line:
        path, text = self._sources[file]
        return Line(path, number, "".join(text.split("\n")[number - 1 : number]).strip())

    def _places(self, location: str | None) -> tuple[tuple[str, int, str | None], ...]:
        if location is None:
            return ()
        scope = self._field(location, "scope")
        # The optimizer gives line 0 to what it has merged from several lines of one scope.
        line = int(self._field(location, "line") or 0) or int(self._field(scope, "line") or 0)
        place = file_named_by(self._pieces[str(self._field(scope, "file"))]), line, self._field(location, "column")
        return place, *self._places(self._field(location, "inlinedAt"))

    def _field(self, node: str | None, name: str) -> str | None:
        found = re.search(rf"[( ]{name}: (!?\d+)", self._pieces[node]) if node else None
        return found[1] if found else None
