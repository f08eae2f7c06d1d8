"""Builds one kernel into a library for this CPU, and keeps it in the cache.

The kernel is inlined and simplified before its checks are added, so that its small arrays lie in registers. The passes
are chosen to keep each access at its own line, with its own alignment and its own 32-bit arithmetic.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from ..toolkit.cache import built_once
from ..toolkit.tools import Tools
from ..toolkit.units import Unit
from .checking import Checker, Module
from .copies_of_arguments import without_needless_copies
from .extraction import DYNAMIC_SHARED, ENTRY, PARAMETERS, POSITIONS, SHARED_SUFFIX, TARGET, UNSET, Extractor, Parameter
from .ir import NAME, Layouts, Unsupported, first_type, parse_function, pieces_of
from .sites import Line, Site, Sites

MOST_DYNAMIC_SHARED_BYTES = 256 << 10
_MOST_LOCAL_BYTES = _STACK_FOR_RECURSION = 512 << 10
# The time that the compiler takes grows with the square of their number.
_MOST_INLINED_CHECKS = 256
_NATIVE = Path(__file__).parent.parent / "native"
_C = (
    "-ffreestanding",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-delete-null-pointer-checks",
    "-fPIC",
    "-std=gnu2x",
    "-w",
    f"-I{_NATIVE}",
)
# A switch from one thread to the next does not know the registers of AVX-512.
_THIS_CPU = ("-march=native", "-mno-avx512f")
_TIDY = "sroa,early-cse<memssa>,instsimplify,simplifycfg"
_UNROLL = f"loop(loop-rotate),loop-unroll<O2;no-partial;no-runtime;no-peeling>,{_TIDY}"
# LLVM's check of bounds comes first, since the passes after it delete an access that is known to be outside its array.
_PASSES = (
    f"forceattrs,always-inline,globaldce,function(mem2reg,bounds-checking<rt>,{_TIDY},{_TIDY},{_UNROLL},{_UNROLL}"
    ",adce,simplifycfg),globaldce"
)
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
    is_constant: bool


class Built(NamedTuple):
    """A kernel's library exports `lab_variables`, with the addresses of its `variables`."""

    library: str
    parameters: list[Parameter]
    pointer_names: dict[int, str]
    variables: list[Variable]
    sites: list[Site]
    most_threads: int
    threads_wait: bool
    blocks_may_wait: bool
    cell_bytes: int
    copies_asynchronously: bool
    stack_bytes: int
    read: list[int | None]
    """The offsets of the arguments through which it may read. None stands for a pointer that it finds in memory."""
    written: list[int | None]

    @property
    def static_shared_bytes(self) -> int:
        shared = (each for each in self.variables if each.symbol.endswith(SHARED_SUFFIX))
        return sum(each.size for each in shared if each.symbol != f"reserved{SHARED_SUFFIX}")


def built(tools: Tools, unit: Unit, name: str) -> Built:
    """`name` is that of a kernel, or of a variable whose address the host wants."""
    folder = built_once(
        tools.cache, [_own_version(), unit.digest, name], lambda folder: _build(tools, unit, name, folder)
    )
    library, parameters, names, variables, sites, *rest = json.loads((folder / "facts.json").read_bytes())
    return Built(
        str(folder / library),
        [Parameter(*each) for each in parameters],
        {int(offset): name for offset, name in names.items()},
        [Variable(*each) for each in variables],
        [Site(verb, [Line(*each) for each in lines]) for verb, lines in sites],
        *rest,
    )


@cache
def native_parts(tools: Tools) -> Path:
    """A folder with the runtime's library, and with the code that becomes part of each kernel."""

    def build(folder: Path) -> None:
        for name in ("threads", "memory", "races", "numbers"):
            tools.clang(*_C, "-O2", "-c", _NATIVE / f"{name}.c", "-o", folder / f"{name}.o")
        tools.link("-shared", "-Bsymbolic", *sorted(folder.glob("*.o")), "-o", folder / "runtime.so")
        tools.clang(*_C, "-O2", *_THIS_CPU, "-c", "-emit-llvm", _NATIVE / "accesses.c", "-o", folder / "accesses.bc")
        _compile_for_inlining(tools, _NATIVE / "intrinsics.c", folder / "intrinsics.ll")

    return built_once(tools.cache, [_own_version()], build)


def _compile_for_inlining(tools: Tools, source: Path, output: Path) -> None:
    tools.clang(*_C, "-O1", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", source, "-o", output)
    text = re.sub(r"^(define .*?)(?: #\d+)? {$", r"\1 alwaysinline convergent {", output.read_text(), flags=re.M)
    text = re.sub(r"^define (?:dso_local )?(?!internal)", "define hidden ", text, flags=re.M)
    text = re.sub(r"^(declare .*@lab_call_.*?)(?: #\d+)?$", r"\1 convergent nounwind", text, flags=re.M)
    text = re.sub(
        r"^  call void @llvm\.lifetime.*\n| noundef(?=[ ,)])| (?:inbounds|nuw|nsw)(?= )", "", text, flags=re.M
    )
    output.write_text(re.sub(rf"^({'|'.join(POSITIONS)}) = .*", r"\1 = external constant [12 x i8]", text, flags=re.M))
    tools.clang("-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-O1", output, "-o", output.with_suffix(".bc"))


@cache
def _own_version() -> str:
    """Changes with the lab's code and with the processor."""
    files = sorted(each for folder in (_NATIVE, Path(__file__).parent) for each in folder.glob("*.*"))
    features = re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.M)
    return hashlib.sha256(
        b"".join([*(each.read_bytes() for each in files), features[0].encode() if features else b""])
    ).hexdigest()


@lru_cache(maxsize=4)
def _pieces_in(unit: Unit) -> dict[str, str]:
    return pieces_of(unit.contents.ir)


def _build(tools: Tools, unit: Unit, name: str, folder: Path) -> None:
    parts, pieces = native_parts(tools), _pieces_in(unit)
    intrinsics = frozenset(re.findall(r"^define hidden [^@]*@(\w+)", (parts / "intrinsics.ll").read_text(), re.M))
    root = next((each for each in (f"@{name}", f'@"{name}"') if each in pieces), None)
    if root is None:
        raise Unsupported("code that clang has named differently for the host and for the device")
    extracted = Extractor(pieces, unit.digest[:12], intrinsics).extract(root)
    (folder / "extracted.ll").write_text(extracted.module)
    tools.clang(
        "-c",
        "-emit-llvm",
        "-Xclang",
        "-disable-llvm-passes",
        "-O1",
        folder / "extracted.ll",
        "-o",
        folder / "extracted.bc",
    )
    inputs = [folder / "extracted.bc", parts / "intrinsics.bc"]
    if extracted.assembly:
        (folder / "assembly.c").write_text(f'#include "instructions.h"\n{extracted.assembly}')
        _compile_for_inlining(tools, folder / "assembly.c", folder / "assembly.ll")
        inputs.append(folder / "assembly.bc")
    passes = (f"--lto-newpm-passes={_PASSES}", "--lto-emit-llvm", "-mllvm", "-enable-noalias-to-md-conversion=false")
    tools.link("-shared", *passes, *inputs, "-o", folder / "simple.bc")
    tools.clang(
        "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-O1", folder / "simple.bc", "-o", folder / "simple.ll"
    )
    simple = pieces_of((folder / "simple.ll").read_text())
    for name in [name for name in simple if name.strip('"').endswith(SHARED_SUFFIX)]:
        simple[name] = re.sub(
            r"external (?:\w+ )*global (.*)(, align \d+)", r"protected global \1 zeroinitializer\2", simple[name]
        )
    # The linker keeps an intrinsic that has the name of one of the C library's functions, though nothing calls it.
    functions = [name for name, text in simple.items() if text.startswith("define ") and name[1:] not in intrinsics]
    module = Module(Layouts(simple), Sites(simple, unit.contents.sources), functions)
    parsed = (parse_function(simple[each], module.layouts) for each in functions)
    checked = [Checker(without_needless_copies(each), module).checked() for each in parsed]
    if module.local_bytes > _MOST_LOCAL_BYTES:
        raise Unsupported(f"local arrays of {module.local_bytes:,} bytes, which is more than a card allows")
    variables = dict(_variables_in(simple, module.layouts))
    size = max((each.offset + each.size for each in extracted.parameters), default=1)
    (folder / "checked.ll").write_text("\n".join([*_other_pieces(simple, module, variables, size), *checked, ""]))
    inlined = ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", parts / "accesses.bc")
    tools.clang(
        "-O1",
        *_THIS_CPU,
        "-fstack-usage",
        "-fPIC",
        "-w",
        *inlined,
        "-c",
        folder / "checked.ll",
        "-o",
        folder / "kernel.o",
    )
    # Without the library's name, each function would be bound to its oldest and slowest version.
    math_library = re.findall(r"/\S*/libm[.-]\S*", Path("/proc/self/maps").read_text())[:1]
    tools.link("-shared", folder / "kernel.o", *math_library, "-o", folder / "kernel.so")
    frames = sum(int(line.split("\t")[1]) for each in folder.glob("*.su") for line in each.read_text().splitlines())
    for each in folder.iterdir():
        if each.name != "kernel.so" and not os.environ.get("LAB_KEEP"):
            each.unlink()
    facts = Built(
        "kernel.so", extracted.parameters, extracted.pointer_names, list(variables.values()), module.sites.all,
        extracted.most_threads, module.threads_wait, module.blocks_may_wait, module.narrowest_shared_access,
        "lab_copy_at_once" in module.primitives, frames + (_STACK_FOR_RECURSION if len(functions) > 1 else 0),
        list(module.read), list(module.written),
    )  # fmt: skip
    (folder / "facts.json").write_text(json.dumps(facts))


def _variables_in(pieces: dict[str, str], layouts: Layouts) -> Iterator[tuple[str, Variable]]:
    for name, text in pieces.items():
        if found := re.match(rf"@{NAME} = (?!external)(?:\w+ )*?(global|constant) (.*)", text):
            yield name, Variable(name[1:].strip('"'), layouts.size(first_type(found[2])), found[1] == "constant")


def _other_pieces(pieces: dict[str, str], module: Module, variables: dict[str, Variable], size: int) -> Iterator[str]:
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
    yield f"@lab_variables = protected constant [{len(variables)} x ptr] [{', '.join(f'ptr {each}' for each in variables)}]"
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
