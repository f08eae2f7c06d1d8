"""Works out the interval of any value of a kernel, from those of program ids, arguments and loaded integers.

A mask or a branch narrows the values that it compares. A block can lie along several axes of one access, as in
`offsets[:, None] + offsets[None, :]`, and a mask on one of them says nothing about the other. So a value is known by
the axes of the access that its own axes lie along.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import intervals
from .arithmetic import PREDICATES
from .formats import bits_of
from .integers import Integers
from .intervals import EITHER, UNKNOWN, Interval
from .mlir import Operation, Value
from .plan import Plan

Axes = tuple[int, ...]
"""For each axis of a value, the axis of the access that it lies along."""
_NO_AXIS = -1
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}
_KEEPING_AXES = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans")
_MIXING_LANES = ("tt.reshape", "tt.unsplat", "tt.join", "tt.cat", "tt.split")


class Stepped(NamedTuple):
    """A loop's variable: its first value, what each iteration adds to it, and how many iterations have passed."""

    first: Value
    steps: Sequence[Operation]
    iterations: Interval


class Ranges:
    """The values at one place in a kernel, with what is known to hold there."""

    def __init__(self, plan: Plan, given: dict[Value, Interval | Stepped]) -> None:
        """`given` has the values that do not follow from their operands. The caller fills it in as it goes."""
        self._plan, self._given = plan, given
        self._limits: dict[tuple[Value, Axes], Interval] = {}
        self._known: dict[tuple[Value, Axes], Interval] = {}

    def copy(self) -> Ranges:
        copy = Ranges(self._plan, self._given)
        copy._limits = dict(self._limits)
        return copy

    def where(self, condition: Value, holds: bool = True, axes: Axes | None = None) -> Ranges:
        """The values in the lanes in which the condition holds, or else in the others."""
        narrowed = self.copy()
        narrowed._assume(condition, _own_axes(condition) if axes is None else axes, holds, self)
        return narrowed

    def of(self, value: Value, axes: Axes | None = None) -> Interval:
        key = value, _own_axes(value) if axes is None else axes
        if key not in self._known:
            interval = self._work_out(*key)
            self._known[key] = intervals.narrowed(interval, self._limits[key]) if key in self._limits else interval
        return self._known[key]

    def _work_out(self, value: Value, axes: Axes) -> Interval:
        given, operation = self._given.get(value), self._plan.operation_behind.get(value)
        if isinstance(given, Stepped):
            return self._after_steps(value, given, axes)
        if given is not None:
            return given
        result = None if operation is None or value.type.is_float else self._of_operation(operation, axes)
        if value.type.element == "i1":
            return result or EITHER
        return intervals.fitted(result, bits_of(value.type.element)) if result else UNKNOWN

    def _after_steps(self, value: Value, stepped: Stepped, axes: Axes) -> Interval:
        total = Interval.of(0)
        for step in stepped.steps:
            add = intervals.subtract if step.name == "arith.subi" else intervals.add
            total = add(total, self._amount_of(step, axes))
        moved = intervals.add(self.of(stepped.first, axes), intervals.multiply(total, stepped.iterations))
        return intervals.fitted(moved, bits_of(value.type.element))

    def _amount_of(self, addition: Operation, axes: Axes) -> Interval:
        """What an operation adds. For a pointer that is in bytes."""
        result, amount = addition.results[0].type, addition.operands[1]
        if amount.type.element == "i1":
            return UNKNOWN
        size = bits_of(result.pointee) // 8 if addition.name == "tt.addptr" else 1
        return intervals.multiply(self.of(amount, axes), Interval.of(size))

    def _of_operation(self, operation: Operation, axes: Axes) -> Interval | None:
        name, operands, result = operation.name, operation.operands, operation.results[0].type
        if name in ("arith.constant", "tt.make_range"):
            return self._of_constant(operation)
        if name in _KEEPING_AXES:
            return self.of(operands[0], _axes_of_operand(operation, axes))
        if name in _MIXING_LANES:
            parts = [self.of(operand, _no_axes(operand)) for operand in operands]
            return intervals.hull(parts[0], parts[-1])._replace(divisor=1)
        if name in ("tt.reduce", "tt.scan"):
            return self._of_combining(operation)
        if name == "tt.addptr":
            return intervals.add(self.of(operands[0], axes), self._amount_of(operation, axes))
        if name == "tt.bitcast" and result.is_pointer:
            return self.of(operands[0], axes)
        if name == "arith.select":
            along = axes if operands[0].type.shape else ()
            first, second = (
                self.where(operands[0], holds, along).of(operands[2 - holds], axes) for holds in (True, False)
            )
            condition = self.of(operands[0], along)
            return intervals.chosen(condition.high > 0, condition.low < 1, first, second)
        if name == "arith.cmpi":
            how = self._comparison_of(operation)
            return intervals.compare(how, *(self.of(operand, axes) for operand in operands)) if how else None
        is_of_booleans = any(operand.type.element == "i1" for operand in operands)
        if is_of_booleans and name == "arith.extui":
            return self.of(operands[0], axes)
        function = (intervals.ON_BOOLEANS if is_of_booleans else intervals.ON_INTEGERS).get(name)
        if function is None or is_of_booleans != (result.element == "i1"):
            return None
        values, bits = [self.of(operand, axes) for operand in operands], bits_of(operands[0].type.element)
        if name in ("arith.extui", "arith.shrui"):
            values[0] = intervals.without_sign(values[0], bits)
        if name.startswith("arith.sh"):
            # A shift by the width of its type or more is not defined.
            values[1] = intervals.only_where(values[1].high < bits, values[1])
        return function(*values)

    def _of_constant(self, operation: Operation) -> Interval:
        constant = self._plan.constant_of(operation)
        if type(constant) is not Integers:
            return Interval.of(int(constant.item()))
        first = Interval.of(constant.low)
        return intervals.hull(first, Interval.of(constant.high))._replace(divisor=first.divisor)

    def _of_combining(self, operation: Operation) -> Interval | None:
        """For the least, the greatest or the sum of some lanes."""
        block, source = operation.regions[0][0], operation.operands[0]
        combiner = block.operations[0]
        if len(block.operations) != 2 or set(combiner.operands) != set(block.arguments) or source.type.element == "i1":
            return None
        lanes = self.of(source, _no_axes(source))._replace(divisor=1)
        if combiner.name == "arith.addi":
            most = source.type.shape[operation.number("axis")]
            counts = intervals.hull(Interval.of(most if operation.name == "tt.reduce" else 1), Interval.of(most))
            return intervals.multiply(lanes, counts)._replace(divisor=1)
        return lanes if combiner.name in ("arith.minsi", "arith.maxsi") else None

    @staticmethod
    def _comparison_of(operation: Operation) -> str | None:
        """None for one without a sign, or of booleans."""
        predicate = operation.number("predicate")
        return PREDICATES[predicate] if predicate < 6 and operation.operands[0].type.element != "i1" else None

    def _assume(self, condition: Value, axes: Axes, holds: bool, before: Ranges) -> None:
        operation = self._plan.operation_behind.get(condition)
        if operation is None:
            return
        if operation.name in _KEEPING_AXES:
            self._assume(operation.operands[0], _axes_of_operand(operation, axes), holds, before)
        elif operation.name == ("arith.andi" if holds else "arith.ori"):
            for operand in operation.operands:
                self._assume(operand, axes, holds, before)
        elif operation.name == "arith.cmpi" and (how := self._comparison_of(operation)):
            how = how if holds else _OPPOSITES[how]
            smaller, larger = operation.operands[:: -1 if how in ("gt", "ge") else 1]
            gap = 1 if how in ("lt", "gt") else 0
            if how == "eq":
                self._limit(smaller, axes, before.of(larger, axes), before)
            elif how != "ne":
                self._limit(smaller, axes, Interval(-np.inf, before.of(larger, axes).high - gap), before)
                self._limit(larger, axes, Interval(before.of(smaller, axes).low + gap, np.inf), before)

    def _limit(self, value: Value, axes: Axes, limits: Interval, before: Ranges) -> None:
        """A limit on a sum also limits its terms, from which an address may be computed in another way."""
        earlier = self._limits.get((value, axes), Interval(-np.inf, np.inf))
        self._limits[value, axes] = intervals.narrowed(earlier, limits)
        operation = self._plan.operation_behind.get(value)
        if operation is None or value in self._given:
            return
        if operation.name in _KEEPING_AXES:
            self._limit(operation.operands[0], _axes_of_operand(operation, axes), limits, before)
        elif operation.name == "arith.extsi" and operation.operands[0].type.element != "i1":
            self._limit(operation.operands[0], axes, limits, before)
        elif operation.name == "arith.addi":
            # A sum that may have wrapped says nothing about its terms.
            limits = intervals.only_where(~np.isnan(before.of(value, axes).low), limits)
            for term, other in (operation.operands, operation.operands[::-1]):
                self._limit(term, axes, intervals.subtract(limits, before.of(other, axes)), before)


def _own_axes(value: Value) -> Axes:
    return tuple(axis if length > 1 else _NO_AXIS for axis, length in enumerate(value.type.shape))


def _no_axes(value: Value) -> Axes:
    """For a value whose lanes have changed places, to which no limit on a block applies."""
    return tuple(_NO_AXIS - 1 for _ in value.type.shape)


def _axes_of_operand(operation: Operation, axes: Axes) -> Axes:
    shape = operation.operands[0].type.shape
    if operation.name == "tt.expand_dims":
        added = operation.number("axis")
        return axes[:added] + axes[added + 1 :]
    if operation.name == "tt.trans":
        order = operation.numbers("order")
        return tuple(axes[order.index(axis)] for axis in range(len(shape)))
    return tuple(axis if length > 1 else _NO_AXIS for axis, length in zip(axes, shape))
