"""Proves for whole ranges of programs that they make no fault, without running them.

It follows the kernel's control flow once for all ranges, and bounds each address (`ranges.py`). A range is cleared if
every access stays within its storage, every assertion holds, and nothing that it depends on is uninitialised. A range
that is not cleared may still be sound, and its programs must be run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import descriptors, formats, intervals, transfers
from .flows import branches_of, in_ready_order
from .hints import speaks_of_every_lane
from .integers import Array, Integers
from .intervals import EITHER, UNKNOWN, Interval
from .memory import Region
from .mlir import DESCRIPTOR_CHECK, Block, Operation, Value
from .plan import Plan
from .programs import Grid
from .ranges import Ranges, Stepped


class Bounds:
    """The proof for one launch. `arguments` are the kernel's, with a region for each pointer that may be used."""

    def __init__(self, plan: Plan, grid: Grid, arguments: dict[Value, Any]) -> None:
        self._plan, self._grid, self._arguments = plan, grid, arguments
        self.may_leave_a_view = False
        """Whether it has relied on the storage around some view."""
        self._given: dict[Value, Interval | Stepped] = {}
        self._methods: dict[str, Callable[[Operation, Array, Ranges], None]] = {
            "tt.get_program_id": self._program_id,
            "tt.get_num_programs": self._program_count,
            **dict.fromkeys(("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"), self._access),
            **dict.fromkeys(("tt.assert", "llvm.intr.assume"), self._assert),
            DESCRIPTOR_CHECK: self._descriptor,
            "tt.bitcast": self._cast,
            "tt.gather": self._gather,
            "scf.if": self._if,
            "scf.for": self._for,
        }

    def clears(self, first: Array, last: Array) -> Array:
        """For each range of programs, given by the numbers of its first and its last, whether it is cleared."""
        self._first, self._last, self._is_cleared = first, last, np.ones(len(first), bool)
        self._given.clear()
        self._given.update({parameter: _interval_of(value) for parameter, value in self._arguments.items()})
        self._function(self._plan.module.kernel.regions[0], Ranges(self._plan, self._given))
        return self._is_cleared

    def _require(self, condition: Any, active: Array) -> None:
        """`active` says in which ranges some program may get here."""
        self._is_cleared &= condition | ~active

    def _function(self, blocks: list[Block], ranges: Ranges) -> None:
        """A function has several blocks if it returns early."""
        arrivals = {blocks[0].label: (np.ones(len(self._first), bool), ranges)}
        waiting = list(blocks)
        while block := next((block for block in in_ready_order(waiting) if block.label in arrivals), None):
            waiting.remove(block)
            (active, inside), ending = arrivals.pop(block.label), block.operations[-1]
            self._block(block, active, inside)
            if not ending.successors:
                continue
            ways = [(active, inside)] if ending.name == "cf.br" else self._ways(ending.operands[0], active, inside)
            # The arguments of these blocks stay unknown.
            for (label, _), (taken, there) in zip(branches_of(ending), ways):
                arrivals[label] = (arrivals[label][0] | taken, ranges.copy()) if label in arrivals else (taken, there)
        self._require(not arrivals, np.True_)

    def _ways(self, condition: Value, active: Array, ranges: Ranges) -> list[tuple[Array, Ranges]]:
        low, high, _ = ranges.of(condition)
        return [(active & (high > 0), ranges.where(condition)), (active & (low < 1), ranges.where(condition, False))]

    def _block(self, block: Block, active: Array, ranges: Ranges) -> None:
        for step in self._plan.steps[block]:
            operation = step.operation
            if operation.name in self._methods:
                self._methods[operation.name](operation, active, ranges)
            elif self._plan.has_effect(operation):
                self._require(False, active)
            if step.has_hint:
                self._require(_is_hint_true(operation, ranges.of(operation.results[0])), active)

    def _program_id(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        axis = operation.number("axis")
        length, stride = self._grid[axis], int(np.prod(self._grid[:axis]))
        first, last = self._first // stride, self._last // stride
        wraps = first // length != last // length
        low, high = np.where(wraps, 0, first % length), np.where(wraps, length - 1, last % length)
        self._given[operation.results[0]] = Interval(low.astype(float), high.astype(float))

    def _program_count(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        self._given[operation.results[0]] = Interval.of(self._grid[operation.number("axis")])

    def _assert(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        self._require(ranges.of(operation.operands[0]).low > 0, active)

    def _gather(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        source, indices = operation.operands
        low, high, _ = ranges.of(indices)
        self._require((low >= 0) & (high < source.type.shape[operation.number("axis")]), active)

    def _descriptor(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        for rule in descriptors.rules_of(operation):
            value = ranges.of(operation.operands[rule.index])
            self._require(value.divisor >= rule.divisor if rule.divisor else value.low >= 0, active)

    def _cast(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        """A pointer can only become misaligned by a cast to a wider type."""
        source, target = operation.operands[0], operation.results[0].type
        if (
            target.is_pointer
            and (size := formats.bits_of(target.pointee) // 8) > formats.bits_of(source.type.pointee) // 8
        ):
            self._require(not target.shape and ranges.of(source).divisor >= size, active)

    def _access(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        pointer, *others = operation.operands
        masks = {"tt.load": others[:1], "tt.atomic_cas": []}.get(operation.name, others[1:2])
        mask = ranges.of(masks[0]) if masks else Interval.of(1)
        address = (ranges.where(masks[0]) if masks else ranges).of(pointer)
        active, size = active & (mask.high > 0), formats.bits_of(pointer.type.pointee) // 8
        region = self._arguments.get(self._plan.argument_behind(pointer))  # type: ignore[arg-type]
        if not isinstance(region, Region) or region.why_unusable:
            self._require(False, active)
            return
        is_inside = (address.low >= region.storage_start) & (address.high + size <= region.storage_end)
        self._require(is_inside, active)
        is_in_view = (address.low >= region.start) & (address.high + size <= region.end)
        self.may_leave_a_view |= bool(np.any(active & is_inside & np.logical_not(is_in_view)))
        if operation.name == "tt.load" and self._plan.needs(result := operation.results[0]):
            loaded = self._loaded(region, address, active & is_inside, result)
            other = ranges.of(others[1]) if len(others) > 1 else Interval.of(0)
            self._given[result] = intervals.chosen(mask.high > 0, mask.low < 1, loaded, other)._replace(divisor=1)

    def _loaded(self, region: Region, address: Interval, is_read: Array, result: Value) -> Interval:
        """The least and the greatest of all elements between the ends of the address."""
        unknown, size = EITHER if result.type.element == "i1" else UNKNOWN, formats.bits_of(result.type.element) // 8
        if not is_read.any():
            return unknown
        if not region.allocation.has_values:
            # A quantised number may be any of its type, and still lies within the table that decodes it.
            return intervals.any_of(8 * size) if result.type.element in ("i8", "i16", "i32") else unknown
        ends = [(np.where(is_read, end - region.storage_start, 0) // size).astype(np.int64) for end in address[:2]]
        spans, which = np.unique(np.stack([ends[0], np.maximum(*ends)], 1), axis=0, return_inverse=True)
        which = which.reshape(-1)
        if region.allocation.shadow:
            shadow = transfers.elements(region.shadow(), size)
            is_written = (_reduced(np.minimum, shadow, spans) == -1) & (_reduced(np.maximum, shadow, spans) == -1)
            self._require(is_written[which], is_read)
        if result.type.is_float or result.type.is_pointer or unknown is EITHER:
            return unknown
        elements = transfers.elements(region, size)
        low, high = (_reduced(function, elements, spans)[which].astype(float) for function in (np.minimum, np.maximum))
        return intervals.only_where(is_read, intervals.fitted(Interval(low, high), 64))

    def _if(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        ways, yielded = self._ways(operation.operands[0], active, ranges), []
        for (taken, there), (block,) in zip(ways, operation.regions):
            self._block(block, taken, there)
            values = block.operations[-1].operands if block.operations else []
            yielded.append([there.of(value) if self._plan.needs(value) else UNKNOWN for value in values])
        for result, first, second in zip(operation.results, *yielded):
            if self._plan.needs(result):
                self._given[result] = intervals.chosen(ways[0][0], ways[1][0], first, second)

    def _for(self, operation: Operation, active: Array, ranges: Ranges) -> None:
        """The last iteration is bounded apart from the others, since a mask often cuts only that one short."""
        start, end, step = map(ranges.of, operation.operands[:3])
        body = operation.regions[0][0]
        fewest, most = np.ceil((end.low - start.high) / step.high), np.ceil((end.high - start.low) / step.low)
        fewest, most = np.maximum(fewest, 0), np.maximum(most, 0)
        is_sound = (step.low > 0) & ~np.isnan(intervals.fitted(intervals.add(end, step), _bits(body.arguments[0])).low)
        self._require(is_sound & ~np.isnan(most), active)
        for iterations, is_there in (
            (Interval(0 * most, most - 2), most >= 2),
            (Interval(most - 1, most - 1), most >= 1),
        ):
            counter = intervals.add(start, intervals.multiply(step, iterations))
            self._given[body.arguments[0]] = intervals.narrowed(counter, Interval(-np.inf, end.high - 1))
            self._carry(operation, body.arguments[1:], iterations)
            self._block(body, active & is_there, ranges.copy())
        self._carry(operation, operation.results, Interval(fewest, most))

    def _carry(self, loop: Operation, variables: Sequence[Value], iterations: Interval) -> None:
        """A variable that does not move by the same amount in each iteration stays unknown."""
        for index, variable in enumerate(variables):
            if variable.type.element != "i1" and (steps := self._plan.steps_of_variable(loop, index)) is not None:
                self._given[variable] = Stepped(loop.operands[3 + index], steps, iterations)


def _bits(value: Value) -> int:
    return formats.bits_of(value.type.element)


def _interval_of(argument: Any) -> Interval:
    if isinstance(argument, Region):
        return Interval.of(argument.start)
    if type(argument) is Integers:
        return Interval.of(argument.low)
    return Interval.of(int(argument.item())) if argument.dtype == bool else UNKNOWN


def _is_hint_true(operation: Operation, value: Interval) -> Any:
    """For a `tl.multiple_of` that speaks only of the first lane."""
    shape, divisor = operation.results[0].type.shape, max(operation.numbers("tt.divisibility"))
    runs = operation.numbers("tt.contiguity") if "tt.contiguity" in operation.attributes else shape
    if len(shape) > 1 or tuple(runs) < shape or (shape and speaks_of_every_lane(operation)):
        return divisor <= 1
    return (value.divisor >= divisor) | ((value.low == value.high) & (value.low % divisor == 0))


def _reduced(function: Any, elements: Array, spans: Array) -> Array:
    """The function over the elements of each span, whose last element is included."""
    short_of_the_last = function.reduceat(elements[: spans.max() + 1], spans.reshape(-1))[::2]
    return function(short_of_the_last, elements[spans[:, 1]])
