"""Builds one kernel into a library for this CPU, and keeps it in the cache.

The kernel is inlined and simplified before its checks are added, so that its small arrays lie in registers. The passes
are chosen to keep each access at its own line, with its own alignment and its own 32-bit arithmetic.
"""

from __future__ import annotations

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..toolkit.cache import built_once
from ..toolkit.tools import Tools
from ..toolkit.units import Unit
from .checking import Checker, Module
from .copies_of_arguments import without_needless_copies
from .extraction import SHARED_SUFFIX, Extractor, Parameter
from .ir import Layouts, Unsupported, parse_function, pieces_of
from .native_code import THIS_CPU, compile_for_inlining, convert, native_parts, own_version
from .sites import Line, Site, Sites
from .surroundings import Variable, other_pieces, variables_in

_MOST_LOCAL_BYTES = _STACK_FOR_RECURSION = 512 << 10
_TIDY = "sroa,early-cse<memssa>,instsimplify,simplifycfg"
_UNROLL = f"loop(loop-rotate),loop-unroll<O2;no-partial;no-runtime;no-peeling>,{_TIDY}"
# LLVM's check of bounds comes first, since the passes after it delete an access that is known to be outside its array.
_PASSES = (
    f"forceattrs,always-inline,globaldce,function(mem2reg,bounds-checking<rt>,{_TIDY},{_TIDY},{_UNROLL},{_UNROLL}"
    ",adce,simplifycfg),globaldce"
)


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
        tools.cache, [own_version(), unit.digest, name], lambda folder: _build(tools, unit, name, folder)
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
    convert(tools, folder / "extracted.ll", folder / "extracted.bc")
    inputs = [folder / "extracted.bc", parts / "intrinsics.bc"]
    if extracted.assembly:
        (folder / "assembly.c").write_text(f'#include "instructions.h"\n{extracted.assembly}')
        compile_for_inlining(tools, folder / "assembly.c", folder / "assembly.ll")
        inputs.append(folder / "assembly.bc")
    passes = (f"--lto-newpm-passes={_PASSES}", "--lto-emit-llvm", "-mllvm", "-enable-noalias-to-md-conversion=false")
    tools.link("-shared", *passes, *inputs, "-o", folder / "simple.bc")
    convert(tools, folder / "simple.bc", folder / "simple.ll")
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
    variables = dict(variables_in(simple, module.layouts))
    size = max((each.offset + each.size for each in extracted.parameters), default=1)
    (folder / "checked.ll").write_text("\n".join([*other_pieces(simple, module, variables, size), *checked, ""]))
    inlined = ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", parts / "accesses.bc")
    options = ("-O1", *THIS_CPU, "-fstack-usage", "-fPIC", "-w", *inlined)
    tools.clang(*options, "-c", folder / "checked.ll", "-o", folder / "kernel.o")
    # Without the library's name, each function would be bound to its oldest and slowest version.
    math_library = re.findall(r"/\S*/libm[.-]\S*", Path("/proc/self/maps").read_text())[:1]
    tools.link("-shared", folder / "kernel.o", *math_library, "-o", folder / "kernel.so")
    frames = sum(int(line.split("\t")[1]) for each in folder.glob("*.su") for line in each.read_text().splitlines())
    for each in folder.iterdir():
        if each.name != "kernel.so":
            each.unlink()
    facts = Built(
        "kernel.so", extracted.parameters, extracted.pointer_names, list(variables.values()), module.sites.all,
        extracted.most_threads, module.threads_wait, module.blocks_may_wait, module.narrowest_shared_access,
        "lab_copy_at_once" in module.primitives, frames + (_STACK_FOR_RECURSION if len(functions) > 1 else 0),
        list(module.read), list(module.written),
    )  # fmt: skip
    (folder / "facts.json").write_text(json.dumps(facts))
