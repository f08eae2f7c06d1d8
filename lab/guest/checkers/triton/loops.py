"""A kernel's loops: counters that keep their width, the sample of a shapes-only run, and waits that cannot end."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import BlockPointerHandle, TensorHandle

from .values import ANCHOR, Handle, Type, Unfollowable, exact, is_unknown, numpy_type, unknown, with_exact

# How a loop changes a variable, from the easiest to predict to the hardest.
STEPPED = 0
"""By the same amount in each turn."""
ASSIGNED = 1
"""In each turn or in none."""
IRREGULAR = 2

# Beside the first turn, a sample runs this many at the end: a prefetch goes wrong in the last but one.
LAST_TURNS = 2
# Up to here, running every turn costs about as little as skipping.
SHORT_LOOP = 8
# Looking for progress is slow, so a `while` gets this many turns between looks.
TURNS_BETWEEN_LOOKS = 128

Variables = dict[str, Any]


class Waits(Unfollowable):
    """Programs run one after another here, so one that waits for a later one would wait for ever."""


def changes_in(loop: ast.For) -> dict[str, int]:
    """Each variable that the loop's body assigns, and how."""
    assigned = _names(loop, ast.Store)
    changes: dict[str, int] = {}

    def is_fixed(expression: ast.AST) -> bool:
        return not assigned & _names(expression, ast.Load)

    def walk(statements: list[ast.stmt], in_each_turn: bool) -> None:
        for statement in statements:
            if isinstance(statement, (ast.If, ast.For, ast.While)):
                header = statement.iter if isinstance(statement, ast.For) else statement.test
                walk([*statement.body, *statement.orelse], in_each_turn and is_fixed(header))
                continue
            step = _step_of(statement)
            how = IRREGULAR if not in_each_turn else STEPPED if step and is_fixed(step) else ASSIGNED
            for name in _names(statement, ast.Store):
                changes[name] = max(how, changes.get(name, STEPPED))

    walk(loop.body, in_each_turn=True)
    return changes


def _names(tree: ast.AST, context: type) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _step_of(statement: ast.stmt) -> ast.expr | None:
    """The `step` of `x += step`, `x = x - step`, `x = tl.advance(x, step)` or `x = x.advance(step)`."""
    if isinstance(statement, ast.AugAssign):
        return statement.value if isinstance(statement.op, (ast.Add, ast.Sub)) else None
    if not isinstance(statement, ast.Assign):
        return None
    value, operands = statement.value, []
    if isinstance(value, ast.BinOp) and isinstance(value.op, (ast.Add, ast.Sub)):
        operands = [value.left, value.right]
    elif isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and value.func.attr == "advance":
        operands = [value.func.value, *value.args, *(keyword.value for keyword in value.keywords)][-2:]
    return operands[1] if operands and ast.unparse(operands[0]) == ast.unparse(statement.targets[0]) else None


class Loop:
    """A `for`. Given its `changes`, it runs only its two ends. Without a type, it counts in constants."""

    def __init__(self, turns: range, dtype: Type | None, changes: dict[str, int] | None, variables: Variables) -> None:
        self._turns, self._dtype = turns, dtype
        self._changes = changes or {}
        self._skipped = len(turns) - 1 - LAST_TURNS if changes is not None and len(turns) > SHORT_LOOP else 0
        self._before = dict(variables) if self._skipped else {}
        self.is_at_gap = bool(self._skipped)

    def __iter__(self) -> Iterator[Any]:
        turns, dtype = self._turns, self._dtype
        for turn in (turns[0], *turns[-LAST_TURNS:]) if self._skipped else turns:
            yield turn if dtype is None else tl.tensor(TensorHandle(np.array([turn], numpy_type(dtype)), dtype), dtype)

    def skip(self, variables: Variables) -> Variables:
        """After the first turn: the variables as the skipped turns would leave them, or else unknown."""
        self.is_at_gap = False
        updates = {}
        for name, how in self._changes.items():
            before, now = self._before.get(name), variables.get(name)
            if now is None or (now is before and how != IRREGULAR):
                continue
            if how == STEPPED and isinstance(before, tl.tensor) and before.type == now.type:
                updates[name] = tl.tensor(_stepped(before.handle, now.handle, self._skipped), now.type)
            else:
                updates[name] = _forgotten(now)
        return updates


def _stepped(before: Any, now: Any, turns: int) -> Any:
    if isinstance(now, BlockPointerHandle):
        block = copy.copy(now)
        block.offsets = [_stepped(*pair, turns) for pair in zip(before.offsets, now.offsets)]
        return block
    if is_unknown(before, now) or now.dtype.is_floating() or now.dtype.is_bool():
        return unknown(now.data.shape, now.dtype)
    unwrapped = exact(now) + (exact(now) - exact(before)) * turns
    data = now.data + (now.data - before.data) * np.array(turns).astype(now.data.dtype)
    marks = {ANCHOR: now.attr[ANCHOR]} if ANCHOR in now.attr else {}
    return with_exact(TensorHandle(data, now.dtype, marks), unwrapped)


def _forgotten(value: Any) -> Any:
    if isinstance(value, tuple):
        items = map(_forgotten, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if not isinstance(value, tl.core.base_value) or isinstance(value, tl.constexpr):
        return value
    if not hasattr(value, "handle"):
        raise Unfollowable(f"changes a {type(value).__name__} in a loop that a shapes-only run must shorten")
    value = copy.copy(value)
    if isinstance(value.handle, TensorHandle):
        value.handle = _unknown_like(value.handle)
    else:
        block = value.handle = copy.copy(value.handle)
        block.base, block.shape = _unknown_like(block.base), [_unknown_like(length) for length in block.shape]
    return value


def _unknown_like(value: Handle) -> Handle:
    return unknown(value.data.shape, value.dtype)


class Watch:
    """A `while`."""

    def __init__(self) -> None:
        self._turns = 0
        self._last_seen: list[bytes] | None = None

    def tick(self, variables: Variables) -> None:
        self._turns += 1
        if self._turns % TURNS_BETWEEN_LOOKS:
            return
        handles = [value.handle for value in variables.values() if isinstance(value, tl.tensor)]
        seen = [part.data.tobytes() for handle in handles for part in getattr(handle, "offsets", [handle])]
        if seen == self._last_seen:
            raise Waits("loops without progress, as if it waited for another program")
        self._last_seen = seen
