"""Which values of a kernel are computed from which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .mlir import Block, Module, Operation, Value

# These may give another result in each iteration of a loop, though their operands stay the same.
_READING = ("tt.load", "tt.atomic", "tt.call", "scf.")
_ADDITIONS = ("arith.addi", "arith.subi", "tt.addptr")


class Flows:
    """The data flow of one module."""

    def __init__(self, module: Module) -> None:
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        for operation in module.operations:
            for value, sources in _flows(operation, module):
                self._sources[value] += sources

    def sources_of(self, values: Iterable[Value], through: Callable[[Value], bool] = bool) -> set[Value]:
        """The values, and all that they are computed from by way of values that `through` accepts."""
        found: set[Value] = set()
        waiting = list(values)
        while waiting:
            if (value := waiting.pop()) not in found and through(value):
                found.add(value)
                waiting += self._sources[value]
        return found

    def steady_steps(self, loop: Operation, index: int) -> list[Operation] | None:
        """The additions to the variable that a `for` carries at `index`, if they add the same in every iteration."""
        body = loop.regions[0][0]
        made_by = {result: inner for outer in body.operations for inner in outer.nested() for result in inner.results}
        varying = {*body.arguments, *(value for value, inner in made_by.items() if inner.name.startswith(_READING))}

        def is_fixed(value: Value) -> bool:
            return varying.isdisjoint(self.sources_of([value], lambda each: each in made_by or each in varying))

        value, steps = body.operations[-1].operands[index], []
        while value in made_by and made_by[value].name in _ADDITIONS:
            steps.append(made_by[value])
            value, amount = made_by[value].operands
            if not is_fixed(amount):
                return None
        return steps if value is body.arguments[index + 1] else None


def in_ready_order(waiting: list[Block]) -> list[Block]:
    """Those that no waiting block can branch to come first."""
    targets = {label for block in waiting for label in block.operations[-1].successors}
    return sorted(waiting, key=lambda block: block.label in targets) if targets else waiting


def branches_of(ending: Operation) -> list[tuple[str, list[Value]]]:
    """The label of each block that a branch may go to, and the arguments that it passes."""
    if ending.name == "cf.br":
        return [(ending.successors[0], ending.operands)]
    middle = 1 + ending.numbers("operandSegmentSizes")[1]
    return list(zip(ending.successors, (ending.operands[1:middle], ending.operands[middle:])))


def _flows(operation: Operation, module: Module) -> Iterator[tuple[Value, list[Value]]]:
    """Each value that the operation defines, with those that it is computed from."""
    name, operands, results = operation.name, operation.operands, operation.results
    first_blocks = [region[0] for region in operation.regions if region[0].operations]
    yielded = [block.operations[-1].operands for block in first_blocks]
    if name == "scf.for":
        for argument, result, start, step in zip(first_blocks[0].arguments[1:], results, operands[3:], yielded[0]):
            yield from ((argument, [start, step]), (result, [argument, *operands[:3]]))
    elif name == "scf.while":
        before, after = first_blocks
        yield from zip(before.arguments, map(list, zip(operands, yielded[1])))
        for argument, result, passed in zip(after.arguments, results, yielded[0][1:]):
            yield from ((argument, [passed]), (result, [passed, yielded[0][0]]))
    elif name == "scf.if":
        yield from ((result, [operands[0], *sources]) for result, *sources in zip(results, *yielded))
    elif name == "tt.func":
        labelled = {block.label: block for block in operation.regions[0]}
        for ending in (block.operations[-1] for block in operation.regions[0] if block.operations[-1].successors):
            for label, values in branches_of(ending):
                yield from ((argument, [value]) for argument, value in zip(labelled[label].arguments, values))
    elif name == "tt.call":
        body = module.functions[operation.text("callee")].regions[0]
        yield from ((argument, [value]) for argument, value in zip(body[0].arguments, operands))
        returns = [block.operations[-1].operands for block in body if block.operations[-1].name == "tt.return"]
        yield from ((result, sources) for result, *sources in zip(results, *returns))
    else:
        used = [value for inner in operation.nested() for value in inner.operands]
        yield from ((result, used) for result in results)
