"""Carries marks from operands to results. Whatever only moves bits keeps them apart, and arithmetic spreads them.

A value's marks are an integer of its width. Those of a struct lie as its bytes do in memory.
"""

from __future__ import annotations

import re
from functools import reduce

from .ir import Instruction, Layouts, Value, bits_of
from .writing import Writer, companion

DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_MOVING_INTRINSICS = re.compile(r"@llvm\.(bswap|bitreverse|fshl|fshr)\.")


class Marks:
    """`markable` are the registers that can ever have a mark. The others cost nothing."""

    def __init__(self, writer: Writer, layouts: Layouts, markable: set[str]) -> None:
        self._writer, self._layouts, self.markable = writer, layouts, markable

    def type_for(self, kind: str) -> str:
        return f"i{bits_of(kind) or 8 * max(self._layouts.size(kind), 1)}"

    def of_member(self, marks: Value, offset: int, kind: str) -> Value:
        """From a struct's marks, those of the member that starts at this byte."""
        if 8 * offset >= int(marks.type[1:]):
            return Value(self.type_for(kind), "0")
        return self._writer.resized(self._writer.operate("lshr", marks, 8 * offset), self.type_for(kind))

    def with_member(self, marks: Value, offset: int, member: Value) -> Value:
        write, width = self._writer, int(member.type[1:])
        if 8 * offset + width > int(marks.type[1:]):
            return marks
        others = write.operate("and", marks, ~(2**width - 1 << 8 * offset))
        return write.operate("or", others, write.operate("shl", write.resized(member, marks.type), 8 * offset))

    def of(self, value: Value) -> Value:
        return Value(self.type_for(value.type), companion(value, "marks") if value.name in self.markable else "0")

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
        return self._writer.resized(bit, self.type_for(kind), is_signed=True)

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
            return write.resized(self.of(operands[0]), self.type_for(result.type), is_signed=opcode == "sext")
        if opcode in ("extractelement", "insertelement", "shufflevector"):
            return self._of_elements(instruction, result)
        if opcode in ("extractvalue", "insertvalue"):
            offset, kind = 0, operands[0].type
            for index in map(int, instruction.detail.split(", ")):
                offset, kind = offset + self._layouts.offsets(kind)[index], self._layouts.members(kind)[index]
            if opcode == "extractvalue":
                return self.of_member(self.of(operands[0]), offset, kind)
            return self.with_member(self.of(operands[0]), offset, self.of(operands[1]))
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
            return re.sub(r"\w+(?=>?$)", lambda found: self.type_for(found[0]), kind)

        marks = [write.from_bits(self.of(each), as_integers(each.type)) for each in data]
        moved = write.compute(as_integers(result.type), f"{instruction.opcode} {', '.join(map(str, [*marks, choice]))}")
        moved = write.as_bits(write.compute(moved.type, f"freeze {moved}"))
        return self.either(moved, self.spread(self.any_of(choice), result.type))
