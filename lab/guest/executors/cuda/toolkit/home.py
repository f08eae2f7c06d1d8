"""Makes a `CUDA_HOME` out of links to the headers and libraries that the environment and the tool chain have."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder

from ....protocol.settings import toolchain_name
from .tools import Tools

GUEST = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
BOOT = os.path.join(GUEST, "boot")
HOST_COMPILER = "cached"
"""A program of the toolkit that goes before a command of the host's compiler."""


def cuda_of_torch() -> str | None:
    """The release of CUDA that torch was built for. This does not import torch."""
    spec = PathFinder.find_spec("torch")
    with suppress(OSError), open(os.path.join(os.path.dirname(spec and spec.origin or ""), "version.py")) as file:
        found = re.search(r"^cuda\b.*= '(\d+\.\d+)", file.read(), re.MULTILINE)
        return found[1] if spec and found else None
    return None


def make_home(home: str, toolchains: str, cache: str, capability: int, roots: Iterable[str] = ()) -> Tools | None:
    """None if there is no torch for CUDA."""
    cuda = cuda_of_torch()
    if cuda is None:
        return None
    tools = Tools(home, os.path.join(toolchains, toolchain_name(cuda)), cache, cuda, capability, tuple(roots))
    for name in ("bin", "include", "lib64/stubs"):
        os.makedirs(os.path.join(home, name), exist_ok=True)
    stand_in = f"{GUEST}/device/built/{os.uname().machine}/libcuda.so.1"
    # Whatever links the runtime gets the stand-in, and so it never loads with the real one by mistake.
    for name in ("libcudart.so", "libcudart_static.so", "libcudadevrt.so", "libcuda.so", "stubs/libcuda.so"):
        _link(stand_in, f"{home}/lib64/{name}")
    for site in map(glob.escape, [*sys.path, tools.toolchain]):
        for header in glob.glob(f"{site}/nvidia/*/include/*"):
            _link(header, f"{home}/include/{os.path.basename(header)}")
        for library in glob.glob(f"{site}/nvidia/*/lib/lib*.so.*"):
            name = os.path.basename(library)
            _link(library, f"{home}/lib64/{name}")
            _link(library, f"{home}/lib64/{name.partition('.so')[0]}.so")
    for program in ("nvcc", HOST_COMPILER):
        command = shlex.join([sys.executable, "-I", "-S", "-B", f"{BOOT}/_lab_toolkit.py", home, program])
        # Another process of the run may be running the script, so it is replaced and never overwritten.
        with open(draft := f"{home}/bin/{program}.{os.getpid()}", "w") as script:
            script.write(f'#!/bin/sh\nexec {command} "$@"\n')
        os.chmod(draft, 0o755)
        os.replace(draft, f"{home}/bin/{program}")
    tools.write()
    return tools


def _link(target: str, link: str) -> None:
    with suppress(FileExistsError):
        os.symlink(os.path.abspath(target), link)
