"""Atomics. Lanes that share an address are applied in the order of their programs, as a card may apply them."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import formats, transfers
from .faults import UnsupportedKernel
from .integers import Array
from .memory import Access, Region
from .mlir import Operation

# By Triton's numbers for them.
_ADD, _EXCHANGE = 4, 10
_UNSIGNED = (8, 9)
_FUNCTIONS = dict(
    enumerate((np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.add, np.add, *[np.maximum, np.minimum] * 2), 1)
)


def is_exchange(operation: Operation) -> bool:
    return operation.name == "tt.atomic_rmw" and operation.number("atomic_rmw_op") == _EXCHANGE


def apply(operation: Operation, region: Region, access: Access, raws: list[Array], old: Array) -> None:
    """`old` has every lane of every program. If the operation's result is used, it gets what the lanes found."""
    on = np.broadcast_to(True if access.mask is None else access.mask, old.shape)

    def lanes(array: Array) -> Array:
        whole = np.broadcast_to(array, old.shape)
        return whole.ravel() if access.mask is None else whole[on]

    memory, places = transfers.elements(region, access.size), lanes(transfers.indices(region, access))
    operands, element = [lanes(raw) for raw in raws], operation.results[0].type.element
    kind = operation.number("atomic_rmw_op") if operation.name == "tt.atomic_rmw" else None
    if kind not in (*_FUNCTIONS, _EXCHANGE, None):
        raise UnsupportedKernel(f"uses `tt.atomic_rmw` number {kind}, which the checker does not know")
    native = _native_type(kind, element)
    if native and not operation.is_used:
        _FUNCTIONS[kind or 0].at(memory.view(native), places, operands[0].view(native))
        return

    def combined(before: Array, *given: Array) -> Array:
        if kind is None:
            return np.where(before == given[0], given[1], before)
        if kind == _EXCHANGE:
            return given[0]
        if native:
            return _FUNCTIONS[kind](before.view(native), given[0].view(native)).view(before.dtype)
        total = _FUNCTIONS[kind](formats.decoded(before, element), formats.decoded(given[0], element))
        return formats.encoded(formats.rounded(total, element), element)

    order = np.argsort(places, kind="stable")
    is_first = np.concatenate([[True], np.diff(places[order]) != 0])
    first_of_address = np.maximum.accumulate(np.where(is_first, np.arange(len(order)), 0))
    found = np.empty(len(order), old.dtype)
    if kind == _ADD:
        earlier = np.cumsum(operands[0][order]) - operands[0][order]
        found[order] = memory[places[order]] + earlier - earlier[first_of_address]
        np.add.at(memory, places, operands[0])
    else:
        rounds = np.arange(len(order)) - first_of_address
        for group in np.split(order[np.argsort(rounds, kind="stable")], np.cumsum(np.bincount(rounds))[:-1]):
            found[group] = before = memory[places[group]]
            memory[places[group]] = combined(before, *[operand[group] for operand in operands])
    old[on] = found


def _native_type(kind: int | None, element: str) -> Any:
    """The type in which one of numpy's functions does the operation, if there is one."""
    if kind not in _FUNCTIONS or element in ("f16", "bf16"):
        return None
    prefix = "float" if element[0] == "f" else "uint" if kind in _UNSIGNED else "int"
    return f"{prefix}{formats.bits_of(element)}"
