"""`tl.device_print`, in a card's format. A card prints a lane for each thread that holds it, and this only once."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import formats, integers
from .blocks import spread
from .integers import Array, Integers
from .mlir import Operation, Type


def print_lanes(operation: Operation, ids: Sequence[Array], programs: Sequence[int], values: Sequence[Any]) -> None:
    prefix, is_hex = operation.text("prefix"), operation.attributes.get("hex") == "true"
    are_signed = operation.numbers("isSigned") if "isSigned" in operation.attributes else [0] * len(values)
    for program in programs:
        lines = [] if values else [prefix]
        for number, (value, operand) in enumerate(zip(values, operation.operands)):
            lanes = spread(_numbers(value, operand.type, is_hex, are_signed[number]), operand.type.shape, len(ids[0]))
            label = prefix + (f"(operand {number}) " if len(values) > 1 else "")
            lines += _lines(np.asarray(lanes[program]), label, _format_of(operand.type, is_hex))
        pid = ", ".join(str(axis[program]) for axis in ids)
        sys.stdout.write("".join(f"pid ({pid}){line}\n" for line in lines))


def _numbers(value: Any, type: Type, is_hex: bool, is_signed: int) -> Array:
    if is_hex:
        value = Integers.of(formats.encoded(value, type.element))
    if not isinstance(value, Integers):
        return value
    return value.array() if is_signed and not is_hex else integers.unsigned(value, formats.bits_of(type.element))


def _format_of(type: Type, is_hex: bool) -> str:
    if type.is_pointer or is_hex:
        return "#x" if type.is_pointer else f"#0{formats.bits_of(type.element) // 4 + 2}x"
    return "f" if type.is_float else "d"


def _lines(lanes: Array, label: str, format: str) -> Iterator[str]:
    widths = [math.ceil(math.log10(length)) for length in lanes.shape]
    for position, number in np.ndenumerate(lanes):
        index = ", ".join(str(each).rjust(width) for each, width in zip(position, widths))
        yield f" idx ({index}){label}{number.item():{format}}"
