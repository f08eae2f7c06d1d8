"""Collects the lines of a checked function."""

from __future__ import annotations

import itertools

from .ir import Value, bits_of


class Writer:
    """No instruction that it adds starts a block, so that the function's phis stay as they are."""

    def __init__(self) -> None:
        self.at_entry: list[str] = []
        self.phis: list[str] = []
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"%lab.t{next(self._numbers)}"

    def compute(self, kind: str, text: str) -> Value:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return Value(kind, name)

    def define(self, name: str, value: Value) -> None:
        """Gives a value the name by which earlier lines may already refer to it."""
        self.lines.append(f"{name} = bitcast {value} to {value.type}")

    def call(self, returns: str, function: str, *arguments: object) -> Value:
        text = f"call {returns} @{function}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.compute(returns, text)
        self.lines.append(text)
        return Value("void", "")

    def operate(self, opcode: str, left: Value, right: object) -> Value:
        kind = "i1" if opcode.startswith("icmp") else left.type
        return self.compute(kind, f"{opcode} {left}, {right.name if isinstance(right, Value) else right}")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.compute(a.type, f"select {condition}, {a}, {b}")

    def as_bits(self, value: Value) -> Value:
        """An integer with the same bits."""
        kind = f"i{bits_of(value.type)}"
        opcode = "ptrtoint" if value.type == "ptr" else "bitcast"
        return value if value.type == kind else self.compute(kind, f"{opcode} {value} to {kind}")

    def from_bits(self, bits: Value, kind: str) -> Value:
        opcode = "inttoptr" if kind == "ptr" else "bitcast"
        return bits if bits.type == kind else self.compute(kind, f"{opcode} {bits} to {kind}")

    def resized(self, value: Value, kind: str, *, is_signed: bool = False) -> Value:
        if value.type == kind or value.name == "0":
            return Value(kind, value.name)
        opcode = "trunc" if int(kind[1:]) < int(value.type[1:]) else "sext" if is_signed else "zext"
        return self.compute(kind, f"{opcode} {value} to {kind}")

    def as_word(self, value: Value) -> Value:
        return self.resized(self.as_bits(value), "i64")


def companion(value: Value, role: str) -> str:
    """The name of the register that holds something about a value, such as its marks."""
    return f'%"{value.name[1:].strip(chr(34))}:{role}"'


def number(value: int) -> Value:
    return Value("i32", str(value))
