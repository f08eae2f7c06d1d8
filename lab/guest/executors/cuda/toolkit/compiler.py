"""Compiles one file of CUDA C++ with clang: its device code into a unit, and its host code around that unit."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....protocol import CompilerNeeded, Event, Unsupported
from ....reporting import send
from . import diagnostics
from .cache import Places
from .tools import Tools
from .units import Contents, Source, Unit, file_named_by

_PRELUDE = os.path.join(os.path.dirname(__file__), "include", "prelude.h")
# nvcc's front end takes these, which clang calls errors.
_TOLERANT = (
    "-w",
    "-Wno-everything",
    "-fno-strict-return",
    "-fclang-abi-compat=17",
    "-fbracket-depth=1024",
    "-ferror-limit=500",
)
# nvcc also looks into a template only when it is used.
_MORE_TOLERANT = ("-fdelayed-template-parsing",)
_LACKS_TEMPLATE = re.compile(r"^(.+?):(\d+):(\d+): error: (?:missing|use) 'template' keyword .*?'(\w+)'", re.MULTILINE)
# clang must not draw conclusions from undefined behaviour that nvcc and gcc may not draw.
_PLAIN = ("-fwrapv", "-fno-strict-aliasing", "-fno-finite-loops", "-fno-delete-null-pointer-checks")
# The IR is left as the source has it.
_DEVICE = (
    *("--cuda-device-only", "-S", "-emit-llvm", "-O2", "-gline-tables-only", "-fno-discard-value-names"),
    *("-Xclang", "-disable-llvm-passes", "-Xclang", "-disable-lifetime-markers"),
    *_PLAIN,
    # Only `lowering/alignments.py` reads what this says of each access's type. No optimizer sees it.
    *("-fstrict-aliasing", "-Xclang", "-new-struct-path-tbaa"),
)
_OF_TORCH = re.compile(r"-packages/torch/include/")


class Refused(Exception):
    """The source may be right, but it cannot be built here. The run has been told."""


class CompileError(Exception):
    """The source has a mistake, and this holds the compiler's messages."""


def refuse(reason: str, *events: Event) -> Refused:
    for event in (*events, Unsupported(reason)):
        send(event)
    return Refused(reason)


def require_toolchain(tools: Tools) -> None:
    if os.uname().machine != "x86_64":
        raise refuse("the virtual GPU builds CUDA C++ only on x86-64")
    if not tools.is_installed:
        raise refuse("the compiler for CUDA C++ is not installed", CompilerNeeded(tools.cuda))


class Compiler:
    """`architecture` is None if the card can run none of those that were asked for."""

    def __init__(self, tools: Tools, flags: Sequence[str], architecture: int | None) -> None:
        self._tools, self._architecture = tools, architecture or 0
        major, minor = tools.cuda.split(".")
        versions = {"MAJOR": major, "MINOR": minor, "BUILD": "0"}
        arch = architecture or tools.capability
        self._places = Places(tools, flags)
        self._command = [
            *(*tools.compiler, "-x", "cuda", "-nocudainc", "-nocudalib", "--no-cuda-version-check", *_TOLERANT),
            *(f"--cuda-gpu-arch=sm_{arch}", "-Xclang", "-target-sdk-version=12.8", "-fPIC"),
            *("-D__CUDACC__", "-D__NVCC__", f"-D__CUDA_ARCH_LIST__={arch}0"),
            *("-D__CUDACC_EXTENDED_LAMBDA__", "-D__CUDACC_RELAXED_CONSTEXPR__"),
            *(f"-D__CUDACC_VER_{name}__={number}" for name, number in versions.items()),
            *(
                "-include",
                _PRELUDE,
                *flags,
                "-isystem",
                f"{tools.home}/include",
                "-isystem",
                f"{tools.home}/include/cccl",
            ),
        ]

    def unit_of(self, source: str, folder: Path) -> Unit:
        """It also writes `dependencies` there."""
        ir = folder / "device.ll"
        self._run(folder, *_DEVICE, "-MD", "-MT", "output", "-MF", folder / "dependencies", source, "-o", ir)
        text = ir.read_text()
        ir.unlink()
        paths = dict.fromkeys(map(file_named_by, re.findall(r"!DIFile\(.*", text)))
        own = [each for each in paths if not (diagnostics.is_library(each, self._tools.home) or _OF_TORCH.search(each))]
        sources = {
            each: Source(self._places.shown(each), Path(each).read_text(errors="replace"))
            for each in own
            if os.path.isfile(each)
        }
        return Unit.of(Contents(text, sources), self._architecture)

    def compile(self, source: str, folder: Path, optimization: str) -> None:
        """Writes `output` and `dependencies`."""
        (folder / "unit").write_bytes(self.unit_of(source, folder).as_bytes() + b"\0")
        embedded = ("-Xclang", "-fcuda-include-gpubinary", "-Xclang", folder / "unit")
        listed = ("-MD", "-MT", "output", "-MF", folder / "of-the-host")
        self._run(
            folder,
            "--cuda-host-only",
            f"-O{optimization}",
            *_PLAIN,
            *embedded,
            *listed,
            "-c",
            source,
            "-o",
            folder / "output",
        )
        # The host's pass may include other headers, and it also lists the unit.
        of_the_host = (folder / "of-the-host").read_text().replace(str(folder / "unit"), "")
        with (folder / "dependencies").open("a") as dependencies:
            dependencies.write(of_the_host)
        for name in ("unit", "of-the-host"):
            (folder / name).unlink()

    def _run(self, folder: Path, *arguments: object) -> None:
        def messages_now() -> str | None:
            done = subprocess.run(
                [*self._command, *map(str, arguments)], capture_output=True, text=True, errors="replace"
            )
            return done.stderr or f"it ended with code {done.returncode}" if done.returncode else None

        messages, is_host_pass = messages_now(), "--cuda-host-only" in arguments
        if messages and _MORE_TOLERANT[0] not in self._command:
            self._command += [*_MORE_TOLERANT, *_with_the_word_template(messages, folder)]
            messages = messages_now()
        if messages and (reason := diagnostics.why_unsupported(messages, self._tools.home, is_host_pass=is_host_pass)):
            sys.stderr.write(messages)
            raise refuse(f"the virtual GPU cannot build this CUDA C++: {reason}")
        if messages:
            raise CompileError(messages)


def _with_the_word_template(messages: str, folder: Path) -> Iterator[str]:
    """nvcc takes `Reduce<T>(storage).Sum<4>(items)`. These options have clang read copies that say `.template Sum`."""
    files: dict[str, list[bytes]] = {}
    places = {(file, int(line), int(column), name) for file, line, column, name in _LACKS_TEMPLATE.findall(messages)}
    for file, line, column, name in sorted(places, reverse=True):
        lines = files.setdefault(file, Path(file).read_bytes().split(b"\n"))
        before, after = lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
        if after.startswith(name.encode()):
            lines[line - 1] = before + b"template " + after
    for index, (file, lines) in enumerate(files.items()):
        (copy := folder / f"with-template-{index}").write_bytes(b"\n".join(lines))
        yield from ("-Xclang", "-remap-file", "-Xclang", f"{file};{copy}")
