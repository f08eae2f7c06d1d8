"""Rewrites an optimized function so that each access, address, branch and barrier goes through its check."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from .accesses import Accesses, Check, pointers_used_by, polling_loads
from .addresses import ExactAddresses, Regions, is_fixed
from .extraction import ENTRY, UNSET
from .flow import Flow, dependants
from .ir import Function, Instruction, Layouts, Unsupported, Value
from .marks import DIVISIONS, Marks
from .sites import Sites
from .writing import Writer, companion, number

_PRIMITIVE = "@lab_call_"
_OUTSIDE_AN_ARRAY = "@__ubsan_handle_local_out_of_bounds"
_WAITING = frozenset({"barrier", "arrive", "meet", "active_lanes", "pause"})
_GIVING_MARKS = frozenset({"barrier", "peer", "votes"})
# A barrier has one of the other bits if a thread can go around it.
_ALIGNED, _BARRIER_BITS = 1 << 63, 63


@dataclass
class Module:
    """What the functions of one kernel have in common, and what their checks add to it."""

    layouts: Layouts
    sites: Sites
    defined: list[str]
    texts: dict[str, str] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    preparation: list[str] = field(default_factory=list)
    primitives: dict[str, int] = field(default_factory=dict)
    """The runtime's functions that are called, with the number of their arguments."""
    checks: Counter[Check] = field(default_factory=Counter)
    read: set[int | None] = field(default_factory=set)
    written: set[int | None] = field(default_factory=set)
    threads_wait: bool = False
    blocks_may_wait: bool = False
    narrowest_shared_access: int = 16
    local_bytes: int = 0

    def text(self, text: str) -> str:
        return self.texts.setdefault(text, f"@lab.reason.{len(self.texts)}")


class Checker:
    def __init__(self, function: Function, module: Module) -> None:
        self._function, self._module, self._writer = function, module, Writer()
        self._is_entry = function.name == ENTRY
        self._flow = Flow(function, self._has_effect)
        self._joins: dict[str, str] = {}
        """For each block whose branch only chooses a value, the block in which that value is chosen."""
        self._marks = Marks(self._writer, module.layouts, self._find_markable())
        used = [pointer for each in function for pointer in pointers_used_by(each)]
        self._regions = Regions(function, used, self._writer, module.layouts, self._is_entry)
        self._exact = ExactAddresses(function, used, self._writer)
        self._accesses = Accesses(function, self._writer, self._marks, self._regions, self._exact, module.layouts)
        self._barrier_bits: dict[Instruction, int] = {}
        self._passed_in: dict[str, int] = {}
        self._place_barriers()

    def checked(self) -> str:
        function, write, blocks = self._function, self._writer, []
        if not self._is_entry:
            write.call(
                "void", "lab_check_stack", self._site("", next((each for each in function if each.location), None))
            )
        for join in set(self._joins.values()):
            write.at_entry += [f"{_flag(join)} = alloca i1", f"store i1 0, ptr {_flag(join)}"]
        for name, block in function.blocks.items():
            self._begin(name)
            for instruction in block:
                self._check(instruction)
                self._regions.follow(instruction)
                self._exact.follow(instruction)
            blocks.append([f"{name[1:]}:", *write.phis, *write.lines])
            write.phis, write.lines = [], []
        blocks[0][1:1] = write.at_entry
        self._tell_module()
        heading = f"define internal {function.returns} {function.name}({', '.join(map(str, function.parameters))})"
        return "\n".join([f"{heading} nounwind null_pointer_is_valid {{", *("\n  ".join(each) for each in blocks), "}"])

    def _tell_module(self) -> None:
        module, polls = self._module, bool(polling_loads(self._function))
        module.variables += self._regions.variables
        module.preparation += [
            re.sub(r"%lab\.t", f"%f{len(module.variables)}.", each) for each in self._regions.preparation
        ]
        module.local_bytes += self._regions.local_bytes
        module.blocks_may_wait |= polls
        module.read |= self._accesses.read
        module.written |= self._accesses.written
        module.checks += self._accesses.checks
        module.threads_wait |= any(each.is_shared for each in module.checks)
        module.threads_wait |= polls or any("volatile" in each.flags for each in self._function)
        module.narrowest_shared_access = min(module.narrowest_shared_access, self._accesses.narrowest)

    def _is_pure_call(self, call: Instruction) -> bool:
        is_own = (
            call.detail.startswith((_PRIMITIVE, _OUTSIDE_AN_ARRAY, "@llvm.mem")) or call.detail in self._module.defined
        )
        return call.detail.startswith("@") and not is_own

    def _has_effect(self, instruction: Instruction) -> bool:
        if instruction.opcode == "call":
            return not self._is_pure_call(instruction)
        return instruction.opcode in ("load", "store") and not is_fixed(instruction)

    def _find_markable(self) -> set[str]:
        def makes_marks(each: Instruction) -> bool:
            if each.opcode in DIVISIONS:
                return not each.operands[1].number
            is_loaded = each.opcode == "load" and not is_fixed(each)
            return is_loaded or each.detail.startswith(UNSET) or _primitive_of(each) in _GIVING_MARKS

        function = self._function
        sources = {each.result.name for each in function if each.result and makes_marks(each)}
        waiting = [block[-1] for block in function.blocks.values() if block[-1].labels and block[-1].operands]
        while True:
            markable = dependants(function, sources, lambda each: not self._has_effect(each))
            branches = [each for each in waiting if each.operands[0].name in markable]
            waiting = [each for each in waiting if each.operands[0].name not in markable]
            if not branches:
                return markable
            for branch in branches:
                if join := self._flow.join_of_a_choice(branch.block):
                    self._joins[branch.block] = join
                    sources |= {
                        each.result.name for each in function.blocks[join] if each.result and each.opcode == "phi"
                    }

    def _place_barriers(self) -> None:
        bits: dict[str, int] = {}
        for each in self._function:
            if (
                _primitive_of(each) == "barrier"
                and (each.operands[0].number or 0) < 16
                and each.operands[1].name == "0"
            ):
                self._barrier_bits[each] = _ALIGNED
                after = self._flow.block_after_barrier(each.block) if self._is_entry else None
                if after and (after in bits or len(bits) < _BARRIER_BITS):
                    self._barrier_bits[each] |= bits.setdefault(after, 1 << len(bits))
        self._passed_in = bits

    def _begin(self, block: str) -> None:
        write = self._writer
        self._is_chosen_by_marks = Value("i1", "0")
        if block in self._joins.values():
            self._is_chosen_by_marks = write.compute("i1", f"load i1, ptr {_flag(block)}")
            write.lines.append(f"store i1 0, ptr {_flag(block)}")
        if block in self._passed_in:
            write.call("void", "lab_pass_barriers", f"i64 {self._passed_in[block]}")

    def _site(self, verb: str, instruction: Instruction | None) -> Value:
        return number(self._module.sites.number(verb, instruction.location if instruction else None))

    def _check(self, instruction: Instruction) -> None:
        opcode, write = instruction.opcode, self._writer
        if instruction.detail.startswith(UNSET) and instruction.result:
            write.define(instruction.result.name, Value("i8", "0"))
            self._marks.set(instruction.result, Value("i8", "-1"))
        elif self._is_first_fill(instruction):
            return
        elif pointers_used_by(instruction):
            self._accesses.check(instruction, lambda verb: self._site(verb, instruction))
        elif opcode == "phi":
            self._check_phi(instruction)
        elif opcode in DIVISIONS and not (instruction.operands[1].number or 0) > 0:
            self._check_division(instruction)
        elif opcode == "call" and not self._is_pure_call(instruction):
            self._check_call(instruction)
        elif opcode in ("br", "switch", "ret", "unreachable"):
            self._check_ending(instruction)
        elif opcode in ("atomicrmw", "cmpxchg", "va_arg", "invoke"):
            raise Unsupported(f"LLVM's instruction {opcode}")
        else:
            # The stack and its shadow align a local array as widely as any access.
            write.lines.append(
                re.sub(r"align [1248]$", "align 16", instruction.text) if opcode == "alloca" else instruction.text
            )
            self._marks.carry(instruction)

    def _is_first_fill(self, instruction: Instruction) -> bool:
        """An array that has stayed in memory is marked when its region is made."""
        is_a_fill = instruction.detail.startswith("@llvm.memset")
        byte = self._function.definitions.get(instruction.operands[1].name) if is_a_fill else None
        return byte is not None and byte.detail.startswith(UNSET)

    def _check_phi(self, phi: Instruction) -> None:
        write, marks, result = self._writer, self._marks, phi.result
        write.phis.append(phi.text)
        if result and result.name in marks.markable:
            pairs = (f"[{marks.of(each).name}, {label}]" for each, label in zip(phi.operands, phi.labels))
            merged = Value(marks.type_for(result.type), write.fresh())
            write.phis.append(f"{merged.name} = phi {merged.type} {', '.join(pairs)}")
            marks.set(result, marks.either(merged, marks.spread(self._is_chosen_by_marks, result.type)))

    def _check_division(self, division: Instruction) -> None:
        write, marks, (dividend, divisor), result = self._writer, self._marks, division.operands, division.result
        assert result
        if not result.type.startswith("i"):
            raise Unsupported("a division of vectors")
        is_by_zero = write.operate("icmp eq", divisor, 0)
        is_by_known_zero = write.operate("icmp ugt", is_by_zero, marks.any_of(divisor))
        write.call(
            "void", "lab_divide", write.resized(is_by_known_zero, "i32"), self._site("a division by zero", division)
        )
        would_trap = is_by_zero
        if division.opcode.startswith("s"):
            is_smallest = write.operate("icmp eq", dividend, -(1 << (int(result.type[1:]) - 1)))
            would_trap = marks.either(
                is_by_zero, write.operate("and", is_smallest, write.operate("icmp eq", divisor, -1))
            )
        safe = write.select(would_trap, Value(result.type, "1"), divisor)
        write.define(result.name, write.operate(division.opcode, dividend, safe))
        marks.set(result, marks.spread(marks.either(is_by_zero, marks.any_of(dividend, divisor)), result.type))

    def _check_call(self, call: Instruction) -> None:
        write, primitive = self._writer, _primitive_of(call)
        if call.detail.startswith(_OUTSIDE_AN_ARRAY):
            write.call("void", "lab_leave_an_array", self._site("", call))
        elif primitive:
            self._call_runtime(primitive, call)
        else:
            self._refuse_if(
                self._marks.any_of(*call.operands), call, "a recursive or indirect call with undefined values"
            )
            if not call.detail.startswith("@"):
                others = (write.operate("icmp ne", call.operands[-1], each) for each in self._module.defined)
                is_foreign = Value("i1", "1")
                for each in others:
                    is_foreign = write.operate("and", is_foreign, each)
                self._refuse_if(is_foreign, call, "a call through a pointer that this kernel has not made")
            write.lines.append(re.sub(r"\b(fastcc|(?:no|must)?tail) ", "", call.text))

    def _call_runtime(self, name: str, call: Instruction) -> None:
        write, marks = self._writer, self._marks
        arguments: list[object] = [
            self._site("a shuffle from a lane that takes no part" if name == "peer" else "", call)
        ]
        if name == "barrier":
            arguments.append(f"i64 {self._barrier_bits.get(call, 0)}")
        arguments += [part for each in call.operands for part in (each, marks.of(each))]
        self._module.primitives[f"lab_{name}"] = len(arguments)
        self._module.threads_wait |= name in _WAITING
        word = write.call("{i64, i64}", f"lab_{name}", *arguments)
        if call.result:
            write.lines.append(f"{call.result.name} = extractvalue {word}, 0")
            marks.set(call.result, write.compute("i64", f"extractvalue {word}, 1"))

    def _check_ending(self, ending: Instruction) -> None:
        write, is_marked = self._writer, self._marks.any_of(*ending.operands)
        if ending.block in self._joins:
            flag = _flag(self._joins[ending.block])
            write.lines.append(
                f"store {write.operate('or', write.compute('i1', f'load i1, ptr {flag}'), is_marked)}, ptr {flag}"
            )
        elif ending.labels and is_marked.name != "0":
            write.call("void", "lab_decide", write.resized(is_marked, "i64"), self._site("", ending), number(1))
        elif ending.opcode == "unreachable":
            self._refuse_if(Value("i1", "1"), ending, "code whose behaviour C++ leaves undefined")
        elif ending.opcode == "ret":
            self._refuse_if(is_marked, ending, "a recursive or indirect call with undefined values")
            if self._is_entry and any(each.detail.startswith(_OUTSIDE_AN_ARRAY) for each in self._function):
                write.call("void", "lab_check_arrays")
        write.lines.append(ending.text)

    def _refuse_if(self, condition: Value, instruction: Instruction, what: str) -> None:
        if condition.name != "0":
            text = f"ptr {self._module.text(what)}"
            self._writer.call(
                "void", "lab_refuse_if", self._writer.resized(condition, "i32"), self._site("", instruction), text
            )


def _primitive_of(instruction: Instruction) -> str | None:
    is_primitive = instruction.opcode == "call" and instruction.detail.startswith(_PRIMITIVE)
    return instruction.detail.removeprefix(_PRIMITIVE) if is_primitive else None


def _flag(join: str) -> str:
    """Holds whether a marked value has chosen the path to this block."""
    return companion(Value("label", join), "chosen")
