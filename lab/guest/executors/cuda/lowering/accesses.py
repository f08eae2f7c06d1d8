"""Replaces each load, store, copy and fill with a call that checks it and moves its marks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from .addresses import ExactAddresses, Regions, is_fixed
from .flow import dependants, origins
from .ir import Function, Instruction, Layouts, Value, bits_of
from .marks import Marks
from .writing import Writer, number

# `enum how` of native/runtime.h.
_VOLATILE, _ATOMIC, _POLLS, _UPDATES = 1, 2, 4, 8
_WIDEST_ACCESS = 16

SiteFor = Callable[[str], Value]
Place = Callable[..., Value]
"""Makes the call for some of the bytes at one pointer. It takes their offset and size, and for a store what it stores."""


class Check(NamedTuple):
    """One form of access. Each has a function of its own, into which `native/accesses.c` is inlined."""

    is_store: bool
    is_shared: bool
    size: int
    alignment: int
    how: int

    @property
    def name(self) -> str:
        return "lab.check." + ".".join(str(int(each)) for each in self)

    @property
    def returns(self) -> str:
        return "void" if self.is_store else "{i64, i64}"

    def definition(self, cell_bytes: int, *, is_inlined: bool) -> str:
        place, stored = "ptr %region, i64 %address, i64 %exact", ", i64 %value, i64 %marks" * self.is_store
        function = ("@lab_store" if self.is_store else "@lab_load") + "_shared" * self.is_shared
        form = (
            f"i32 {self.size}, i32 {self.alignment}, i32 {self.how}, i32 %site" + f", i32 {cell_bytes}" * self.is_shared
        )
        call = f"call {self.returns} {function}({place}, {form}{stored})"
        body = f"{call}\nret void" if self.is_store else f"%word = {call}\nret {self.returns} %word"
        inlining = "alwaysinline" if is_inlined else "noinline"
        return f"define internal {self.returns} @{self.name}({place}, i32 %site{stored}) {inlining} nounwind {{\n{body}\n}}"


def pointers_used_by(instruction: Instruction) -> list[Value]:
    if instruction.opcode == "call" and instruction.detail.startswith("@llvm.mem"):
        return [each for each in instruction.operands if each.type == "ptr"]
    return instruction.operands[-1:] if instruction.opcode in ("load", "store") and not is_fixed(instruction) else []


@cache
def polling_loads(function: Function) -> frozenset[Instruction]:
    """The volatile loads that decide a branch, and the atomics whose result is used."""

    def polls(load: Instruction) -> bool:
        assert load.result
        results = dependants(function, [load.result.name], lambda each: each.opcode != "load")
        users = [each for name in results for each in function.users.get(name, ())]
        if "atomic" in load.flags:
            return any((not each.result and "atomic" not in each.flags) or each.opcode == "load" for each in users)
        return any(each.labels and each.opcode != "phi" for each in users)

    loads = (
        each for each in function if each.opcode == "load" and ("atomic" in each.flags or "volatile" in each.flags)
    )
    return frozenset(filter(polls, loads))


class Accesses:
    def __init__(
        self,
        function: Function,
        writer: Writer,
        marks: Marks,
        regions: Regions,
        exact: ExactAddresses,
        layouts: Layouts,
    ) -> None:
        self._function, self._writer, self._marks = function, writer, marks
        self._regions, self._exact, self._layouts = regions, exact, layouts
        self.checks: Counter[Check] = Counter()
        self.read: set[int | None] = set()
        self.written: set[int | None] = set()
        self.narrowest = _WIDEST_ACCESS
        """No two threads' accesses to shared memory divide a run of this many bytes between them."""

    def check(self, instruction: Instruction, site_for: SiteFor) -> None:
        write, operands, result = self._writer, instruction.operands, instruction.result
        verb = "updates" if "atomic" in instruction.flags else "loads from" if result else "stores to"
        site = site_for("copies" if instruction.opcode == "call" and operands[1].type == "ptr" else verb)
        deciding = [*pointers_used_by(instruction), *operands[2:3]]
        if (is_marked := self._marks.any_of(*deciding)).name != "0":
            write.call("void", "lab_decide", write.resized(is_marked, "i64"), site, number(0))
        for index, pointer in enumerate(pointers_used_by(instruction)):
            uses = self.written if index == 0 and not result else self.read
            uses.update(self._regions.arguments_behind(pointer))
        if instruction.opcode == "call":
            self._copy_or_fill(instruction, site)
            return
        place = self._place(operands[-1], instruction.alignments[0], self._how(instruction), site)
        if result:
            value, marks = self._load(place, result.type, 0)
            write.lines.append(f"{result.name} = freeze {value}")
            self._marks.set(result, marks)
        else:
            self._store(place, operands[0], self._marks.of(operands[0]), 0)

    def _how(self, access: Instruction) -> int:
        how = _VOLATILE * ("volatile" in access.flags) | _ATOMIC * ("atomic" in access.flags)
        if access.opcode == "load":
            return how | _POLLS * (access in polling_loads(self._function)) | _ATOMIC * self._precedes_an_atomic(access)
        loads = [each for each in self._function.users[access.operands[1].name] if each.opcode == "load"]
        if not loads:
            return how
        inputs = origins(
            self._function, [access.operands[0].name], lambda each: (value.name for value in each.operands)
        )
        return how | _UPDATES * any(each.result and each.result.name in inputs for each in loads)

    def _precedes_an_atomic(self, load: Instruction) -> bool:
        """A loop of compare-and-swap starts with a plain load, and a stale value only costs it one more try."""
        users = self._function.users[load.operands[0].name]
        return any("atomic" in each.flags for each in users[users.index(load) + 1 :])

    def _place(self, pointer: Value, alignment: int, how: int, site: Value) -> Place:
        write, region, alignment = self._writer, self._regions.of(pointer), min(alignment, _WIDEST_ACCESS)
        address, exact = write.as_word(pointer), write.as_word(self._exact.of(pointer))
        is_shared = self._regions.is_shared(pointer)

        def access(offset: int, size: int, *stored: Value) -> Value:
            own_alignment = min(alignment, offset & -offset) if offset else alignment
            self._note_width(pointer, min(own_alignment, size & -size))
            addresses = [write.operate("add", each, offset) if offset else each for each in (address, exact)]
            check = Check(bool(stored), is_shared, size, own_alignment, how)
            self.checks[check] += 1
            return write.call(check.returns, check.name, region, *addresses, site, *stored)

        return access

    def _note_width(self, pointer: Value, width: int) -> None:
        if self._regions.may_be_shared(pointer):
            self.narrowest = min(self.narrowest, width)

    def _load(self, place: Place, kind: str, offset: int) -> tuple[Value, Value]:
        write, marks, bits = self._writer, self._marks, bits_of(kind)
        if bits is None:
            whole, all_marks = Value(kind, "poison"), Value(marks.type_for(kind), "0")
            for index, (member, start) in enumerate(zip(self._layouts.members(kind), self._layouts.offsets(kind))):
                value, its_marks = self._load(place, member, offset + start)
                whole = write.compute(kind, f"insertvalue {whole}, {value}, {index}")
                all_marks = marks.with_member(all_marks, start, its_marks)
            return whole, all_marks
        halves = [Value(f"i{bits}", "0")] * 2
        for start in range(0, bits, 64):
            word = place(offset + start // 8, min(8, (bits - start + 7) // 8))
            for index in (0, 1):
                part = write.resized(write.compute("i64", f"extractvalue {word}, {index}"), f"i{bits}")
                halves[index] = marks.either(halves[index], write.operate("shl", part, start) if start else part)
        return write.from_bits(halves[0], kind), halves[1]

    def _store(self, place: Place, value: Value, marks: Value, offset: int) -> None:
        write, kind, bits = self._writer, value.type, bits_of(value.type)
        if bits is None:
            for index, (member, start) in enumerate(zip(self._layouts.members(kind), self._layouts.offsets(kind))):
                part = write.compute(member, f"extractvalue {value}, {index}")
                self._store(place, part, self._marks.of_member(marks, start, member), offset + start)
            return
        halves = [write.compute(f"i{bits}", f"freeze {write.as_bits(value)}"), marks]
        for start in range(0, bits, 64):
            words = [write.resized(write.operate("lshr", each, start) if start else each, "i64") for each in halves]
            place(offset + start // 8, min(8, (bits - start + 7) // 8), *words)

    def _copy_or_fill(self, call: Instruction, site: Value) -> None:
        write, (target, source, length) = self._writer, call.operands[:3]
        alignments = [min(each, _WIDEST_ACCESS) for each in call.alignments]

        def described(pointer: Value, alignment: int) -> list[object]:
            self._note_width(pointer, min(alignment, 8, (length.number or 1) & -(length.number or 1)))
            return [
                self._regions.of(pointer),
                write.as_word(pointer),
                write.as_word(self._exact.of(pointer)),
                number(alignment),
            ]

        if source.type == "ptr":
            function, contents = "lab_copy", described(source, alignments[1])
        else:
            function, contents = "lab_fill", [write.as_word(source), write.as_word(self._marks.of(source))]
        write.call("void", function, *described(target, alignments[0]), *contents, write.as_word(length), site)
