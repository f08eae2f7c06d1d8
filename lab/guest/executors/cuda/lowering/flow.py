"""What a function's control flow says about its branches and its barriers."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .ir import Function, Instruction

_EXIT = ""


class Flow:
    """`has_effect` tells the instructions that touch memory or other threads from those that only compute."""

    def __init__(self, function: Function, has_effect: Callable[[Instruction], bool]) -> None:
        self._blocks, self._has_effect = function.blocks, has_effect
        self._successors = {
            name: [_EXIT] if block[-1].opcode == "ret" else block[-1].labels for name, block in function.blocks.items()
        }
        self._joins = self._find_joins()

    def join_of_a_choice(self, block: str) -> str | None:
        """Where the paths from a branch meet again, if on the way they only compute. The branch then acts as a select."""
        join = self._joins.get(block)
        if not join:
            return None
        between: set[str] = set()
        waiting = [(each, frozenset({block})) for each in self._successors[block]]
        while waiting:
            name, path = waiting.pop()
            if name in path or (name != join and not self._only_computes(name)):
                return None
            if name != join and name not in between:
                between.add(name)
                waiting += [(each, path | {name}) for each in self._successors[name]]
        return join

    def block_after_barrier(self, block: str) -> str | None:
        """The first block that a thread gets to whether it waits at this barrier or goes around it.

        None if nothing is left to do there, since to go around the barrier is then the same as to return before it.
        """
        predecessors = self._predecessors()
        before = _reached([block], lambda name: predecessors.get(name, []))
        after = self._joins.get(block)
        # A block that only the barrier leads to says nothing.
        entry = next(iter(self._blocks))
        around = _reached([entry], lambda name: [] if name == block else self._successors.get(name, []))
        while after and (after in before or after not in around):
            after = self._joins.get(after)
        if not after:
            return None
        rest = _reached([after], lambda name: self._successors.get(name, [])) - {_EXIT}
        return after if any(self._has_effect(each) for name in rest for each in self._blocks[name]) else None

    def _only_computes(self, block: str) -> bool:
        return bool(self._successors[block]) and not any(map(self._has_effect, self._blocks[block]))

    def _predecessors(self) -> dict[str, list[str]]:
        predecessors: dict[str, list[str]] = {}
        for name, successors in self._successors.items():
            for each in successors:
                predecessors.setdefault(each, []).append(name)
        return predecessors

    def _find_joins(self) -> dict[str, str]:
        """Each block's immediate post-dominator, by the algorithm of Cooper, Harvey and Kennedy. Traps do not count."""
        predecessors, order, seen = self._predecessors(), [], {_EXIT}
        stack = [(_EXIT, iter(predecessors.get(_EXIT, ())))]
        while stack:
            following = next((each for each in stack[-1][1] if each not in seen), None)
            if following is None:
                order.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(predecessors.get(following, ()))))
        rank, joins, has_changed = {name: index for index, name in enumerate(order)}, {_EXIT: _EXIT}, True
        while has_changed:
            has_changed = False
            for name in reversed(order[:-1]):
                join, *others = (each for each in self._successors[name] if each in joins)
                for other in others:
                    while join != other:
                        join, other = (joins[join], other) if rank[join] < rank[other] else (join, joins[other])
                has_changed |= joins.get(name) != join
                joins[name] = join
        return joins


def _reached(starts: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    reached, waiting = set(), list(starts)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += following(name)
    return reached


def dependants(function: Function, sources: Iterable[str], passes_on: Callable[[Instruction], bool]) -> set[str]:
    """The registers that are computed from these, through the instructions that `passes_on` allows."""

    def following(name: str) -> list[str]:
        return [each.result.name for each in function.users.get(name, ()) if each.result and passes_on(each)]

    return _reached(sources, following)


def origins(function: Function, results: Iterable[str], inputs_of: Callable[[Instruction], Iterable[str]]) -> set[str]:
    """The registers and constants that these are computed from, with themselves."""
    return _reached(results, lambda name: inputs_of(each) if (each := function.definitions.get(name)) else ())
