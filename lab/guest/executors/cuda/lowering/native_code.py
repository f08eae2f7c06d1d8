"""Compiles the C in `native/`: the runtime's library, and the checks and intrinsics that become part of each kernel."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path

from ..toolkit.cache import built_once
from ..toolkit.tools import Tools
from .extraction import POSITIONS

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
THIS_CPU = ("-march=native", "-mno-avx512f")


@cache
def native_parts(tools: Tools) -> Path:
    """A folder with the runtime's library, and with the code that becomes part of each kernel."""

    def build(folder: Path) -> None:
        for name in ("threads", "memory", "races", "numbers"):
            tools.clang(*_C, "-O2", "-c", _NATIVE / f"{name}.c", "-o", folder / f"{name}.o")
        tools.link("-shared", "-Bsymbolic", *sorted(folder.glob("*.o")), "-o", folder / "runtime.so")
        tools.clang(*_C, "-O2", *THIS_CPU, "-c", "-emit-llvm", _NATIVE / "accesses.c", "-o", folder / "accesses.bc")
        compile_for_inlining(tools, _NATIVE / "intrinsics.c", folder / "intrinsics.ll")

    return built_once(tools.cache, [own_version()], build)


def compile_for_inlining(tools: Tools, source: Path, output: Path) -> None:
    tools.clang(*_C, "-O1", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", source, "-o", output)
    text = re.sub(r"^(define .*?)(?: #\d+)? {$", r"\1 alwaysinline convergent {", output.read_text(), flags=re.M)
    text = re.sub(r"^define (?:dso_local )?(?!internal)", "define hidden ", text, flags=re.M)
    text = re.sub(r"^(declare .*@lab_call_.*?)(?: #\d+)?$", r"\1 convergent nounwind", text, flags=re.M)
    text = re.sub(
        r"^  call void @llvm\.lifetime.*\n| noundef(?=[ ,)])| (?:inbounds|nuw|nsw)(?= )", "", text, flags=re.M
    )
    output.write_text(re.sub(rf"^({'|'.join(POSITIONS)}) = .*", r"\1 = external constant [12 x i8]", text, flags=re.M))
    convert(tools, output, output.with_suffix(".bc"))


def convert(tools: Tools, source: Path, output: Path) -> None:
    """Turns IR from text into bitcode or back, and optimizes nothing."""
    form = "-S" if output.suffix == ".ll" else "-c"
    tools.clang(form, "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-O1", source, "-o", output)


@cache
def own_version() -> str:
    """Changes with the lab's code and with the processor."""
    files = sorted(each for folder in (_NATIVE, Path(__file__).parent) for each in folder.glob("*.*"))
    features = re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.M)
    return hashlib.sha256(
        b"".join([*(each.read_bytes() for each in files), features[0].encode() if features else b""])
    ).hexdigest()
