"""Runs a batch of programs through a kernel in lockstep: each operation once, on arrays that hold all the programs.

Where programs diverge, each branch is run. The programs that are not `active` there go on computing, but
their accesses are left out and their results are thrown away.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...device.card import current_card
from ...internals.torch_names import on_host
from ...settings import SETTINGS
from ...torch_ops import nan_origins
from . import blocks, combiners, descriptors, formats, hints, integers, printing, undefined
from .accesses import Accesses, Active
from .budget import Budget, after_iterations, iterations_to_skip
from .faults import Fault, Stop, Unspecified, UnsupportedKernel, Waits
from .flows import branches_of, in_ready_order
from .integers import Array, Integers
from .memory import at
from .mlir import DESCRIPTOR_CHECK, Block, Operation
from .plan import Plan
from .programs import Grid, batch_size, ids_of
from .turns import Turns
from .undefined import Undefined, first_of, plain

if TYPE_CHECKING:
    from .compiled import CompiledKernel

# Checking a `while` for progress is slow, so it is done once in this many iterations.
_ITERATIONS_BETWEEN_LOOKS = 128
_NOBODY = np.zeros(1, bool)


class Walker:
    """The state of one launch. A method for an operation takes it, the active programs, and its operands."""

    def __init__(
        self, kernel: CompiledKernel, plan: Plan, accesses: Accesses, grid: Grid, arguments: list[Any], budget: Budget
    ) -> None:
        self._kernel, self._grid = kernel, grid
        self._turns: Turns | None = None
        self._plan, self._accesses, self._arguments, self._budget = plan, accesses, arguments, budget
        self._values: list[Any] = [None] * plan.module.value_count
        self._programs_walked = 0
        self._batch: Array = None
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
            DESCRIPTOR_CHECK: self._check_descriptor,
            "tt.gather": self._gather,
            "tt.print": self._print,
            "scf.for": self._for,
            "scf.while": self._while,
            "scf.if": self._if,
            "tt.call": self._call,
            **dict.fromkeys(("tt.reduce", "tt.scan", "tt.map_elementwise"), self._combine),
        }

    def run(self, numbers: Any) -> None:
        """Runs the programs with these numbers, which are an array or a range."""
        self._batch = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        self._accesses.batch = self._batch
        self._ids = ids = ids_of(self._batch, self._grid)
        self._programs_walked += len(ids[0])
        self._budget.check_the_time()
        try:
            self._region(self._plan.module.kernel.regions[0], None, self._arguments)
        except Fault as fault:
            fault.program = tuple(int(axis[fault.position[0]]) for axis in ids)
            raise

    def run_all(self, numbers: Any) -> None:
        """Runs the programs in batches, or one by one where they wait for each other."""
        plan = self._plan
        if plan.must_run_serially:
            self._run_in_turns(numbers)
            return
        while len(numbers):
            # A walk that keeps an array for each lane needs smaller batches to stay within the processor's cache.
            is_light = plan.only_addresses and self._budget.lanes() < self._programs_walked * plan.largest_block
            size = batch_size(plan, has_arrays_of_lanes=not is_light)
            self.run(numbers[:size])
            numbers = numbers[size:]

    def _run_in_turns(self, numbers: Any) -> None:
        """For programs that take locks or wait for one another. Each runs alone until it ends or has to wait."""

        def run_some() -> None:
            walker = Walker(self._kernel, self._plan, self._accesses, self._grid, self._arguments, self._budget)
            walker._turns = turns
            with on_host(), np.errstate(all="ignore"):
                while (index := turns.next_program()) is not None:
                    walker.run(numbers[index : index + 1])

        turns = Turns(len(numbers), run_some, self._kernel.most_resident)
        turns.run()

    def _block(self, block: Block, active: Active, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns the operands of the block's last operation."""
        values, accesses, steps = self._values, self._accesses, self._plan.steps[block]
        for argument, value in zip(block.arguments, arguments):
            values[argument.slot] = value
        self._budget.steps_taken += len(steps)
        traces_nans = SETTINGS.traces_nans
        try:
            for compute, fetch, slot, dropped, operation, has_hint in steps:
                operands = fetch(values)
                if compute is None:
                    result = self._methods[operation.name](operation, active, *operands)
                elif accesses.has_met_undefined and Undefined in map(type, operands):
                    result = undefined.computed(operation, compute, operands)
                else:
                    try:
                        result = compute(*operands)
                    except Unspecified as unspecified:
                        result = self._marked(operation, unspecified)
                if traces_nans and operation.name != "tt.load" and not operation.name.startswith("scf."):
                    self._note_a_new_nan(operation, operands, result)
                if slot is not None:
                    values[slot] = hints.with_hint(operation, result) if has_hint else result
                elif operation.results:
                    for each, value in zip(operation.results, result):
                        values[each.slot] = value
                for each_slot in dropped:
                    values[each_slot] = None
        except Stop as stop:
            stop.operation = stop.operation or operation
            raise
        return [values[value.slot] for value in block.operations[-1].operands] if block.operations else []

    def _note_a_new_nan(self, operation: Operation, operands: Sequence[Any], result: Any) -> None:
        if _has_a_nan(result) and not any(map(_has_a_nan, operands)):
            for file, line in self._plan.module.lines_of(operation)[:1]:
                nan_origins.lines_in_the_kernel.setdefault((file, line))

    def _marked(self, operation: Operation, unspecified: Unspecified) -> Undefined:
        self._accesses.has_met_undefined = True
        origin = undefined.unspecified_at(self._plan.module.lines_of(operation), self._kernel.title, unspecified.cause)
        return Undefined(unspecified.value, unspecified.lanes, origin)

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
        results, last_seen, iterations, has_progressed = None, None, 0, True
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
            if (self._turns and self._plan.may_wait(operation)) or iterations % _ITERATIONS_BETWEEN_LOOKS == 0:
                inner = [self._values[value.slot] for each in operation.nested() for value in each.results]
                seen = [_snapshot(value) for value in (*carried, *inner)]
                if self._turns and (seen == last_seen or iterations % _ITERATIONS_BETWEEN_LOOKS == 0):
                    # A loop that counts its tries never looks the same twice.
                    self._turns.wait(has_progressed=has_progressed or seen != last_seen)
                    self._accesses.batch, has_progressed = self._batch, False
                elif seen == last_seen:
                    raise Waits("loops without progress, as if it waited for another program")
                else:
                    has_progressed = True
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

    def _check_descriptor(self, operation: Operation, active: Active, *operands: Any) -> None:
        use = "uses a descriptor that depends on"
        numbers = [_defined(operation, active, operand, use).array() for operand in operands]
        for rule in descriptors.rules_of(operation):
            given = numbers[rule.index]
            is_broken = given % rule.divisor != 0 if rule.divisor else given < 0
            is_broken = _among(active, is_broken if rule.length is None else is_broken & (numbers[rule.length] > 1))
            if is_broken.any():
                position = first_of(is_broken)
                raise Fault(rule.kind, rule.fault.format(at(given, position)), position)

    def _gather(self, operation: Operation, active: Active, *operands: Any) -> Any:
        outside = self._gathered_outside(operation, active, operands[1])
        if not self._plan.needs(operation.results[0]):
            return None
        compute = blocks.gather(operation)
        has_undefined = Undefined in map(type, operands)
        result = undefined.computed(operation, compute, operands) if has_undefined else compute(*operands)
        if outside is None:
            return result
        lanes = outside | undefined.lanes_in(result, outside.ndim - 1)
        garbage = self._marked(operation, Unspecified(plain(result), lanes, "a gather with an index out of range"))
        return undefined.marked(garbage.value, lanes, (result, garbage))

    def _gathered_outside(self, gather: Operation, active: Active, indices: Any) -> Array | None:
        """The lanes that get garbage. Unless it stays within a warp, a gather reads shared memory unchecked."""
        (shape, element), axis = gather.operands[0].type, gather.number("axis")
        if type(indices) is Integers and 0 <= indices.low <= indices.high < shape[axis]:
            return None
        given = plain(indices).array()
        outside = _among(active, ((given < 0) | (given >= shape[axis])) & ~undefined.lanes_in(indices, len(shape)))
        if not outside.any() or self._kernel.gathers_within_a_warp(gather):
            return None
        step = math.prod(shape[axis + 1 :]) * formats.bits_of(element) // 8
        if (far := outside & (np.abs(given) * step > (current_card().shared_kib + 1) * 1024)).any():
            message = f"gathers the index {at(given, first_of(far))} of {shape[axis]}, which lies outside shared memory"
            raise Fault("illegal-address", message, first_of(far))
        return outside

    def _print(self, operation: Operation, active: Active, *operands: Any) -> None:
        programs = range(len(self._ids[0])) if active is None else np.flatnonzero(active).tolist()
        printing.print_lanes(operation, self._ids, programs, list(map(plain, operands)))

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


def _has_a_nan(value: Any) -> bool:
    value = plain(value)
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())
