"""Finds races between the programs of one launch, which a card runs in any order.

Each element is tagged with the program that has stored to it. A store is compared with the tags that it finds, and the
loads of tensors that the kernel also stores to are compared with the tags at the end. Equal values are no race.

Atomics order programs, as at a lock: an access comes before another program's if its own program has done an atomic
after it, and the other program has used the result of an atomic in between.

Lanes whose mask is undefined are set aside. They go through the search last, where a race is only a possible one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...memory.allocation import Allocation
from . import transfers
from .integers import Array
from .memory import Access, Region, at
from .mlir import Operation, Value
from .plan import Plan
from .runs import Runs
from .tags import Tags
from .undefined import first_of

# A tag is a program's number plus one, negated if its store left the value as it was.
_SEVERAL = np.iinfo(np.int32).max
_BYTES_OF_AN_ENTRY, _MOST_BYTES_LOGGED = 512, 512 << 20
_NOT_COMPUTED = "several programs store to one element, and the values were not computed"


class Race(NamedTuple):
    """Two accesses to one element, each with the number of its program."""

    region: Region
    address: int
    access: Access
    program: int
    other: Operation
    other_program: int


class _Entry(NamedTuple):
    """An access in the log. `tags` and `acquired` have a row for each of its programs."""

    region: Region
    access: Access
    tags: Array
    position: int
    acquired: Array | None
    changes: Array | None
    """The lanes of a store that change a value. None if all may."""


class Races:
    """The search in one launch. It ends at the first race."""

    def __init__(
        self, programs: int, *, loaded: set[Allocation] | None, stored: set[Allocation] | None,
        locks: set[Allocation] | None,
    ) -> None:  # fmt: skip
        """These are what the kernel may load from, store to, and wait on. None stands for any allocation."""
        self._loaded, self._stored, self._locks = loaded, stored, locks
        self._runs: dict[Allocation, Runs] = {}
        """An allocation has these for as long as they show that the programs keep apart, and then `_writers`."""
        self._writers: dict[Allocation, Tags] = {}
        self._positions: dict[Allocation, Tags] = {}
        self._loads: list[_Entry] = []
        self._stores: list[_Entry] = []
        self._unsure_loads: list[_Entry] = []
        self._unsure_stores: list[tuple[_Entry, Array | None]] = []
        self._position = self._bytes_logged = 0
        self._has_order = locks != set()
        # By tag: the position of each program's latest release, and of its latest acquire.
        self._released, self._acquired = np.zeros((2, programs + 1 if self._has_order else 0), np.int32)
        self.found: Race | None = None
        self.undecided: Operation | None = None
        """An access that races unless an undefined mask keeps it apart from another."""
        self.doubts: set[str] = set()
        """What the search had to leave open."""

    def load(self, region: Region, access: Access, programs: Array) -> None:
        if access.operation.attributes.get("isVolatile") == "true":
            self._acquired[programs + 1] = self._next_position()
        else:
            self._log_load(region, access, programs)

    def atomic(self, region: Region, access: Access, programs: Array) -> None:
        if self._has_order:
            self._released[programs + 1] = position = self._next_position()
            if access.operation.is_used:
                self._acquired[programs + 1] = position
        if not access.operation.is_used:
            self._log_load(region, access, programs)

    def _log_load(self, region: Region, access: Access, programs: Array) -> None:
        if self._stored is not None and region.allocation not in self._stored:
            return
        if access.unsure is not None:
            self._unsure_loads.append(self._entry(region, access, programs))
        if sure := _surely_on(access):
            self._loads.append(self._entry(region, sure, programs))

    def store(self, region: Region, access: Access, programs: Array, values: Array | None) -> None:
        """Call this before the store is made. `values` is None if they are not computed."""
        if self._locks and region.allocation in self._locks:
            self._released[programs + 1] = self._next_position()
            return
        if access.unsure is not None:
            self._unsure_stores.append((self._entry(region, access, programs), values))
        if sure := _surely_on(access):
            self._store(region, sure, programs, values if region.allocation.has_values else None)

    def _store(self, region: Region, access: Access, programs: Array, values: Array | None) -> None:
        allocation, changes = region.allocation, None
        if values is not None and (self._loaded is None or allocation in self._loaded) and not allocation.shadow:
            changes = _old_values(region, access) != values
        entry = self._entry(region, access, programs, changes)
        is_first = allocation not in self._runs and allocation not in self._writers
        if is_first and not self._has_order and (runs := Runs.that_suit(region, access)):
            self._runs[allocation] = runs
        if not (self.found or (allocation in self._runs and self._runs[allocation].claim(access, entry.tags))):
            self._tag_elements(allocation)
            if self._check_store(entry, values):
                self.doubts.add(_NOT_COMPUTED)
        self._stores.append(entry)

    def finish(self) -> None:
        self._check_loads(self._loads)
        if not self.found and (self._unsure_loads or self._unsure_stores):
            self._check_unsure_stores()
            self._check_loads([*self._loads, *self._unsure_loads])
            possible, self.found = self.found, None
            self.undecided = possible.access.operation if possible else self.undecided

    def _check_unsure_stores(self) -> None:
        """Programs may all store one number to a flag, whichever of them do."""
        operations = {entry.access.operation for entry, _ in self._unsure_stores}
        no_flags = {each.region.allocation for each in self._stores if each.access.operation not in operations}
        numbers: dict[Allocation, int] = {}
        for entry, values in self._unsure_stores:
            allocation = entry.region.allocation
            if values is None or (values != numbers.setdefault(allocation, values.flat[0])).any():
                no_flags.add(allocation)
        for entry, values in self._unsure_stores:
            self._tag_elements(entry.region.allocation)
            if self._check_store(entry, None) and entry.region.allocation in no_flags:
                if values is None:
                    self.doubts.add(_NOT_COMPUTED)
                else:
                    self.undecided = entry.access.operation
            self._stores.append(entry)

    def _check_loads(self, loads: list[_Entry]) -> None:
        for entry in loads:
            allocation = entry.region.allocation
            if allocation in self._runs and not self._runs[allocation].is_apart(entry.access, entry.tags):
                self._tag_elements(allocation)
            if not self.found and allocation in self._writers:
                self._check_load(entry)

    def _tag_elements(self, allocation: Allocation) -> None:
        """The runs no longer suffice, so the stores so far, which have kept apart, are gone through again."""
        for entry in self._stores if self._runs.pop(allocation, None) else ():
            if entry.region.allocation is allocation:
                self._tag(entry)

    def _tag(self, store: _Entry) -> Array | None:
        """Returns the tags that it has found, or None if it cannot be tagged."""
        if (writers := self._tags_of(self._writers, store.region, store.access)) is None:
            return None
        earlier, tags = writers.read(store.access), store.tags
        writers.write(
            store.access, tags if store.changes is None else np.where(store.changes | (earlier > 0), tags, -tags)
        )
        return earlier

    def _check_store(self, entry: _Entry, values: Array | None) -> bool:
        """Returns whether it meets another program's store without values to compare."""
        if (earlier := self._tag(entry)) is None:
            return False
        region, access, writers = entry.region, entry.access, self._writers[entry.region.allocation]
        is_shared = earlier.any() and ((earlier != 0) & (np.abs(earlier) != entry.tags)).any()
        is_open = False
        if is_shared or (len(entry.tags) > 1 and access.where_on(np.abs(writers.read(access)) != entry.tags).any()):
            is_open = self._check_shared(entry, writers, earlier, values)
        if self._has_order and (positions := self._tags_of(self._positions, region, access)):
            positions.write(access, np.full_like(entry.tags[:1], entry.position))
        return is_open

    def _next_position(self) -> int:
        self._position += 1
        return self._position

    def _entry(self, region: Region, access: Access, programs: Array, changes: Array | None = None) -> _Entry:
        if self._bytes_logged > _MOST_BYTES_LOGGED:
            self.doubts.add("its accesses are too many to compare each with all others")
            self.finish()
            for kept in (self._loads, self._stores, self._unsure_loads, self._unsure_stores, self._runs, self._writers):
                kept.clear()
            self._bytes_logged = 0
        arrays = (access.mask, access.pointers.base, changes)
        self._bytes_logged += _BYTES_OF_AN_ENTRY + sum(getattr(each, "nbytes", 0) for each in arrays)
        tags = (programs + 1).astype(np.int32).reshape((-1,) + (1,) * access.pointers.rank)
        acquired = self._acquired[tags] if self._has_order else None
        return _Entry(region, access, tags, self._next_position(), acquired, changes)

    def _tags_of(self, all_tags: dict[Allocation, Tags], region: Region, access: Access) -> Tags | None:
        if region.allocation not in all_tags:
            all_tags[region.allocation] = Tags(region, access.size)
        if all_tags[region.allocation].element_size == access.size:
            return all_tags[region.allocation]
        self.doubts.add("it uses one tensor through pointers to elements of different sizes")
        return None

    def _check_shared(self, entry: _Entry, writers: Tags, earlier: Array, values: Array | None) -> bool:
        """For a store of which some element is also stored to by another program."""
        region, access = entry.region, entry.access
        arrays = writers.indices(access), entry.tags, np.abs(earlier), 0 if values is None else values
        *arrays, on = np.broadcast_arrays(*arrays, True if access.mask is None else access.mask)
        order = np.argsort(arrays[0][on], kind="stable")
        places, tags, earlier, new = (array[on][order] for array in arrays)
        is_after_another = (earlier != 0) & (earlier != tags)
        if self._has_order and (positions := self._positions.get(region.allocation)):
            is_after_another &= ~self._is_ordered(earlier, positions.all[places], self._acquired[tags])
        has_twin = np.append(False, (places[1:] == places[:-1]) & (tags[1:] != tags[:-1]))
        shared = places[is_after_another | has_twin]
        writers.all[shared] = np.sign(writers.all[shared]) * _SEVERAL
        if values is None:
            return bool(len(shared))
        if len(lanes := np.flatnonzero(has_twin & (new != np.roll(new, 1)))):
            address = region.storage_start + int(places[lanes[0]]) * access.size
            earlier_tag, later_tag = int(tags[lanes[0] - 1]), int(tags[lanes[0]])
            self.found = Race(region, address, access, later_tag - 1, access.operation, earlier_tag - 1)
        elif len(lanes := np.flatnonzero(is_after_another & (new != transfers.elements(region, access.size)[places]))):
            self._report(entry, region.storage_start + int(places[lanes[0]]) * access.size, int(tags[lanes[0]]))
        return False

    def _check_load(self, entry: _Entry) -> None:
        region, access = entry.region, entry.access
        if (writers := self._tags_of(self._writers, region, access)) is None:
            return
        stored_by = writers.read(access)
        if access.operation.name != "tt.load":
            # A store of the first value undoes the atomics that came before it.
            stored_by = np.abs(stored_by)
        is_others = access.where_on((stored_by != entry.tags) & (stored_by > 0))
        if not is_others.any():
            return
        if (of_several := is_others & (stored_by == _SEVERAL)).any() and self._reads_its_own(entry, of_several):
            is_others = is_others & ~of_several
        if self._has_order:
            stored_at = self._positions[region.allocation].read(access)
            acquired_by_writer = self._acquired.take(stored_by, mode="clip")
            is_store_first = self._is_ordered(stored_by, stored_at, entry.acquired)
            is_load_first = self._is_ordered(entry.tags, entry.position, acquired_by_writer)
            is_others = is_others & ~np.where(stored_at < entry.position, is_store_first, is_load_first)
        if is_others.any():
            lane = first_of(is_others)
            self._report(entry, at(access.pointers.array(), lane), at(entry.tags, lane))

    def _reads_its_own(self, load: _Entry, lanes: Array) -> bool:
        """Whether the first and the last of these lanes load what their own programs have stored before."""
        addresses, tags, lanes = np.broadcast_arrays(load.access.pointers.array(), load.tags, lanes)
        earlier = [each for each in reversed(self._stores) if each.position < load.position]
        ends = zip(addresses[lanes][[0, -1]], tags[lanes][[0, -1]])
        return all(any(_lanes_at(each, address, each.tags == tag).any() for each in earlier) for address, tag in ends)

    def _is_ordered(self, earlier: Array, position: Any, acquired_by_the_later: Any) -> Array:
        has_released = (self._released.take(earlier, mode="clip") > position) | (earlier == _SEVERAL)
        return has_released & (acquired_by_the_later > position)

    def _report(self, entry: _Entry, address: int, tag: int) -> None:
        for other in reversed(self._stores):
            lanes = _lanes_at(other, address, other.tags != tag)
            if lanes.any():
                other_program = at(other.tags, first_of(lanes)) - 1
                self.found = Race(entry.region, address, entry.access, tag - 1, other.access.operation, other_program)
                return


def races_for(plan: Plan, regions: dict[Value, Region], programs: int) -> Races | None:
    """None if no two programs store anything."""
    if not 1 < programs < _SEVERAL or not plan.pointers_of("tt.store"):
        return None

    def allocations(pointers: set[Value]) -> set[Allocation] | None:
        if pointers and plan.makes_pointers:
            return None
        return {region.allocation for parameter, region in regions.items() if parameter in pointers}

    loaded, stored = (allocations(plan.pointers_of(name)) for name in ("tt.load", "tt.store"))
    return Races(programs, loaded=loaded, stored=stored, locks=allocations(plan.pointers_waited_on))


def _surely_on(access: Access) -> Access | None:
    if access.unsure is None:
        return access
    sure = access.where_on(~access.unsure)
    return access._replace(mask=sure, unsure=None) if sure.any() else None


def _lanes_at(entry: _Entry, address: int, programs: Array) -> Array:
    pointers = entry.access.pointers
    if not (pointers.low <= address <= pointers.high and programs.any()):
        return np.False_
    return entry.access.where_on((pointers.array() == address) & programs)


def _old_values(region: Region, access: Access) -> Array:
    return transfers.read(region, access, np.zeros((1,) * (access.pointers.rank + 1), f"int{8 * access.size}"))
