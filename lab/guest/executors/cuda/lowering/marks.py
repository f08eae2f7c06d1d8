"""Carries marks from operands to results. Whatever only moves bits keeps them apart, and arithmetic spreads them.

A number's marks are an integer of its width. A struct has one bit for all of it.
"""

from __future__ import annotations

import re
from functools import reduce

from .ir import Instruction, Value, bits_of
from .writing import Writer, companion

DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_MOVING_INTRINSICS = re.compile(r"@llvm\.(bswap|bitreverse|fshl|fshr)\.")


def type_of_marks(kind: str) -> str:
    return f"i{bits_of(kind) or 1}"


class Marks:
    """`markable` are the registers that can ever have a mark. The others cost nothing."""

    def __init__(self, writer: Writer, markable: set[str]) -> None:
        self._writer, self.markable = writer, markable

    def of(self, value: Value) -> Value:
        return Value(type_of_marks(value.type), companion(value, "marks") if value.name in self.markable else "0")

    def set(self, value: Value, marks: Value) -> None:
        if value.name in self.markable:
            self._writer.define(companion(value, "marks"), marks)

    def any_of(self, *values: Value) -> Value:
        """One bit."""
        tests = [self._writer.operate("icmp ne", self.of(each), 0) for each in values if each.name in self.markable]
        return reduce(self.either, tests, Value("i1", "0"))

    def either(self, a: Value, b: Value) -> Value:
        return b if a.name == "0" else a if b.name == "0" else self._writer.operate("or", a, b)

    def spread(self, bit: Value, kind: str) -> Value:
        return self._writer.resized(bit, type_of_marks(kind), is_signed=True)

    def carry(self, instruction: Instruction) -> None:
        """For an instruction that only computes."""
        result = instruction.result
        if result and result.name in self.markable:
            marks = self._exactly(instruction, result)
            self.set(result, marks or self.spread(self.any_of(*instruction.operands), result.type))

    def _exactly(self, instruction: Instruction, result: Value) -> Value | None:
        write, opcode, operands = self._writer, instruction.opcode, instruction.operands
        if opcode in ("bitcast", "freeze", "ptrtoint", "ptrtoaddr", "inttoptr", "trunc", "zext", "sext", "fneg"):
            if opcode in ("trunc", "zext", "sext") and result.type.startswith("<"):
                return None
            return write.resized(self.of(operands[0]), type_of_marks(result.type), is_signed=opcode == "sext")
        if opcode in ("extractelement", "insertelement", "shufflevector"):
            return self._of_elements(instruction, result)
        if opcode == "select" and operands[0].type == "i1":
            return self._of_select(*operands)
        if not result.type.startswith("i"):
            return None
        if opcode in ("and", "or", "xor"):
            return self._of_logic(opcode, *operands)
        if opcode in ("shl", "lshr", "ashr"):
            moved = write.compute(result.type, f"freeze {write.operate(opcode, self.of(operands[0]), operands[1])}")
            return self.either(moved, self.spread(self.any_of(operands[1]), result.type))
        if opcode == "call" and _MOVING_INTRINSICS.match(instruction.detail):
            moved = write.call(result.type, instruction.detail[1:], *map(self.of, operands[:2]), *operands[2:])
            return self.either(moved, self.spread(self.any_of(*operands[2:]), result.type))
        return None

    def _of_logic(self, opcode: str, a: Value, b: Value) -> Value:
        """A bit that is known to be 0 settles `and`, and one that is known to be 1 settles `or`."""
        write, marks = self._writer, self.either(self.of(a), self.of(b))
        for each in (a, b) if opcode != "xor" else ():
            leaves_it_open = each if opcode == "and" else write.operate("xor", each, -1)
            frozen = write.compute(each.type, f"freeze {leaves_it_open}")
            marks = write.operate("and", marks, self.either(frozen, self.of(each)))
        return marks

    def _of_select(self, condition: Value, a: Value, b: Value) -> Value:
        write = self._writer
        chosen = write.select(condition, self.of(a), self.of(b))
        if condition.name not in self.markable:
            return chosen
        unknown = Value(chosen.type, "-1")
        # This is how `&&` and `||` look, and one known side may settle them.
        if a.type == "i1":
            differ = write.compute("i1", f"freeze {write.operate('xor', a, b)}")
            unknown = self.either(differ, self.either(self.of(a), self.of(b)))
        return write.select(self.of(condition), unknown, chosen)

    def _of_elements(self, instruction: Instruction, result: Value) -> Value:
        write, (*data, choice) = self._writer, instruction.operands

        def as_integers(kind: str) -> str:
            return re.sub(r"\w+(?=>?$)", lambda found: type_of_marks(found[0]), kind)

        marks = [write.from_bits(self.of(each), as_integers(each.type)) for each in data]
        moved = write.compute(as_integers(result.type), f"{instruction.opcode} {', '.join(map(str, [*marks, choice]))}")
        moved = write.as_bits(write.compute(moved.type, f"freeze {moved}"))
        return self.either(moved, self.spread(self.any_of(choice), result.type))
