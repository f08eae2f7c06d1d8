"""Rewrites the instructions that mean something else on x86-64 than on a card, or that the checks need in parts."""

from __future__ import annotations

import re
from collections.abc import Callable

from . import ptx
from .ir import NAME, Layouts, Unsupported, split, value_in, without_attributes

UNSET = "@lab_unset."
"""Before the name of a local variable, this is a function that gives a marked byte."""
_SHORT_NAMES = {"float": "f32", "double": "f64", "half": "f16", "bfloat": "bf16"}
_LARGEST_COPY_IN_PIECES = 32
_COPY = re.compile(
    r"  call void @llvm.memcpy[\w.]*\(ptr align (\d+) (.*), ptr align (\d+) (.*), i64 (\d+), i1 false\)(.*)"
)
_LOCAL = re.compile(r"  (%([\w.]+)) = alloca (.*[^ ]), align (\d+)")
_ASSEMBLY = re.compile(rf'  (?:(%{NAME}) = )?(?:tail )?call (?:contract )?(.*?) asm [a-z ]*"(.*?)", "(.*?)"\((.*)')
_TO_INTEGER = re.compile(rf"  (%{NAME}) = (fpto[su]i) (\w+) (\S+) to i(\d+)(.*)")
_SHIFT = re.compile(rf"  (%{NAME}) = (shl|lshr|ashr) (i\d+) (\S+), (%{NAME})(.*)")
_ATOMIC = re.compile(
    rf"  (%{NAME}) = (?:atomicrmw (?:volatile )?(\w+)|cmpxchg(?: weak| volatile)*) (.*?) [a-z_ ]+(, align .*)"
)


class Rewriter:
    """`add` takes a declaration that the rewritten instructions need."""

    def __init__(self, layouts: Layouts, add: Callable[[str], None]) -> None:
        self._layouts, self._add = layouts, add
        self._statements: dict[tuple[str, str], int] = {}
        self._temporaries = self._slots = 0

    def rewritten(self, body: list[str]) -> list[str]:
        """Takes the lines of one function, after its heading."""
        self._temporaries = self._slots = 0
        lines = [self._instruction(line) for line in body]
        if self._slots:
            lines.insert(int(not lines[0].startswith(" ")), f"  %lab.slots = alloca [{self._slots} x i64], align 8")
        return lines

    def assembly(self) -> str:
        """C source, with one function for each statement of inline assembly that was met."""
        return "\n".join(ptx.function_for(f"lab_asm_{number}", *each) for each, number in self._statements.items())

    def _instruction(self, line: str) -> str:
        if " asm " in line and (found := _ASSEMBLY.match(line)):
            return self._assembly(*found.groups())
        if " = fpto" in line and (found := _TO_INTEGER.match(line)):
            return self._to_integer(*found.groups())
        if "sh" in line and (found := _SHIFT.match(line)):
            return self._shift(*found.groups())
        if ("atomicrmw" in line or "cmpxchg" in line) and (found := _ATOMIC.match(line)):
            return self._atomic(*found.groups())
        if "@llvm.memcpy" in line and (found := _COPY.match(line)) and 0 < int(found[5]) <= _LARGEST_COPY_IN_PIECES:
            return self._copy(found)
        if (
            " = alloca " in line
            and (found := _LOCAL.fullmatch(line))
            and len(split(found[3])) == 1
            and ".addr" not in line
        ):
            return f"{line}\n{self._unset(*found.groups())}"
        return line

    def _copy(self, found: re.Match[str]) -> str:
        """As loads and stores, the copy of a vector or of a small struct can stay in registers."""
        (target_alignment, source_alignment, size), steps, stores = map(int, found.group(1, 3, 5)), [], []
        piece = min(max(target_alignment, source_alignment), size & -size, 8)
        for offset in range(0, size, piece):
            (to, source), value = self._two(), self._temporary()
            most = offset & -offset or 16
            steps += [f"{source} = getelementptr i8, ptr {found[4]}, i64 {offset}"]
            steps += [f"{value} = load i{8 * piece}, ptr {source}, align {min(source_alignment, most)}"]
            stores += [f"{to} = getelementptr i8, ptr {found[2]}, i64 {offset}"]
            stores += [f"store i{8 * piece} {value}, ptr {to}, align {min(target_alignment, most)}"]
        return "\n".join(f"  {step}{found[6]}" for step in (*steps, *stores))

    def _unset(self, pointer: str, name: str, kind: str, alignment: str) -> str:
        """Fills a variable with marked bytes. The optimizer would otherwise choose a value for an unset one."""
        byte, function = self._temporary(), f"{UNSET}{re.sub(r'[^A-Za-z_].*', '', name)}"
        self._add(f"declare i8 {function}() nounwind willreturn memory(none)")
        self._add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        fill = f"ptr align {alignment} {pointer}, i8 {byte}, i64 {self._layouts.size(kind)}, i1 false"
        return f"  {byte} = call i8 {function}()\n  call void @llvm.memset.p0.i64({fill})"

    def _temporary(self) -> str:
        self._temporaries += 1
        return f"%lab.{self._temporaries}"

    def _to_integer(self, result: str, opcode: str, kind: str, value: str, bits: str, rest: str) -> str:
        """A card saturates, to at least 32 bits."""
        wide, name = f"i{max(int(bits), 32)}", self._temporary()
        function = f"{wide} @llvm.{opcode}.sat.{wide}.{_SHORT_NAMES[kind]}"
        self._add(f"declare {function}({kind})")
        cast = "trunc" if int(bits) < 32 else "bitcast"
        return f"  {name} = call {function}({kind} {value}){rest}\n  {result} = {cast} {wide} {name} to i{bits}{rest}"

    def _shift(self, result: str, opcode: str, kind: str, value: str, distance: str, rest: str) -> str:
        """A card shifts all bits out, where x86-64 would wrap the distance."""
        fits, near, far = self._temporary(), self._temporary(), self._temporary()
        last = int(kind[1:]) - 1
        steps = [
            f"{fits} = icmp ule {kind} {distance}, {last}",
            f"{near} = {opcode} {kind} {value}, {distance}",
            f"{far} = ashr {kind} {value if opcode == 'ashr' else 0}, {last}",
            f"{result} = select i1 {fits}, {kind} {near}, {kind} {far}",
        ]
        return "\n".join(f"  {step}{rest}" for step in steps)

    def _atomic(self, result: str, operation: str | None, operands: str, rest: str) -> str:
        """It becomes a load and a store, as `UPDATE` in `native/instructions.h` does."""
        pointer, *values = map(value_in, split(operands))
        kind, old, test, new = values[0].type, self._temporary() if not operation else result, *self._two()
        rest, location = rest.partition(", !")[0], "".join(rest.partition(", !")[1:])
        comparison = {"max": "sgt", "min": "slt", "umax": "ugt", "umin": "ult", None: "ne"}.get(operation)
        steps = [f"{old} = load atomic {kind}, {pointer} seq_cst{rest}"]
        if comparison:
            steps += [f"{test} = icmp {comparison} {kind} {old}, {values[0].name}"]
            steps += [f"{new} = select i1 {test}, {kind} {old}, {values[-1]}"]
        elif operation in ("add", "sub", "and", "or", "xor", "fadd", "fsub"):
            steps += [f"{new} = {operation} {kind} {old}, {values[0].name}"]
        elif operation == "xchg":
            new = values[0].name
        else:
            raise Unsupported(f"the atomic operation {operation}")
        steps += [f"store atomic {kind} {new}, {pointer} seq_cst{rest}"]
        if not operation:
            pair, swapped = self._two()
            steps += [
                f"{pair} = insertvalue {{{kind}, i1}} poison, {kind} {old}, 0",
                f"{swapped} = xor i1 {test}, true",
            ]
            steps += [f"{result} = insertvalue {{{kind}, i1}} {pair}, i1 {swapped}, 1"]
        return "\n".join(f"  {step}{location}" for step in steps)

    def _two(self) -> tuple[str, str]:
        return self._temporary(), self._temporary()

    def _assembly(self, result: str | None, returns: str, text: str, constraints: str, rest: str) -> str:
        """The statement's function takes an array, with one slot for each output and then one for each input."""
        returns = without_attributes(returns)
        outputs = [] if returns == "void" else split(returns[1:]) if returns.startswith("{") else [returns]
        inputs = list(map(value_in, split(rest)))
        name = f"@lab_asm_{self._statements.setdefault((text, constraints), len(self._statements))}"
        self._add(f"declare void {name}(ptr)")
        self._slots = max(self._slots, len(outputs) + len(inputs), 1)
        steps = []

        def slot(index: int) -> str:
            steps.append(f"{(address := self._temporary())} = getelementptr i64, ptr %lab.slots, i32 {index}")
            return f"ptr {address}, align 8"

        for index, value in enumerate(inputs, len(outputs)):
            bits = {"float": "i32", "double": "i64", "ptr": "i64", "half": "i16", "bfloat": "i16"}.get(
                value.type, value.type
            )
            raw, wide = self._two()
            steps.append(f"{raw} = {'ptrtoint' if value.type == 'ptr' else 'bitcast'} {value} to {bits}")
            is_signed = value.number is not None and bits != "i1"
            steps.append(
                f"{wide} = {'bitcast' if bits == 'i64' else 'sext' if is_signed else 'zext'} {bits} {raw} to i64"
            )
            steps.append(f"store i64 {wide}, {slot(index)}")
        steps.append(f"call void {name}(ptr %lab.slots)")
        whole = "poison"
        for index, kind in enumerate(outputs if result else ()):
            is_last = index == len(outputs) - 1
            loaded = str(result) if len(outputs) == 1 else self._temporary()
            steps.append(f"{loaded} = load {kind}, {slot(index)}")
            if len(outputs) > 1:
                whole, before = str(result) if is_last else self._temporary(), whole
                steps.append(f"{whole} = insertvalue {returns} {before}, {kind} {loaded}, {index}")
        location = re.search(r", !dbg !\d+", rest)
        return "\n".join(f"  {step}{location[0] if location else ''}" for step in steps)
