"""Cuts one kernel out of a unit's IR, and makes IR for x86-64 of it that still computes as a card does."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from .alignments import with_natural_alignments
from .ir import NAME, Layouts, Unsupported, first_type, heading_of, rounded_up, split
from .rewriting import Rewriter

ENTRY, PARAMETERS, DYNAMIC_SHARED = "@lab_entry", "@lab_parameters", "@lab_dynamic_shared"
POSITIONS = ("@threadIdx", "@blockIdx", "@blockDim", "@gridDim")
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
_FORMATS = {"i1": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "float": "f", "double": "d"}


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
        self._rewriter = Rewriter(self._layouts, self._add)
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
        return Extracted(module, self._rewriter.assembly(), parameters, names, int(bound[1]) if bound else 1024)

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
        return "\n".join([f"{heading}{location[0] if location else ''} {{", *self._rewriter.rewritten(lines)])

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
