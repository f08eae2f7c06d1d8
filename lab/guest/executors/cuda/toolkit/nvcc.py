"""The programs of the stand-in toolkit: nvcc, and a cache in front of the host's compiler."""

from __future__ import annotations

import glob
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ....reporting.patched_copies import copy_in_place_of
from .cache import compile_once, write_dependencies
from .compiler import CompileError, Compiler, Refused, refuse, require_toolchain
from .home import BOOT
from .options import Options, parse
from .tools import Tools

_HOST_SOURCES = (".c", ".cc", ".cpp", ".cxx")
# What nvcc compiles for when it is not told, by CUDA's major release.
_DEFAULT_ARCHITECTURES = {"12": 52}
_NEWEST_DEFAULT_ARCHITECTURE = 75


def main(home: str, program: str, arguments: list[str]) -> int:
    tools = Tools.read(home)
    try:
        return _nvcc(tools, arguments) if program == "nvcc" else _cached_host_compiler(tools, arguments)
    except CompileError as error:
        sys.stderr.write(str(error))
    except Refused as error:
        print(f"nvcc: error: {error}", file=sys.stderr)
    except Exception as error:
        # The script must not take this for a mistake in its source.
        reason = f"the virtual GPU's nvcc failed, with {type(error).__name__}: {error}"
        print(f"nvcc: error: {refuse(reason)}", file=sys.stderr)
    return 1


def _nvcc(tools: Tools, arguments: list[str]) -> int:
    added = [shlex.split(os.environ.get(f"NVCC_{side}_FLAGS", "")) for side in ("PREPEND", "APPEND")]
    options = parse([*added[0], *arguments, *added[1]])
    if "V" in options.values:
        print(f"nvcc: the virtual GPU's stand-in\nCuda compilation tools, release {tools.cuda}, V{tools.cuda}.0")
        return 0
    if options.other_output or not options.inputs:
        raise refuse(
            f"the virtual GPU's nvcc only compiles and links, and cannot do `nvcc {shlex.join(arguments)[:60]}`"
        )
    if missing := next((each for each in options.inputs if not os.path.exists(each)), None):
        raise CompileError(f"nvcc: error: {missing}: No such file or directory\n")
    require_toolchain(tools)
    options.inputs = list(map(copy_in_place_of, options.inputs))
    options.values["I"] = list(map(copy_in_place_of, options.values.get("I", ())))
    if "dlink" in options.values:
        tools.clang("-x", "c", "-c", os.devnull, "-o", options.last("o") or "a_dlink.o")
        return 0
    if "c" in options.values or "dc" in options.values:
        codes = (_compile(tools, options, each, options.last("o") or f"{Path(each).stem}.o") for each in options.inputs)
        return next(filter(None, codes), 0)
    with tempfile.TemporaryDirectory() as scratch:
        objects = []
        for index, each in enumerate(options.inputs):
            is_source = each.endswith((".cu", *_HOST_SOURCES)) or options.last("x")
            objects.append(f"{scratch}/{index}.o" if is_source else each)
            if is_source and (code := _compile(tools, options, each, objects[-1])):
                return code
        return _link(tools, options, objects, scratch)


def _compile(tools: Tools, options: Options, source: str, output: str) -> int:
    default = _DEFAULT_ARCHITECTURES.get(tools.cuda.partition(".")[0], _NEWEST_DEFAULT_ARCHITECTURE)
    architecture, optimization = options.architecture(tools.capability, default), options.last("O") or "0"
    if not (source.endswith(".cu") or options.last("x") == "cu"):
        flags = [each for each in options.for_clang if not (source.endswith(".c") and each.startswith("-std"))]
        compiler = "cc" if source.endswith(".c") else "c++"
        return subprocess.call([compiler, *flags, "-fPIC", f"-I{tools.home}/include", "-c", source, "-o", output])

    def compile_to(folder: Path) -> int:
        Compiler(tools, options.for_clang, architecture).compile(source, folder, optimization)
        return 0

    inputs = compile_once(tools, [*options.for_clang, str(architecture), optimization, source], output, compile_to)
    if isinstance(inputs, list) and options.values.keys() & {"MD", "MMD"}:
        write_dependencies(
            options.last("MF") or str(Path(output).with_suffix(".d")), options.last("MT") or output, inputs
        )
    return 0


def _link(tools: Tools, options: Options, objects: list[str], scratch: str) -> int:
    """A program becomes a library too, with a script that runs its `main` under the lab's checks."""
    is_library, output = "shared" in options.values, options.last("o") or "a.out"
    libraries = [*(f"-L{each}" for each in options.listed("L")), *(f"-l{each}" for each in options.listed("l"))]
    libraries += [word for each in options.listed("Xlinker") for word in ("-Xlinker", each)]
    libraries += [f"-L{tools.home}/lib64", f"-Wl,-rpath,{tools.home}/lib64", "-lcudart"]
    # The real runtime has the few calls that the stand-in leaves to it.
    libraries += glob.glob(f"{glob.escape(tools.home)}/lib64/libcudart.so.*")[:1]
    linked = output if is_library else f"{scratch}/program.so"
    whole = () if is_library else ("-Wl,--no-undefined", "-Wl,--require-defined=main")
    code = subprocess.call(["c++", "-shared", *whole, *objects, *libraries, "-o", linked])
    if code or is_library:
        return code
    digest = hashlib.sha256(Path(linked).read_bytes()).hexdigest()[:20]
    shutil.move(linked, kept := os.path.join(tools.home, f"program-{digest}.so"))
    command = shlex.join([sys.executable, os.path.join(BOOT, "_lab_program.py"), kept])
    Path(output).unlink(missing_ok=True)
    Path(output).write_text(f'#!/bin/sh\nexec {command} "$0" "$@"\n')
    os.chmod(output, 0o755)
    return 0


def _cached_host_compiler(tools: Tools, command: list[str]) -> int:
    """For the commands of torch's ninja files: `c++ -MMD -MF DEPENDENCIES ... -c SOURCE -o OUTPUT ...`."""
    if not {"-c", "-o", "-MMD", "-MF"} <= set(command):
        return subprocess.call(command)
    output, dependencies = (command[command.index(each) + 1] for each in ("-o", "-MF"))
    command = [each for each in command if each not in ("-o", output, "-MMD", "-MF", dependencies)]

    def compile_to(folder: Path) -> int:
        return subprocess.call([*command, "-MD", "-MF", str(folder / "dependencies"), "-o", str(folder / "output")])

    inputs = compile_once(tools, command, output, compile_to)
    if isinstance(inputs, int):
        return inputs
    write_dependencies(dependencies, output, inputs)
    return 0
