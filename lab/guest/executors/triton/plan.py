"""Prepares a kernel for the walker: which of its operations run, with which function, and when a value can be dropped.

A plan either computes everything, or only what decides addresses, branches and stored integers. The second kind checks
the same accesses at a small part of the cost. It serves huge tensors, and the trials of an autotuner.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from . import arithmetic, blocks, scaled_products
from .arithmetic import Compute
from .faults import UnsupportedKernel
from .flows import Flows
from .mlir import DESCRIPTOR_CHECK, Block, Module, Operation, Value

_BUILDERS = {**arithmetic.BUILDERS, **blocks.BUILDERS, "tt.dot_scaled": scaled_products.build}
_ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
_ACCESSES = ("tt.load", "tt.store", *_ATOMICS)
_CHECKS = ("tt.assert", "llvm.intr.assume", "tt.gather", DESCRIPTOR_CHECK)
_COMBINING = ("tt.reduce", "tt.scan", "tt.map_elementwise")
_ENDS = (*(f"{name}.return" for name in _COMBINING), "tt.return", "scf.yield", "scf.condition", "cf.br", "cf.cond_br")
_WALKED = (*_ACCESSES, *_CHECKS, *_COMBINING, "scf.for", "scf.while", "scf.if", "tt.call", "tt.print")
_IDS = ("tt.get_program_id", "tt.get_num_programs")
_WITHOUT_EFFECT = ("gpu.barrier", "ttg.barrier")


class Step(NamedTuple):
    """One operation. It has a `compute` if its results follow from its operands alone. The walker does the others."""

    compute: Compute | None
    fetch: Callable[[list[Any]], Any]
    """Takes the operands from the list of all values."""
    slot: int | None
    """Where the result goes, if there is just one."""
    dropped: list[int]
    """The slots of the blocks of lanes that nothing reads after this step."""
    operation: Operation
    has_hint: bool


class Plan:
    """The steps of each block of a kernel."""

    def __init__(self, module: Module, *, only_addresses: bool) -> None:
        self.module, self.only_addresses = module, only_addresses
        operations = module.operations
        names = {operation.name for operation in operations}
        self._made_pointers = {each.results[0] for each in operations if _makes_pointer(each)}
        self.makes_pointers = bool(self._made_pointers)
        self.casts_pointers = self.makes_pointers or any(map(_casts_pointer, operations))
        self.must_run_serially = "tt.atomic_cas" in names or any(map(self.may_wait, operations))
        """Programs that take locks or wait for one another cannot run in lockstep."""
        self.largest_block = max((math.prod(value.type.shape) for op in operations for value in op.results), default=1)

        self.sound_launches: set[Hashable] = set()
        """The keys of `repeats.py` for which every program has been checked."""
        self.sampled_for_races: set[Hashable] = set()
        self.sparse_grids: set[Hashable] = set()
        """The grids at which it has touched only a little of a huge tensor of zeros."""

        self._pointers_by_kind: dict[str, set[Value]] = {}
        self._computes: dict[Operation, Compute] = {}
        self._refused: set[Operation] = set()
        for operation in operations:
            self._prepare(operation)
        self._needed = self._needed_for_addresses() if only_addresses else None
        self._steady_steps: dict[tuple[Operation, int], list[Operation] | None] = {}
        self._arguments_behind: dict[Value, Value | None] = {}
        self._blocks_using: defaultdict[Value, set[Block]] = defaultdict(set)
        self.steps: dict[Block, list[Step]] = {}
        for function in module.functions.values():
            for block in function.regions[0]:
                for used in (value for outer in block.operations for op in outer.nested() for value in op.operands):
                    self._blocks_using[used].add(block)
        for operation in operations:
            for block in (block for region in operation.regions for block in region):
                self.steps[block] = self._steps_of(block)

    def needs(self, value: Value) -> bool:
        return self._needed is None or value in self._needed

    def can_skip_iterations(self, loop: Operation) -> bool:
        """Whether all that a later iteration of a `for` needs can be worked out without those before it."""
        carried = enumerate(loop.regions[0][0].arguments[1:])
        return all(self.steps_of_variable(loop, index) is not None for index, each in carried if self.needs(each))

    def steps_of_variable(self, loop: Operation, index: int) -> list[Operation] | None:
        if (loop, index) not in self._steady_steps:
            self._steady_steps[loop, index] = self._flows.steady_steps(loop, index)
        return self._steady_steps[loop, index]

    def argument_behind(self, pointer: Value) -> Value | None:
        """The kernel's parameter that a pointer comes from, if it can come from nothing else."""
        if pointer not in self._arguments_behind:
            sources = self._flows.sources_of([pointer], lambda value: value.type.is_pointer)
            makers = {self.operation_behind[each].name for each in sources if each in self.operation_behind}
            parameters = sources.intersection(self.module.kernel.regions[0][0].arguments)
            is_certain = len(parameters) == 1 and makers.isdisjoint(("tt.int_to_ptr", "tt.load", "ub.poison"))
            self._arguments_behind[pointer] = parameters.pop() if is_certain else None
        return self._arguments_behind[pointer]

    def constant_of(self, operation: Operation) -> Any:
        return self._computes[operation]()

    @cached_property
    def operation_behind(self) -> dict[Value, Operation]:
        operations = (operation for operation in self.module.operations if operation not in self._refused)
        return {result: operation for operation in operations for result in operation.results}

    @cached_property
    def stores_integers(self) -> bool:
        writes = (each for each in self.module.operations if each.name in ("tt.store", *_ATOMICS))
        return not all(write.operands[1].type.is_float for write in writes)

    @cached_property
    def written_pointers(self) -> set[Value]:
        """The pointers that some store or atomic may come from."""
        return set().union(*map(self.pointers_of, ("tt.store", *_ATOMICS)))

    @cached_property
    def pointers_waited_on(self) -> set[Value]:
        """Those of the accesses by which a program can learn what another has done."""
        return self._pointers_behind(
            each
            for each in self.module.operations
            if (each.name in _ATOMICS and each.is_used) or each.attributes.get("isVolatile") == "true"
        )

    def pointers_of(self, name: str) -> set[Value]:
        """The pointers that some access of this kind may come from."""
        if name not in self._pointers_by_kind:
            accesses = (each for each in self.module.operations if each.name == name)
            self._pointers_by_kind[name] = self._pointers_behind(accesses)
        return self._pointers_by_kind[name]

    def goes_through_a_table(self, name: str) -> bool:
        """Whether some access of this kind may use a pointer that comes from no parameter."""
        return not self._made_pointers.isdisjoint(self.pointers_of(name))

    def _pointers_behind(self, accesses: Iterator[Operation]) -> set[Value]:
        return self._flows.sources_of([each.operands[0] for each in accesses], lambda value: value.type.is_pointer)

    @cached_property
    def deciding_tensors(self) -> set[Value | None] | None:
        """The parameters whose elements the plan needs. None if that is not known, or it computes with addresses."""
        operations = self.module.operations
        reads = [each for each in operations if each.name in _ACCESSES and any(map(self.needs, each.results))]
        parameters = {self.argument_behind(read.operands[0]) for read in reads}
        uses_addresses = self.makes_pointers or any(each.name == "tt.ptr_to_int" for each in operations)
        return None if None in parameters or uses_addresses else parameters

    @cached_property
    def _flows(self) -> Flows:
        return Flows(self.module)

    def _prepare(self, operation: Operation) -> None:
        name = operation.name
        try:
            if name in _BUILDERS:
                self._computes[operation] = _BUILDERS[name](operation)
            elif name in ("tt.reduce", "tt.scan") and (usual := blocks.usual_reduction(operation)):
                self._computes[operation] = usual
            elif name not in (*_WALKED, *_ENDS, *_IDS, *_WITHOUT_EFFECT, "tt.func"):
                raise UnsupportedKernel(f"uses `{name}`, which the checker does not know")
        except UnsupportedKernel as obstacle:
            # It only counts if a program gets there.
            self._computes[operation] = _refusing(str(obstacle))
            self._refused.add(operation)

    def _within(self, operation: Operation) -> Iterator[Operation]:
        """The operation, those nested in it, and those of the functions that they call."""
        for inner in operation.nested():
            yield inner
            if inner.name == "tt.call":
                yield from self._within(self.module.functions[inner.text("callee")])

    def may_wait(self, operation: Operation) -> bool:
        return operation.name == "scf.while" and any(
            inner.name in _ATOMICS or inner.attributes.get("isVolatile") == "true" for inner in self._within(operation)
        )

    def has_effect(self, operation: Operation) -> bool:
        return any(inner.name in _ACCESSES + _CHECKS or inner in self._refused for inner in self._within(operation))

    def _prints(self, operation: Operation) -> bool:
        return self._needed is None and any(inner.name == "tt.print" for inner in self._within(operation))

    def _needed_for_addresses(self) -> set[Value]:
        deciding = (each for each in self.module.operations if each.name == "cf.cond_br" or self.has_effect(each))
        return self._flows.sources_of(value for operation in deciding for value in _deciding(operation))

    def _steps_of(self, block: Block) -> list[Step]:
        kept = [
            operation
            for operation in block.operations[:-1]
            if operation.name not in _WITHOUT_EFFECT
            and (any(map(self.needs, operation.results)) or self.has_effect(operation) or self._prints(operation))
        ]
        # Dropping a block of lanes early keeps the memory of a walk within the processor's cache.
        last_user = {
            value: outer for outer in kept + block.operations[-1:] for op in outer.nested() for value in op.operands
        }
        dropped = defaultdict(list)
        for value in (value for operation in kept for value in operation.results):
            if value.type.shape and value in last_user and len(self._blocks_using[value]) == 1:
                dropped[last_user[value]].append(value.slot)
        return [
            Step(
                self._computes.get(operation),
                _fetching([value.slot for value in operation.operands]),
                operation.results[0].slot if len(operation.results) == 1 else None,
                dropped[operation],
                operation,
                "tt.divisibility" in operation.attributes and len(operation.results) == 1,
            )
            for operation in kept
        ]


def _deciding(operation: Operation) -> list[Value]:
    """The operands that decide where an operation goes in memory or in the code, or which integers it stores."""
    name, operands = operation.name, operation.operands
    if name in ("tt.store", "tt.atomic_rmw"):
        return [operands[0], *operands[2:]] if operands[1].type.is_float else operands
    if name == "tt.gather":
        return operands[1:]
    if name == "scf.while":
        return operation.regions[0][0].operations[-1].operands[:1]
    counts = {"tt.load": 2, "scf.for": 3, "scf.if": 1, "cf.cond_br": 1, "tt.call": 0}
    return operands[: counts.get(name)]


def _makes_pointer(operation: Operation) -> bool:
    return operation.name in ("tt.int_to_ptr", "tt.load") and operation.results[0].type.is_pointer


def _casts_pointer(operation: Operation) -> bool:
    """Triton itself casts every pointer to booleans, but only to an element of the same size."""
    if operation.name != "tt.bitcast" or not operation.results[0].type.is_pointer:
        return False
    return operation.results[0].type.pointee != "i8" or operation.operands[0].type.pointee != "i1"


def _refusing(reason: str) -> Compute:
    def refuse(*operands: Any) -> None:
        raise UnsupportedKernel(reason)

    return refuse


def _fetching(slots: list[int]) -> Callable[[list[Any]], Any]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
