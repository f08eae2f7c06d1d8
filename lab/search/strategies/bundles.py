"""Which changes between two locks must be made together, and in what order they can be made one by one. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from lab.environments.pins import Pins, name_of

Bundle = tuple[str, ...]
"""Packages, none of which can change without the others."""


@dataclass(frozen=True)
class Side:
    """One of the two locks, with what each of its packages requires."""

    pins: Pins
    requires: Mapping[str, list[Requirement]]

    def meets(self, requirement: Requirement) -> bool:
        pin = self.pins.get(name_of(requirement))
        return pin is not None and (
            pin.version is None or requirement.specifier.contains(pin.version, prereleases=True)
        )


class Changes:
    """The differences between two locks, and which of them must be made together."""

    def __init__(self, good: Side, bad: Side) -> None:
        self._good, self._bad = good.pins, bad.pins
        self.names = sorted(name for name in {*good.pins, *bad.pins} if good.pins.get(name) != bad.pins.get(name))
        self._brings: dict[str, set[str]] = {name: set() for name in self.names}
        for name in self.names:
            # A new version brings its requirements. An old version's requirements stay until it is replaced.
            for own, other in ((bad, good), (good, bad)):
                for needed in own.requires.get(name, ()):
                    if own.meets(needed) and not other.meets(needed):
                        first, second = (name, name_of(needed)) if own is bad else (name_of(needed), name)
                        self._brings[first].add(second)

    def closure(self, names: Iterable[str]) -> set[str]:
        found = list(names)
        for name in found:
            found += self._brings[name] - set(found)
        return set(found)

    def bundles(self) -> list[Bundle]:
        """The bundles in dependency order, so that every prefix of the list can be installed."""
        together: dict[frozenset[str], list[str]] = {}
        for name in self.names:
            together.setdefault(frozenset(self.closure([name])), []).append(name)
        return [tuple(together[closure]) for closure in sorted(together, key=len)]

    def pins_with(self, names: Iterable[str]) -> Pins:
        """The good lock, with these changes made."""
        changed = self.closure(names)
        kept = {name: pin for name, pin in self._good.items() if name not in changed}
        return kept | {name: self._bad[name] for name in changed if name in self._bad}
