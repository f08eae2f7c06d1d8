"""For each pointer that is used: the region that it came from, and what it would be if no 32-bit integer had wrapped."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .extraction import DYNAMIC_SHARED, PARAMETERS, POSITIONS, SHARED_SUFFIX
from .flow import dependants, origins
from .ir import Function, Instruction, Layouts, Unsupported, Value, split, value_in
from .writing import Writer, companion

_ARITHMETIC = ("add", "sub", "mul", "shl")
_NOWHERE = Value("ptr", "@lab_nowhere")
# Up to the last field that a local array has, in `struct region` of native/runtime.h.
_BYTES_OF_A_REGION = 80


def base_of_constant(text: str) -> str:
    while found := re.match(r"(getelementptr|bitcast|ptrtoint|inttoptr|add)[^(]*\((.*)", text):
        operand = split(found[2])[1 if found[1] == "getelementptr" else 0]
        text = value_in(re.sub(r" to \w+$", "", operand)).name
    return text


def is_fixed(load: Instruction) -> bool:
    """Whether it reads an argument, or the thread's position. Those need no check."""
    return load.opcode == "load" and base_of_constant(load.operands[0].name) in (PARAMETERS, *POSITIONS)


def _is_a_shared_variable(text: str) -> bool:
    return base_of_constant(text).strip('"').endswith((SHARED_SUFFIX, DYNAMIC_SHARED))


class Regions:
    """A pointer keeps its region through offsets, loops and choices. Any other is looked up by its address."""

    def __init__(self, function: Function, used: list[Value], writer: Writer, layouts: Layouts, is_entry: bool) -> None:
        self._function, self._writer, self._layouts = function, writer, layouts
        self.variables: list[str] = []
        """Each remembers a region from one thread to the next."""
        self.preparation: list[str] = []
        """Lines that find, once for each launch, the regions which are the same for all threads."""
        self.local_bytes = 0
        self._is_entry = is_entry
        self._constant: dict[str, Value] = {}
        self._needed = origins(function, (self._root(each).name for each in used), self._merged)
        for parameter in function.parameters:
            if parameter.name in self._needed:
                self._look_up(parameter)

    def of(self, pointer: Value) -> Value:
        root = self._root(pointer)
        if not root.is_constant:
            return Value("ptr", companion(root, "region"))
        base = base_of_constant(root.name)
        if base.startswith("@") and base not in self._constant:
            lines, self._writer.lines = self._writer.lines, self._writer.at_entry
            self._constant[base] = self._found_once([], f"i64 ptrtoint (ptr {base} to i64)")
            self._writer.lines = lines
        return self._constant.get(base, _NOWHERE)

    def is_shared(self, pointer: Value) -> bool:
        return all(map(_is_a_shared_variable, self._roots(pointer)))

    def may_be_shared(self, pointer: Value) -> bool:
        """An argument, another variable and a local array never are."""

        def may_be(root: str) -> bool:
            each = self._function.definitions.get(root)
            if each is None:
                return root.startswith("%") or _is_a_shared_variable(root)
            return not (each.opcode == "alloca" or is_fixed(each))

        return any(map(may_be, self._roots(pointer)))

    def arguments_behind(self, pointer: Value) -> Iterator[int | None]:
        """The offsets of the arguments that it may come from. None stands for a pointer that is found in memory."""
        for root in self._roots(pointer):
            each = self._function.definitions.get(root)
            if each and is_fixed(each):
                found = re.fullmatch(
                    rf"{PARAMETERS}|getelementptr [a-z ]*\(i8, ptr {PARAMETERS}, i64 (\d+)\)", each.operands[0].name
                )
                yield int(found[1] or 0) if found else None
            elif root.startswith("%") and not (each and each.opcode == "alloca"):
                yield None

    def _roots(self, pointer: Value) -> list[str]:
        names = origins(self._function, [self._root(pointer).name], self._merged)
        return [name for name in names if not ((each := self._function.definitions.get(name)) and self._merged(each))]

    def follow(self, instruction: Instruction) -> None:
        """Call this after each instruction."""
        result, write = instruction.result, self._writer
        if instruction.opcode == "alloca" and result:
            self._enter_array(instruction, result)
        elif not result or result.name not in self._needed:
            return
        elif instruction.opcode == "phi" and result.type == "ptr":
            pairs = (
                f"[{self.of(each).name}, {label}]" for each, label in zip(instruction.operands, instruction.labels)
            )
            write.phis.append(f"{companion(result, 'region')} = phi ptr {', '.join(pairs)}")
        elif instruction.opcode == "select" and result.type == "ptr":
            condition, a, b = instruction.operands
            write.define(companion(result, "region"), write.select(condition, self.of(a), self.of(b)))
        elif is_fixed(instruction) and self._is_entry:
            loaded = write.fresh()
            region = self._found_once([f"{loaded} = load i64, {instruction.operands[0]}, align 1"], f"i64 {loaded}")
            write.define(companion(result, "region"), region)
        else:
            self._look_up(result)

    def _enter_array(self, alloca: Instruction, result: Value) -> None:
        count = alloca.operands[0].number if alloca.operands else 1
        if count is None:
            raise Unsupported("a local array whose size is not a constant")
        size, region = count * self._layouts.size(alloca.detail), companion(result, "region")
        self.local_bytes += size
        self._writer.at_entry.append(f"{region} = alloca [{_BYTES_OF_A_REGION} x i8], align 8")
        self._writer.call("void", "lab_enter_array", f"ptr {region}", self._writer.as_word(result), f"i64 {size}")

    def _variable(self) -> str:
        self.variables.append(f'@"{self._function.name[1:].strip(chr(34))}:region{len(self.variables)}"')
        return self.variables[-1]

    def _look_up(self, pointer: Value) -> None:
        region = self._writer.call("ptr", "lab_region_at", f"ptr {self._variable()}", self._writer.as_word(pointer))
        self._writer.define(companion(pointer, "region"), region)

    def _found_once(self, steps: list[str], address: str) -> Value:
        variable = self._variable()
        found = f"%found{variable[1:].strip(chr(34)).encode().hex()}"
        self.preparation += [
            *steps,
            f"{found} = call ptr @lab_look_up({address})",
            f"store ptr {found}, ptr {variable}",
        ]
        return self._writer.compute("ptr", f"load ptr, ptr {variable}, !invariant.load !{{}}")

    def _merged(self, instruction: Instruction) -> list[str]:
        is_a_choice = (
            instruction.opcode in ("phi", "select") and instruction.result and instruction.result.type == "ptr"
        )
        return [self._root(each).name for each in instruction.operands if each.type == "ptr"] if is_a_choice else []

    def _root(self, pointer: Value) -> Value:
        """The value that a pointer is an offset from."""
        while instruction := self._function.definitions.get(pointer.name):
            if instruction.opcode in ("getelementptr", "freeze") or (
                instruction.opcode == "bitcast" and pointer.type == "ptr"
            ):
                pointer = instruction.operands[0]
            elif instruction.opcode == "inttoptr" and (inner := self._pointer_within(instruction.operands[0])):
                pointer = inner
            elif instruction.opcode == "inttoptr" and self._is_an_argument(instruction.operands[0]):
                return instruction.operands[0]
            else:
                break
        return pointer

    def _is_an_argument(self, integer: Value) -> bool:
        load = self._function.definitions.get(integer.name)
        return integer.type == "i64" and load is not None and is_fixed(load)

    def _pointer_within(self, integer: Value) -> Value | None:
        instruction = self._function.definitions.get(integer.name)
        if instruction is None or integer.type != "i64":
            return None
        if instruction.opcode == "ptrtoint":
            return instruction.operands[0]
        if instruction.opcode == "add":
            found = [each for each in map(self._pointer_within, instruction.operands) if each]
            return found[0] if len(found) == 1 else None
        return None


class ExactAddresses:
    """Repeats the arithmetic that leads to an address with 64 bits. Masks and remainders start it afresh."""

    def __init__(self, function: Function, used: list[Value], writer: Writer) -> None:
        self._function, self._writer = function, writer
        feeding = origins(function, (each.name for each in used), self._inputs)
        wrapping = [name for name in feeding if (each := function.definitions.get(name)) and self._can_wrap(each)]
        self._differing = dependants(function, wrapping, lambda each: bool(self._inputs(each))) & feeding
        inputs = (self._inputs(function.definitions[name]) for name in self._differing)
        self._widened = {name for each in inputs for name in each} - self._differing
        for parameter in function.parameters:
            self._widen(parameter)

    def of(self, value: Value) -> Value:
        kind = "ptr" if value.type == "ptr" else "i64"
        has_own = value.name in self._differing or (value.type == "i32" and not value.is_constant)
        if value.type == "i32" and value.is_constant and value.number is None:
            return Value(kind, "0")
        return Value(kind, companion(value, "exact") if has_own else value.name)

    def follow(self, instruction: Instruction) -> None:
        """Call this after each instruction."""
        result, write = instruction.result, self._writer
        if result is None:
            return
        if result.name not in self._differing:
            self._widen(result)
        elif instruction.opcode == "phi":
            pairs = (
                f"[{self.of(each).name}, {label}]" for each, label in zip(instruction.operands, instruction.labels)
            )
            write.phis.append(f"{companion(result, 'exact')} = phi {self.of(result).type} {', '.join(pairs)}")
        else:
            write.define(companion(result, "exact"), self._repeated(instruction, result))

    def _repeated(self, instruction: Instruction, result: Value) -> Value:
        write, opcode, operands = self._writer, instruction.opcode, instruction.operands
        if opcode == "getelementptr":
            exact = [
                each if each.is_constant or each.type not in ("ptr", "i32", "i64") else self.of(each)
                for each in operands
            ]
            return write.compute("ptr", f"getelementptr {instruction.detail}, {', '.join(map(str, exact))}")
        if opcode == "select":
            return write.select(operands[0], self.of(operands[1]), self.of(operands[2]))
        first = self.of(operands[0])
        if opcode == "zext":
            # An exact value below 0 means an unsigned number, and not a wrap.
            return write.select(write.operate("icmp slt", first, 0), result, first)
        if opcode in ("ptrtoint", "inttoptr"):
            return write.compute(result.type, f"{opcode} {first} to {result.type}")
        return write.operate(opcode, first, self.of(operands[1])) if opcode in _ARITHMETIC else first

    def _widen(self, value: Value) -> None:
        if value.type == "i32" and value.name in self._widened:
            self._writer.lines.append(f"{companion(value, 'exact')} = sext {value} to i64")

    def _can_wrap(self, instruction: Instruction) -> bool:
        is_narrow = instruction.result is not None and instruction.result.type == "i32"
        return is_narrow and instruction.opcode in (*_ARITHMETIC, "trunc") and bool(self._inputs(instruction))

    def _inputs(self, instruction: Instruction) -> list[str]:
        """The operands whose exact values give the result's."""
        opcode, operands = instruction.opcode, instruction.operands
        operands = operands[1:] if opcode == "select" else operands
        if not instruction.result or instruction.result.type not in ("i32", "i64", "ptr"):
            return []
        if opcode == "trunc":
            # The lower half of anything else may be one of two packed numbers.
            source = self._function.definitions.get(operands[0].name)
            if not source or source.opcode not in ("add", "sub", "mul"):
                return []
        elif opcode == "getelementptr":
            return [each.name for each in operands if each.type in ("i32", "i64", "ptr")]
        elif opcode not in (*_ARITHMETIC, "phi", "select", "sext", "zext", "ptrtoint", "inttoptr") or (
            opcode in ("ptrtoint", "inttoptr") and "i32" in (instruction.result.type, operands[0].type)
        ):
            return []
        return [each.name for each in operands] if all(each.type in ("i32", "i64", "ptr") for each in operands) else []
