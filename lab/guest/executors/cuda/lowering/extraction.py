"""Cuts one kernel out of a unit's IR, and makes IR for x86-64 of it that still computes as a card does."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from . import ptx
from .alignments import with_natural_alignments
from .ir import NAME, Layouts, Unsupported, first_type, heading_of, rounded_up, split, value_in, without_attributes

ENTRY, PARAMETERS, DYNAMIC_SHARED = "@lab_entry", "@lab_parameters", "@lab_dynamic_shared"
POSITIONS = ("@threadIdx", "@blockIdx", "@blockDim", "@gridDim")
UNSET = "@lab_unset."
"""Before the name of a local variable, this is a function that gives a marked byte."""
SHARED_SUFFIX, DEVICE_SUFFIX = ".in_shared", ".on_the_card"
TARGET = """target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-unknown-linux-gnu"
"""
# With the last of these, the optimizer moves no load to where the source has none.
_ATTRIBUTES = "convergent nounwind null_pointer_is_valid sanitize_thread"
_REFERENCE = re.compile(rf"[@%!]{NAME}")
# What is said only of a card, and the promises from which an optimizer could conclude that a fault does not happen.
_DROPPED = re.compile(
    r' addrspace\(\d+\)| syncscope\("\w*"\)| #\d+\b|, !(?!dbg|llvm\.loop)[\w.]+ !\d+| "nvvm\.\w+"'
    r"| (?:inbounds|nuw|nsw|nusw|noalias|noundef|nonnull|exact|dereferenceable\w*\(\d+\))(?=[ ,)])"
    r"|^  (?:call void @llvm\.(?:assume|lifetime|experimental\.noalias)|fence ).*\n",
    re.MULTILINE,
)
_SHORT_NAMES = {"float": "f32", "double": "f64", "half": "f16", "bfloat": "bf16"}
_FORMATS = {"i1": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "float": "f", "double": "d"}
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


class Parameter(NamedTuple):
    name: str
    offset: int
    size: int
    format: str
    """As `struct` has it, for a number."""


class Extracted(NamedTuple):
    module: str
    assembly: str
    """C source, with one function for each statement of inline assembly."""
    parameters: list[Parameter]
    pointer_names: dict[int, str]
    """By their offset among the parameters, also for the fields of structs."""
    most_threads: int


class Extractor:
    """`defined` are the functions of `native/intrinsics.c`, and `unit` makes the names of variables unique."""

    def __init__(self, pieces: Mapping[str, str], unit: str, defined: frozenset[str]) -> None:
        self._pieces, self._unit, self._defined = pieces, unit, defined
        self._layouts = Layouts(pieces)
        self._added: dict[str, str] = {}
        self._statements: dict[tuple[str, str], int] = {}
        self._renamed: dict[str, str] = {"@llvm.trap": "@__trap", "@llvm.debugtrap": "@__trap"}

    def extract(self, root: str) -> Extracted:
        """The root is a kernel, or a variable that the host is about to use."""
        kept = self._reachable(root)
        for name, text in kept.items():
            if name.startswith("@"):
                self._choose_name(name, text)
        parts = [
            self._convert(name, _DROPPED.sub("", with_natural_alignments(text, self._pieces)))
            for name, text in kept.items()
        ]
        is_kernel = kept[root].startswith("define ")
        parameters, names = self._add_entry(root, _DROPPED.sub("", kept[root])) if is_kernel else ([], {})
        body = "\n".join(dict.fromkeys([*parts, *self._added.values()]))
        body = re.sub(rf"@{NAME}", lambda found: self._renamed.get(found[0], found[0]), body)
        group = re.search(r"\) [^\n]*(#\d+)[^\n]* {\n", kept[root])
        bound = re.search(r'"nvvm.maxntid"="(\d+)', self._pieces[group[1]]) if group else None
        flags = '!llvm.module.flags = !{!4000000000}\n!4000000000 = !{i32 2, !"Debug Info Version", i32 3}'
        units = ", ".join(name for name, text in kept.items() if "!DICompileUnit(" in text[:60])
        lines = sorted(body.split("\n\0"), key=lambda line: not line.startswith("%"))
        module = "\n".join([TARGET, *dict.fromkeys(lines), flags, f"!llvm.dbg.cu = !{{{units}}}", ""])
        assembly = [ptx.function_for(f"lab_asm_{number}", *each) for each, number in self._statements.items()]
        return Extracted(module, "\n".join(assembly), parameters, names, int(bound[1]) if bound else 1024)

    def _reachable(self, root: str) -> dict[str, str]:
        kept, waiting = {}, [root]
        for name in waiting:
            if name not in kept and name in self._pieces:
                kept[name] = self._pieces[name]
                waiting += _REFERENCE.findall(re.sub(r', !(?!dbg|llvm\.loop)[\w.]+ !\d+| c"[^"]*"', "", kept[name]))
        return kept

    def _choose_name(self, name: str, text: str) -> None:
        plain = name[1:].strip('"')
        if text.startswith("declare "):
            # CUDA's headers declare some intrinsics as functions of C++.
            mangled = re.match(r"_Z(\d+)(__.*)", plain)
            plain = mangled[2][: int(mangled[1])] if mangled else plain
            plain = plain[5:].replace(".", "_") if plain.startswith("llvm.nvvm.") else plain
            self._renamed.setdefault(name, f'@"{plain}"' if not re.fullmatch(r"[\w.]+", plain) else f"@{plain}")
        elif text.startswith("define "):
            # The optimizer must not take a function of the source for the C library's of that name.
            self._renamed[name] = f'@"{plain}.source"'
        elif " addrspace(3) " in text:
            self._renamed[name] = DYNAMIC_SHARED if " = external " in text else f'@"{plain}{SHARED_SUFFIX}"'
        elif " externally_initialized " in text or re.search(r" = (?!external ).*?\bglobal ", text.partition('c"')[0]):
            self._renamed[name] = f'@"{plain}.{self._unit}{DEVICE_SUFFIX}"'

    def _convert(self, name: str, text: str) -> str:
        """Each piece starts with a null character, by which the pieces are later sorted."""
        text = text.replace("addrspacecast", "bitcast")
        if text.startswith("define "):
            return "\0" + self._function(text)
        if text.startswith("declare "):
            return "\0" + self._declaration(self._renamed[name], text)
        return "\0" + (self._variable(name, text) if name.startswith("@") else text)

    def _variable(self, name: str, text: str) -> str:
        found = re.match(rf"@{NAME} = (.*?)\b(global|constant) (.*)", text)
        assert found
        definition, *options = split(found[3])
        alignment = max([16, *(int(each[6:]) for each in options if each.startswith("align "))])
        kind, renamed = first_type(definition), self._renamed.get(name, name)
        if name in POSITIONS or renamed == DYNAMIC_SHARED:
            return f"{name} = external constant [12 x i8]" if name in POSITIONS else f"{name} = external global i8"
        if "external " in found[1]:
            raise Unsupported(f"the variable {name[1:]}, which another file defines")
        if SHARED_SUFFIX in renamed:
            # Until its checks are added it is only declared, and so LLVM's own check of bounds leaves it alone.
            return f"{name} = external global {kind}, align {alignment}"
        linkage = "global" if DEVICE_SUFFIX in renamed else "private constant"
        return f"{name} = {linkage} {definition}, align {alignment}"

    def _declaration(self, name: str, text: str) -> str:
        returns, _, parameters = heading_of(text)
        kinds = [first_type(each) for each in parameters]
        signature, plain = f"{returns} {name}({', '.join(kinds)})", name[1:].strip('"')
        if plain.startswith("llvm."):
            return (
                f"declare {signature}" if not re.match(r"llvm\.(assume|lifetime|experimental\.noalias)", plain) else ""
            )
        if plain in self._defined:
            return f"declare {signature}"
        if is_pure(plain, kinds):
            return f"declare {signature} nounwind willreturn memory(none)"
        what = "an operation of the tensor cores" if "mma_" in plain else "the function"
        data = f"{what} {plain.removeprefix('nvvm_')}\0".encode()
        self._add("declare i64 @lab_call_unsupported_here(i64)")
        text = f"@lab.text.{len(self._added)}"
        self._add(f'{text} = private constant [{len(data)} x i8] c"\\{data.hex(chr(92))}"')
        body = f"  call i64 @lab_call_unsupported_here(i64 ptrtoint (ptr {text} to i64))\n  unreachable"
        return f"define internal {signature} alwaysinline {{\n{body}\n}}"

    def _add(self, text: str) -> None:
        self._added[text] = f"\0{text}"

    def _function(self, text: str) -> str:
        first, *lines = text.split("\n")
        returns, name, parameters = heading_of(first)
        location = re.search(r" !dbg !\d+", first)
        heading = f"define internal {returns} {name}({', '.join(parameters)}) alwaysinline {_ATTRIBUTES}"
        self._temporaries, self._slots = 0, 0
        lines = [self._instruction(line) for line in lines]
        if self._slots:
            lines.insert(int(not lines[0].startswith(" ")), f"  %lab.slots = alloca [{self._slots} x i64], align 8")
        return "\n".join([f"{heading}{location[0] if location else ''} {{", *lines])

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
        """Fills a variable with marked bytes. Otherwise the optimizer would choose a value for one that is never set."""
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

    def _add_entry(self, kernel: str, text: str) -> tuple[list[Parameter], dict[int, str]]:
        """The entry runs one thread, with the arguments that lie in one array of bytes."""
        parameters, names, steps, arguments, end = [], {}, [], [], 0
        for index, each in enumerate(heading_of(text).parameters):
            struct = first_type(each.partition("byval(")[2])
            kind, name = struct or first_type(each), re.sub(r"\.coerce$", "", each.rpartition("%")[2].strip('"'))
            name = f"argument {index + 1}" if name.isdigit() else name
            offset = rounded_up(end, max(self._layouts.alignment(kind), 16 if struct else 1))
            parameters.append(Parameter(name, offset, self._layouts.size(kind), _FORMATS.get(kind, "")))
            names.update(self._names_within(kind, name, offset))
            end, address = offset + parameters[-1].size, f"getelementptr (i8, ptr {PARAMETERS}, i64 {offset})"
            if struct:
                arguments.append(f"ptr byval({struct}) align 16 {address}")
            else:
                steps.append(f"  %p{index} = load {kind}, ptr {address}, align 1")
                arguments.append(f"{kind} %p{index}")
        body = "\n".join([*steps, f"  call void {kernel}({', '.join(arguments)})", "  ret void"])
        self._add(f"{PARAMETERS} = external constant [{max(end, 1)} x i8], align 16")
        self._add(f"define void {ENTRY}() {_ATTRIBUTES} {{\n{body}\n}}")
        return parameters, names

    def _names_within(self, kind: str, name: str, offset: int) -> dict[int, str]:
        if not kind.startswith(("%", "[", "{", "<{")):
            return {offset: name} if kind in ("ptr", "i64") else {}
        members, names = self._layouts.members(kind), {}
        for index, (member, start) in enumerate(zip(members, self._layouts.offsets(kind))):
            field = self._field_names().get((kind, str(index)))
            inner = f"{name}[{index}]" if kind.startswith("[") else f"{name}.{field}" if field else name
            names.update(self._names_within(member, inner, offset + start))
        return names

    @cache  # noqa: B019
    def _field_names(self) -> dict[tuple[str, str], str]:
        """clang names the address of a field after that field."""
        pattern = rf"%([A-Za-z_]\w*?)\d* = getelementptr [a-z ]*(%{NAME}), ptr \S+, i32 0, i32 (\d+)"
        found = (each for name in self._functions for each in re.findall(pattern, self._pieces[name]))
        return {(kind, index): name for name, kind, index in reversed(list(found))}

    @property
    def _functions(self) -> list[str]:
        return [name for name, renamed in self._renamed.items() if renamed.endswith('.source"')]


def is_pure(function: str, parameters: list[str]) -> bool:
    """Whether it is one of the runtime's or the C library's functions that only compute."""
    takes_only_numbers = "ptr" not in parameters and any(each in ("float", "double") for each in parameters)
    return function.startswith("lab_pure_") or (takes_only_numbers and hasattr(_math_library(), function))


@cache
def _math_library() -> ctypes.CDLL:
    return ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
