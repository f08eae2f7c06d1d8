"""Loads, stores and atomics. Each is checked by `Memory` before a byte is touched."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...device.marks import WRITTEN, takes_marks
from ...device.tensors import forget_values
from . import atomics, formats, transfers, undefined
from .faults import Fault, UnsupportedKernel
from .footprints import Footprints
from .integers import Array, Integers, everywhere
from .memory import Access, Memory, Region, of_programs
from .mlir import Operation
from .over_reads import OverReads
from .races import Races
from .undefined import Undefined, plain

Active = Any
"""Which programs of a batch take part, as an array of booleans. None if all do."""
Parts = list[tuple[Region, Access]]


class Accesses:
    """The accesses of one launch. Those of a trial can be undone."""

    def __init__(
        self, memory: Memory, outputs: list[Region], over_reads: OverReads, *, is_trial: bool, makes_pointers: bool
    ) -> None:
        """`outputs` are the arguments that the kernel may write."""
        self.memory, self._over_reads = memory, over_reads
        self._has_given_up = False
        self._written = {id(region): region for region in outputs}
        self.has_met_undefined = False
        self._makes_pointers = makes_pointers
        self._is_trial = is_trial
        self._undo: list[Callable[[], object]] = []
        self.writes_of_the_trial: Parts = []
        self.footprints: Footprints | None = None
        self.races: Races | None = None
        self.batch: Array = None
        """The numbers of the programs that are being walked."""

    def give_up_values(self) -> None:
        """Running only some programs would leave tensors half written, so all that may be written lose their values."""
        self._has_given_up = True
        for region in self._written.values():
            self._forget(region)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def finish(self) -> None:
        for region in self._written.values():
            region.allocation.drop_shadow_if_written()

    def check_load(self, operation: Operation, active: Active, pointers: Any, mask: Any = None, *other: Any) -> None:
        """For a load whose value is not needed."""
        programs = _all_active(active)
        for region, access in self._checked("loads from", operation, pointers, mask, programs):
            if self.races:
                self.races.load(region, access, self._numbers_of(programs))

    def load(self, operation: Operation, active: Active, pointers: Any, mask: Any = None, other: Any = None) -> Any:
        result = operation.results[0].type
        rank, raw_type = len(result.shape), formats.raw_type(result.element)
        # A program that takes no part reads what the first active one does.
        programs = None if active is None else np.where(active, np.arange(len(active)), active.argmax())
        marks: list[Undefined] = []
        parts = self._checked("loads from", operation, pointers, mask, programs, marks)
        for region, access in parts if self.races else ():
            self.races.load(region, access, self._numbers_of(programs))  # type: ignore[union-attr]
        if not all(region.allocation.has_values for region, _ in parts):
            self.has_met_undefined = True
            everything = undefined.unknown(result)
            return everything if other is None or type(mask) is Undefined else undefined.select(mask, everything, other)
        raw = np.zeros((1,) * (rank + 1), raw_type) if other is None else formats.encoded(plain(other), result.element)
        for region, access in parts:
            raw = transfers.read(region, access, raw)
            marks += _marks_at(region, access)
        if type(mask) is Undefined:
            marks.append(mask)
        if type(other) is Undefined:
            marks.append(Undefined(None, other.lanes & ~plain(mask), other.origin))
        if not marks:
            return self._decoded(raw, result.element)
        self.has_met_undefined = True
        lanes = np.logical_or.reduce(np.broadcast_arrays(*[mark.lanes for mark in marks]))
        return undefined.marked(self._decoded(np.where(lanes, raw_type.type(0), raw), result.element), lanes, marks)

    def check_store(self, operation: Operation, active: Active, pointers: Any, value: Any, mask: Any = None) -> None:
        """For a store or an atomic whose value is not computed."""
        verb = "stores to" if operation.name == "tt.store" else "does an atomic on"
        programs = _all_active(active)
        for region, access in self._checked(verb, operation, pointers, mask, programs):
            if self.races and operation.name == "tt.store":
                self.races.store(region, access, self._numbers_of(programs), None)
            elif self.races:
                self.races.atomic(region, access, self._numbers_of(programs))
            self._forget(region)

    def store(self, operation: Operation, active: Active, pointers: Any, value: Any, mask: Any = None) -> None:
        programs = _all_active(active)
        for region, access in self._checked("stores to", operation, pointers, mask, programs):
            raw, can_write = None, self._can_write(region, access, value, mask)
            if can_write or (access.unsure is not None and not _is_unknown(value)):
                raw = formats.encoded(plain(value), operation.operands[1].type.element)
                raw = raw if programs is None else of_programs(raw, programs)
            if self.races:
                self.races.store(region, access, self._numbers_of(programs), raw)
            if can_write:
                transfers.write(region, access, raw)
                self._mark(region, access, [value, mask], programs)

    def atomic(self, operation: Operation, active: Active, count: int, pointers: Any, *operands: Any) -> Any:
        """`count` is the number of programs in the batch. Each does its atomic, even if all do the same one."""
        is_swap = operation.name == "tt.atomic_cas"
        values, mask = (operands, None) if is_swap else (operands[:1], (*operands, None)[1])
        result = operation.results[0].type
        if active is not None:
            flags = active.reshape((-1,) + (1,) * len(result.shape))
            mask = flags if mask is None else undefined.select(flags, mask, everywhere(False, len(result.shape)))
        old = np.zeros((count, *result.shape), formats.raw_type(result.element))
        answer = None
        for region, access in self._checked("does an atomic on", operation, pointers, mask, None):
            if self.races:
                self.races.atomic(region, access, self.batch)
            if not self._can_write(region, access, *values, mask):
                self.has_met_undefined, answer = True, undefined.unknown(result)
                continue
            raws = [formats.encoded(plain(value), result.element) for value in values]
            before = _marks_at(region, access)
            if before:
                self.has_met_undefined, answer = True, before[0]
            atomics.apply(operation, region, access, raws, old)
            self._mark(region, access, [*values, mask, *([] if atomics.is_exchange(operation) else before)], None)
        value = self._decoded(old, result.element) if operation.is_used else None
        return value if answer is None else Undefined(value, answer.lanes, answer.origin)

    def _numbers_of(self, programs: Array | None) -> Array:
        return self.batch if programs is None else self.batch[programs]

    def _checked(
        self, verb: str, operation: Operation, pointers: Any, mask: Any, programs: Array | None,
        outside: list[Undefined] | None = None,
    ) -> Parts:  # fmt: skip
        """Only `programs` take part, if any are given. An undefined lane of the mask counts as on.

        The lanes of an accepted load out of bounds are left out, and added to `outside`.
        """
        on = mask.value | mask.lanes if type(mask) is Undefined else mask
        size = formats.raw_type(operation.operands[0].type.pointee).itemsize
        access = Access(verb, plain(pointers), on, size, operation)
        if programs is not None:
            access = access.of_programs(programs)
        while share_on := 1.0 if access.mask is None else np.count_nonzero(access.mask) / access.mask.size:
            if share_on == 1 and on is not None:
                access = Access(verb, access.pointers, None, size, operation)
            try:
                if type(pointers) is Undefined:
                    lanes = pointers.lanes if programs is None else of_programs(pointers.lanes, programs)
                    if (lanes := access.where_on(lanes)).any():
                        pointers.refuse(lanes, f"{verb} an address that depends on")
                is_unsure = type(mask) is Undefined
                parts = self._checked_under(mask, access, programs) if is_unsure else self.memory.check(access)
            except Fault as fault:
                if programs is not None:
                    fault.position = (int(programs[fault.position[0]]), *fault.position[1:])
                if (garbage := self._over_reads.undefined_lanes(fault, self.batch)) is None:
                    raise
                access = access._replace(mask=access.where_on(~garbage.lanes))
                if outside is not None:
                    outside.append(garbage)
                continue
            if self.footprints:
                for region, part in parts:
                    self.footprints.add(region, part, share_on)
            return parts
        return []

    def _checked_under(self, mask: Undefined, access: Access, programs: Array | None) -> Parts:
        unsure = mask.lanes if programs is None else of_programs(mask.lanes, programs)
        with suppress(Fault):
            return [(region, part._replace(unsure=unsure)) for region, part in self.memory.check(access)]
        # The lanes that are surely on may be at fault by themselves.
        if (sure := access.where_on(~unsure)).any():
            self.memory.check(access._replace(mask=sure))
        return mask.refuse(unsure, "relies on a mask that depends on")

    def _decoded(self, raw: Array, element: str) -> Any:
        value = formats.decoded(raw, element)
        if type(value) is Integers and raw.itemsize == 8 and (self._makes_pointers or element[0] == "!"):
            # Any 64-bit integer may turn out to be an address.
            value.provenance = value.base
        return value

    def _can_write(self, region: Region, access: Access, *sources: Any) -> bool:
        """If not, the region no longer has values."""
        if any(map(_is_unknown, sources)) or self._has_given_up or not region.allocation.has_values:
            self._forget(region)
            return False
        self._written[id(region)] = region
        if self._is_trial:
            self._keep_for_undo(region, access)
            self.writes_of_the_trial.append((region, access))
        return True

    def _keep_for_undo(self, region: Region, access: Access) -> None:
        before = transfers.read(region, access, np.zeros((1,) * (access.pointers.rank + 1), f"int{8 * access.size}"))
        self._undo.append(lambda: transfers.write(region, access, before))

    def _forget(self, region: Region) -> None:
        allocation = region.allocation
        if not allocation.has_values:
            return
        if self._is_trial:
            allocation.has_values = False
            self._undo.append(lambda: setattr(allocation, "has_values", True))
        elif allocation.card is not None and allocation.owner:
            forget_values(allocation)
        else:
            raise UnsupportedKernel(f"stores to {region.name}, which has values, what depends on a tensor without")

    def _mark(self, region: Region, access: Access, sources: list[Any], programs: Array | None) -> None:
        """What is computed from uninitialised memory is marked where it is stored, and all else counts as written."""
        marked = [source for source in sources if type(source) is Undefined and source.origin]
        if not (marked or region.allocation.shadow):
            return
        written = np.full((1,) * (access.pointers.rank + 1), WRITTEN, f"int{8 * access.size}")
        for source in marked:
            lanes = source.lanes if programs is None else of_programs(source.lanes, programs)
            if access.where_on(lanes).any() and takes_marks(region.allocation):
                region.allocation.shadow_for(source.origin._replace(is_computed=True))  # type: ignore[union-attr]
                written = np.where(lanes, written.dtype.type(0), written)
        if region.allocation.shadow:
            if self._is_trial:
                self._keep_for_undo(region.shadow(), access)
            transfers.write(region.shadow(), access, written)


def _is_unknown(value: Any) -> bool:
    return type(value) is Undefined and value.origin is None


def _all_active(active: Active) -> Array | None:
    return None if active is None else np.flatnonzero(active)


def _marks_at(region: Region, access: Access) -> list[Undefined]:
    """The lanes that read uninitialised memory, in a list that is empty if there are none."""
    if (shadow := region.allocation.shadow) is None:
        return []
    written = np.full((1,) * (access.pointers.rank + 1), WRITTEN, f"int{8 * access.size}")
    lanes = transfers.read(region.shadow(), access, written) != WRITTEN
    return [Undefined(None, lanes, shadow.origin)] if lanes.any() else []
