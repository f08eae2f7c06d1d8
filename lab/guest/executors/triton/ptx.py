"""Inline assembly that computes one lane at a time, without branches or memory, as the gates of fla do.

A register holds the raw bits of its lanes, and each instruction reads them as the type that it names.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import formats
from .faults import UnsupportedKernel
from .integers import COMPARISONS, Array
from .mlir import Operation

_STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.S)
_FLOATS = ("f16", "bf16", "f32", "f64")
_TYPE = re.compile(r"[bsu](8|16|32|64)|pred|b?f(16|32|64)|tf32")
_NAME = re.compile(r"[$%]?\w+")
# These change only the last bits of a result.
_HARMLESS = frozenset({"approx", "full", "ftz", "rn", "lo"})
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
# Declarations, and what only orders launches or threads.
_WITHOUT_EFFECT = re.compile(r"(\.reg|griddepcontrol|membar|fence|bar|barrier|nanosleep)\b")

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "mov": lambda x: x,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    **dict.fromkeys(("fma", "mad"), lambda x, y, z: x * y + z),
    "div": lambda x, y: x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "copysign": lambda sign, x: np.copysign(x, sign),
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
}

Registers = dict[str, Array]


class _Instruction(NamedTuple):
    guard: str | None
    is_negated: bool
    target: str
    target_type: str
    sources: list[tuple[str, str]]
    """Each operand, with the type that it is read as."""
    function: Callable[..., Array]


def build(operation: Operation) -> Callable[..., Any]:
    if operation.number("packed_element") != 1:
        raise UnsupportedKernel("uses inline assembly that packs several lanes into a register")
    text = re.sub(r"//.*", "", operation.text("asm_string"))
    statements = [statement.lstrip("{} \t\n").rstrip() for statement in text.split(";")]
    instructions = [_instruction(each) for each in statements if each and not _WITHOUT_EFFECT.match(each)]
    results = [result.type for result in operation.results]
    shape = (1,) * (len(results[0].shape) + 1)

    def compute(*values: Any) -> Any:
        registers: Registers = {f"${index}": np.zeros(shape, np.int64) for index in range(len(results))}
        for index, (value, operand) in enumerate(zip(values, operation.operands), len(results)):
            registers[f"${index}"] = formats.encoded(value, operand.type.element).astype(np.int64)
        for instruction in instructions:
            _run(instruction, registers, shape)
        outputs = [
            formats.decoded(registers[f"${index}"].astype(formats.raw_type(result.element)), result.element)
            for index, result in enumerate(results)
        ]
        return outputs[0] if len(outputs) == 1 else outputs

    return compute


def _instruction(statement: str) -> _Instruction:
    parts = _STATEMENT.fullmatch(statement)
    unknown = UnsupportedKernel(f"uses inline assembly that the checker does not know: `{statement[:80]}`")
    if parts is None:
        raise unknown
    name, *suffixes = parts[3].split(".")
    target, *operands = (operand.strip() for operand in parts[4].split(","))
    types = [suffix for suffix in suffixes if _TYPE.fullmatch(suffix)]
    modifiers = [suffix for suffix in suffixes if suffix not in types and suffix not in _HARMLESS]
    if not types or not operands or not _NAME.fullmatch(target) or re.search(r"[][{}|!]", parts[4]):
        raise unknown
    target_type, source_types = types[0], [types[-1]] * len(operands)
    if name == "setp" and len(modifiers) == 1 and modifiers[0] in COMPARISONS and len(operands) == 2:
        target_type, function = "pred", COMPARISONS[modifiers[0]]
    elif name == "selp" and not modifiers:
        source_types[-1], function = "pred", lambda a, b, condition: np.where(condition, a, b)
    elif name == "cvt" and target_type == "tf32":
        target_type, function = "b32", lambda x: x.view(np.int32) + 0x1000 & -0x2000
    elif name == "cvt" and len(operands) == 1 and set(modifiers) <= set(_TO_INTEGER):
        function = _TO_INTEGER[modifiers[0]] if modifiers else _FUNCTIONS["mov"]
    elif name in _FUNCTIONS and not modifiers:
        function = _FUNCTIONS[name]
    else:
        raise unknown
    return _Instruction(parts[2], bool(parts[1]), target, target_type, list(zip(operands, source_types)), function)


def _run(instruction: _Instruction, registers: Registers, shape: tuple[int, ...]) -> None:
    sources = [_read(operand, type_name, registers, shape) for operand, type_name in instruction.sources]
    bits = _bits(instruction.function(*sources), instruction.target_type)
    if instruction.guard:
        is_on = (registers[instruction.guard] != 0) != instruction.is_negated
        bits = np.where(is_on, bits, registers.get(instruction.target, 0))
    registers[instruction.target] = bits


def _read(operand: str, type_name: str, registers: Registers, shape: tuple[int, ...]) -> Array:
    if operand in registers:
        bits = registers[operand]
    elif re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", operand):
        bits = np.full(shape, int(operand[2:], 16), np.uint64)
    elif type_name in _FLOATS and re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", operand, re.I):
        return formats.rounded(np.full(shape, float(operand)), type_name)
    elif re.fullmatch(r"-?(0x[0-9a-f]+|[1-9]\d*|0)u?", operand, re.I):
        bits = np.full(shape, int(operand.rstrip("uU"), 0) % 2**64, np.uint64)
    else:
        raise UnsupportedKernel(f"uses inline assembly that reads `{operand}`, which the checker does not know")
    if type_name in _FLOATS:
        return formats.decoded(bits.astype(formats.raw_type(type_name)), type_name)
    return bits != 0 if type_name == "pred" else bits.astype(("int" if type_name[0] == "s" else "uint") + type_name[1:])


def _bits(array: Array, type_name: str) -> Array:
    if type_name in _FLOATS:
        array = formats.encoded(formats.rounded(array, type_name), type_name)
    elif array.dtype.kind == "f":
        array = formats.saturated(array, int(type_name[1:]), is_signed=type_name[0] == "s").array()
    return array.astype(np.int64)
