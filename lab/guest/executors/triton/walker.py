"""Runs a batch of programs through a kernel in lockstep: each operation once, on arrays that hold all the programs.

Where programs diverge, each branch is run. The programs that are not `active` there go on computing, but
their accesses are left out and their results are thrown away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import combiners, formats, integers, undefined
from .accesses import Accesses, Active
from .budget import Budget, after_iterations, iterations_to_skip
from .faults import Fault, Stop, UnsupportedKernel, Waits
from .flows import branches_of, in_ready_order
from .integers import Array, FalseHint, Integers
from .mlir import Block, Operation
from .plan import Plan
from .undefined import Undefined, first_of, plain

# Checking a `while` for progress is slow, so it is done once in this many iterations.
_ITERATIONS_BETWEEN_LOOKS = 128
_NOBODY = np.zeros(1, bool)


class Walker:
    """The state of one launch. A method for an operation takes it, the active programs, and its operands."""

    def __init__(
        self, plan: Plan, accesses: Accesses, grid: tuple[int, ...], arguments: list[Any], budget: Budget
    ) -> None:
        self._plan, self._accesses, self._arguments, self._budget = plan, accesses, arguments, budget
        self._values: list[Any] = [None] * plan.module.value_count
        self.programs_walked = 0
        self._ids: Sequence[Array] = ()
        self._methods: dict[str, Callable[..., Any]] = {
            "tt.get_program_id": lambda operation, active: Integers.of(self._ids[operation.number("axis")]),
            "tt.get_num_programs": lambda operation, active: Integers.uniform(grid[operation.number("axis")]),
            "tt.load": self._load,
            "tt.store": self._store,
            "tt.atomic_rmw": self._atomic,
            "tt.atomic_cas": self._atomic,
            "tt.assert": self._assert,
            "llvm.intr.assume": self._assume,
            "scf.for": self._for,
            "scf.while": self._while,
            "scf.if": self._if,
            "tt.call": self._call,
            **dict.fromkeys(("tt.reduce", "tt.scan", "tt.map_elementwise"), self._combine),
        }

    def run(self, ids: Sequence[Array]) -> None:
        """`ids` has the programs' ids on each of the three axes."""
        self._ids = ids
        self.programs_walked += len(ids[0])
        self._budget.check_the_time()
        try:
            self._region(self._plan.module.kernel.regions[0], None, self._arguments)
        except Fault as fault:
            fault.program = tuple(int(axis[fault.position[0]]) for axis in ids)
            raise

    def _block(self, block: Block, active: Active, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns the operands of the block's last operation."""
        values, accesses, steps = self._values, self._accesses, self._plan.steps[block]
        for argument, value in zip(block.arguments, arguments):
            values[argument.slot] = value
        self._budget.steps_taken += len(steps)
        try:
            for compute, fetch, slot, dropped, operation, has_hint in steps:
                operands = fetch(values)
                if compute is None:
                    result = self._methods[operation.name](operation, active, *operands)
                elif accesses.has_met_undefined and Undefined in map(type, operands):
                    result = undefined.computed(operation, compute, operands)
                else:
                    result = compute(*operands)
                if slot is not None:
                    values[slot] = _with_hint(operation, result) if has_hint else result
                elif operation.results:
                    for each, value in zip(operation.results, result):
                        values[each.slot] = value
                for each_slot in dropped:
                    values[each_slot] = None
        except Stop as stop:
            stop.operation = stop.operation or operation
            raise
        return [values[value.slot] for value in block.operations[-1].operands] if block.operations else []

    def _region(self, region: list[Block], active: Active, arguments: Sequence[Any]) -> list[Any]:
        """A function has several blocks if it returns early. Their branches only go forward."""
        arrivals: dict[str, tuple[Active, list[Any]]] = {region[0].label: (active, list(arguments))}

        def arrive(label: str, programs: Active, passed: list[Any]) -> None:
            if label in arrivals:
                earlier, values = arrivals[label]
                programs, passed = _simplified(earlier | programs), _merged(programs, passed, values)
            arrivals[label] = programs, passed

        waiting = list(region)
        while block := next((block for block in in_ready_order(waiting) if block.label in arrivals), None):
            waiting.remove(block)
            programs, passed = arrivals.pop(block.label)
            operands, ending = self._block(block, programs, passed), block.operations[-1]
            if not ending.successors:
                arrive("return", programs, operands)
                continue
            ways = [programs] if ending.name == "cf.br" else self._ways(ending, programs, operands[0])
            for way, (label, values) in zip(ways, branches_of(ending)):
                if way is not _NOBODY:
                    arrive(label, way, [self._values[value.slot] for value in values])
        if set(arrivals) != {"return"}:
            raise UnsupportedKernel("jumps backwards with `cf.br`, which the checker does not know")
        return arrivals["return"][1]

    def _ways(self, operation: Operation, active: Active, condition: Any) -> tuple[Active, Active]:
        """The programs for which the condition holds, and the others."""
        condition = _defined(operation, active, condition, "branches on a value that depends on")
        if condition.size == 1:
            return (active, _NOBODY) if condition.item() else (_NOBODY, active)
        if active is None:
            return _simplified(condition), _simplified(~condition)
        return _simplified(active & condition), _simplified(active & ~condition)

    def _if(self, operation: Operation, active: Active, condition: Any) -> Any:
        first, second = self._ways(operation, active, condition)
        results = None if second is _NOBODY else self._block(operation.regions[1][0], second)
        if first is not _NOBODY:
            taken = self._block(operation.regions[0][0], first)
            results = taken if results is None else _merged(first, taken, results)
        return _as_results(operation, results)

    def _for(self, operation: Operation, active: Active, *operands: Any) -> Any:
        use = "loops up to a value that depends on"
        counter, end, step = (_defined(operation, active, bound, use) for bound in operands[:3])
        body, carried, results = operation.regions[0][0], list(operands[3:]), None
        bits = formats.bits_of(body.arguments[0].type.element)
        iteration = 0
        while True:
            iteration += 1
            is_running = integers.compare("lt", counter, end)
            active, finished = self._ways(operation, active, is_running)
            if finished is not _NOBODY:
                results = carried if results is None else _merged(finished, carried, results)
            if active is _NOBODY:
                return _as_results(operation, results)
            if step.low <= 0 and _among(active, step.array() <= 0).any():
                raise UnsupportedKernel("loops with a step that is not positive, which the compiler does not expect")
            before, carried = carried, self._block(body, active, (counter, *carried))
            counter = integers.add(counter, step, bits)
            self._budget.check_the_time()
            if iteration & iteration - 1 == 0 and self._budget.is_spent() and self._plan.can_skip_iterations(operation):
                counter, carried = self._skip_iterations(operation, (counter, end, step), before, carried)

    def _skip_iterations(
        self, loop: Operation, bounds: tuple[Integers, Integers, Integers], before: list[Any], carried: list[Any]
    ) -> tuple[Integers, list[Any]]:
        """Go on to the last iterations. `before` is what the loop carried one iteration ago."""
        counter, _, step = bounds
        variables, iterations = loop.regions[0][0].arguments, iterations_to_skip(*bounds)
        moving = [index for index, variable in enumerate(variables[1:]) if self._plan.needs(variable)]
        if iterations.high == 0 or any(type(carried[index]) is not Integers for index in moving):
            return counter, carried
        self._budget.has_skipped = True
        self._accesses.give_up_values()
        carried = list(carried)
        for index in moving:
            bits = formats.bits_of(variables[index + 1].type.element)
            amount = integers.subtract(carried[index], before[index], bits)
            carried[index] = after_iterations(carried[index], amount, iterations, bits)
        return after_iterations(counter, step, iterations, formats.bits_of(variables[0].type.element)), carried

    def _while(self, operation: Operation, active: Active, *carried: Any) -> Any:
        before, after = (region[0] for region in operation.regions)
        results, last_seen, iterations = None, None, 0
        while True:
            condition, *passed = self._block(before, active, carried)
            active, finished = self._ways(operation, active, condition)
            if finished is not _NOBODY:
                results = passed if results is None else _merged(finished, passed, results)
            if active is _NOBODY:
                return _as_results(operation, results)
            carried = tuple(self._block(after, active, passed))
            self._budget.check_the_time()
            iterations += 1
            if iterations % _ITERATIONS_BETWEEN_LOOKS == 0:
                inner = [self._values[value.slot] for each in operation.nested() for value in each.results]
                seen = [_snapshot(value) for value in (*carried, *inner)]
                if seen == last_seen:
                    raise Waits("loops without progress, as if it waited for another program")
                last_seen = seen

    def _call(self, operation: Operation, active: Active, *operands: Any) -> Any:
        function = self._plan.module.functions[operation.text("callee")]
        return _as_results(operation, self._region(function.regions[0], active, operands))

    def _combine(self, operation: Operation, active: Active, *operands: Any) -> Any:
        def compute(*values: Any) -> Any:
            return _as_results(
                operation, combiners.apply(operation, partial(self._region, operation.regions[0], None), values)
            )

        return (
            undefined.computed(operation, compute, operands) if Undefined in map(type, operands) else compute(*operands)
        )

    def _load(self, operation: Operation, active: Active, *operands: Any) -> Any:
        load = self._accesses.load if self._plan.needs(operation.results[0]) else self._accesses.check_load
        return load(operation, active, *operands)

    def _store(self, operation: Operation, active: Active, *operands: Any) -> None:
        store = self._accesses.store if self._plan.needs(operation.operands[1]) else self._accesses.check_store
        store(operation, active, *operands)

    def _atomic(self, operation: Operation, active: Active, *operands: Any) -> Any:
        if not self._plan.needs(operation.operands[1]):
            return self._accesses.check_store(operation, active, *operands)
        return self._accesses.atomic(operation, active, len(self._ids[0]), *operands)

    def _assert(self, operation: Operation, active: Active, condition: Any) -> None:
        failed = _among(active, ~_defined(operation, active, condition, "asserts something that depends on"))
        if failed.any():
            raise Fault("device-assert", f"fails an assertion: {operation.text('message')}", first_of(failed))

    def _assume(self, operation: Operation, active: Active, condition: Any) -> None:
        if type(condition) is not Undefined and _among(active, ~condition).any():
            raise UnsupportedKernel("gives `tl.assume` something false, after which the compiled code may do anything")


def _simplified(programs: Array) -> Active:
    count = np.count_nonzero(programs)
    return None if count == len(programs) else programs if count else _NOBODY


def _among(active: Active, lanes: Array) -> Array:
    return lanes if active is None else lanes & active.reshape((-1,) + (1,) * (lanes.ndim - 1))


def _defined(operation: Operation, active: Active, value: Any, use: str) -> Any:
    if type(value) is Undefined and (lanes := _among(active, value.lanes)).any():
        try:
            value.refuse(lanes, use)
        except Stop as stop:
            stop.operation = operation
            raise
    return plain(value)


def _merged(programs: Array, theirs: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """A value is None where the plan does not need it."""
    return [a if a is b or a is None or b is None else undefined.select(programs, a, b) for a, b in zip(theirs, others)]


def _as_results(operation: Operation, values: Any) -> Any:
    return values[0] if len(operation.results) == 1 else values


def _snapshot(value: Any) -> bytes | None:
    value = plain(value)
    return None if value is None else bytes((value.array() if type(value) is Integers else value).tobytes())


def _with_hint(operation: Operation, value: Any) -> Any:
    """`tl.multiple_of` is a promise about the first lane of each contiguous run."""
    if type(value) is not Integers:
        return value
    divisors = operation.numbers("tt.divisibility")
    runs = operation.numbers("tt.contiguity") if "tt.contiguity" in operation.attributes else [0]
    for axis in range(max(value.rank, 1)):
        divisor, run = divisors[axis % len(divisors)], runs[axis % len(runs)]
        if divisor <= 1 or divisor & divisor - 1:
            continue
        # Along its own axis, a ramp only counts at the start of a run.
        ramps = tuple(ramp for ramp in value.ramps if ramp[0] != axis + 1)
        starts = Integers(value.base, ramps, value.rank, value.low, value.high).array()
        if value.rank:
            starts = starts[(slice(None),) * (axis + 1) + (slice(None, None, run) if run else slice(1),)]
        starts = starts.reshape(len(starts), -1)
        if (is_false := starts % divisor != 0).any():
            value = value.copy()
            offenders = (starts * is_false)[np.arange(len(starts)), is_false.argmax(1)]
            value.hint = FalseHint(operation, divisor, offenders)
            break
    return value
