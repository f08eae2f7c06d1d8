"""Writes what a checked kernel's functions need around them: variables, declarations and entry points."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .checking import Module
from .extraction import DYNAMIC_SHARED, ENTRY, PARAMETERS, POSITIONS, TARGET
from .ir import NAME, Layouts, first_type
from .rewriting import UNSET

MOST_DYNAMIC_SHARED_BYTES = 256 << 10
# The time that the compiler takes grows with the square of their number.
_MOST_INLINED_CHECKS = 256
_DECLARATIONS = """
@lab_nowhere = external global i8
declare ptr @lab_look_up(i64)
declare ptr @lab_region_at(ptr, i64)
declare void @lab_enter_array(ptr, i64, i64)
declare {i64, i64} @lab_load(ptr, i64, i64, i32, i32, i32, i32)
declare void @lab_store(ptr, i64, i64, i32, i32, i32, i32, i64, i64)
declare {i64, i64} @lab_load_shared(ptr, i64, i64, i32, i32, i32, i32, i32)
declare void @lab_store_shared(ptr, i64, i64, i32, i32, i32, i32, i32, i64, i64)
declare void @lab_end_thread()
declare void @lab_copy(ptr, i64, i64, i32, ptr, i64, i64, i32, i64, i32)
declare void @lab_fill(ptr, i64, i64, i32, i64, i64, i64, i32)
declare void @lab_decide(i64, i32, i32)
declare void @lab_divide(i32, i32)
declare void @lab_leave_an_array(i32)
declare void @lab_check_arrays()
declare void @lab_check_stack(i32)
declare void @lab_pass_barriers(i64)
declare void @lab_refuse_if(i32, i32, ptr)
declare void @lab_for_each_thread(ptr)
"""


class Variable(NamedTuple):
    symbol: str
    size: int


def variables_in(pieces: dict[str, str], layouts: Layouts) -> Iterator[tuple[str, Variable]]:
    for name, text in pieces.items():
        if found := re.match(rf"@{NAME} = (?!external)(?:\w+ )*?(?:global|constant) (.*)", text):
            yield name, Variable(name[1:].strip('"'), layouts.size(first_type(found[1])))


def other_pieces(pieces: dict[str, str], module: Module, variables: dict[str, Variable], size: int) -> Iterator[str]:
    """All of the checked module but the kernel's own functions."""
    yield TARGET
    yield from (text for name, text in pieces.items() if name.startswith("%"))
    yield from (pieces[name] for name in variables)
    for name, text in pieces.items():
        if text.startswith("declare ") and not name.startswith(("@lab_call_", "@__ubsan", UNSET)):
            yield re.sub(r" #\d+$", "" if name.startswith("@llvm.") else " nounwind willreturn memory(none)", text)
    yield _DECLARATIONS
    yield from (f"{name} = external global [12 x i8]" for name in POSITIONS)
    yield f"{PARAMETERS} = protected global [{size} x i8] zeroinitializer, align 16"
    yield f"{DYNAMIC_SHARED} = protected global [{MOST_DYNAMIC_SHARED_BYTES} x i8] zeroinitializer, align 1024"
    addresses = ", ".join(f"ptr {each}" for each in variables)
    yield f"@lab_variables = protected constant [{len(variables)} x ptr] [{addresses}]"
    yield from (f"{name} = internal global ptr @lab_nowhere" for name in module.variables)
    yield from (
        f"declare {{i64, i64}} @{name}(i32{', i64' * (count - 1)})" for name, count in module.primitives.items()
    )
    yield from (
        f'{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"' for text, name in module.texts.items()
    )
    if ENTRY in pieces:
        one_thread = "call void @lab.thread()\ncall void @lab_end_thread()"
        run = one_thread if module.threads_wait else "call void @lab_for_each_thread(ptr @lab.thread)"
        is_inlined = sum(module.checks.values()) <= _MOST_INLINED_CHECKS
        yield from (each.definition(module.narrowest_shared_access, is_inlined=is_inlined) for each in module.checks)
        yield f"define internal void @lab.thread() alwaysinline {{\ncall void {ENTRY}() alwaysinline\nret void\n}}"
        yield f"define protected void @lab_run() null_pointer_is_valid {{\n{run}\nret void\n}}"
        yield "\n".join(["define protected void @lab_prepare() {", *module.preparation, "ret void", "}"])
