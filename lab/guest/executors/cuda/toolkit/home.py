"""Makes a `CUDA_HOME` out of links to the headers and libraries that the environment and the tool chain have."""

from __future__ import annotations

import glob
import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder

from ....protocol.settings import SETTINGS_VARIABLE, cuda_of_torch_in, toolchain_name
from .tools import DESCRIPTION, Tools

GUEST = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
BOOT = os.path.join(GUEST, "boot")
HOST_COMPILER = "cached"
"""A program of the toolkit that goes before a command of the host's compiler."""


def make_home(home: str, toolchains: str, cache: str, capability: int, roots: Iterable[str] = ()) -> Tools | None:
    """None if there is no torch for CUDA."""
    torch = PathFinder.find_spec("torch")
    cuda = torch and torch.origin and cuda_of_torch_in(os.path.dirname(torch.origin))
    if not cuda:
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
    # A build tool may clear the environment.
    settings = shlex.quote(f"{SETTINGS_VARIABLE}={os.environ[SETTINGS_VARIABLE]}")
    _write(f"{home}/{DESCRIPTION}", tools.as_text())
    # The toolkit counts as complete once it has its nvcc.
    for program in (HOST_COMPILER, "nvcc"):
        command = shlex.join([sys.executable, "-I", "-S", "-B", f"{BOOT}/_lab_toolkit.py", home, program])
        _write(
            f"{home}/bin/{program}",
            f'#!/bin/sh\n[ -n "${SETTINGS_VARIABLE}" ] || export {settings}\nexec {command} "$@"\n',
        )
    return tools


def _link(target: str, link: str) -> None:
    with suppress(FileExistsError):
        os.symlink(os.path.abspath(target), link)


def _write(path: str, text: str) -> None:
    """Another process of the run may be making the same toolkit, or using it."""
    with open(draft := f"{path}.{os.getpid()}", "w") as file:
        file.write(text)
    os.chmod(draft, 0o755)
    os.replace(draft, path)
