"""Compiles the virtual GPU's native libraries when a wheel is built or a checkout is installed.

The compiler is zig's, from the package index, so no machine needs one of its own. After a change to the C source, run
`uv run --with ziglang --with hatchling --no-project hatch_build.py`, or install the checkout again.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
SOURCE = ROOT / "lab/guest/device/native"
BUILT = ROOT / "lab/guest/device/built"
GLIBC = "2.17"
MACHINES = ("x86_64", "aarch64")


class NativeLibraries(BuildHookInterface):
    """Adds the libraries to the wheel. They are data for the guest, so the wheel still installs on any platform."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build()
        build_data["artifacts"].append(f"/{BUILT.relative_to(ROOT)}")


def build() -> None:
    nvml = SOURCE / "nvml.c"
    cuda = sorted(set(SOURCE.glob("*.c")) - {nvml})
    for machine in MACHINES:
        compile_library(machine, "libcuda.so.1", cuda, SOURCE / "unsupported_cuda.txt", error=801)
        compile_library(machine, "libnvidia-ml.so.1", [nvml], SOURCE / "unsupported_nvml.txt", error=3)


def compile_library(machine: str, soname: str, sources: list[Path], unsupported: Path, error: int) -> None:
    """`error` is the library's code for "not supported"."""
    folder = BUILT / machine
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        gaps, output = Path(scratch, "gaps.c"), Path(scratch, soname)
        gaps.write_text(source_of_gaps(unsupported, error))
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{GLIBC}"]
        options = ["-O2", "-s", "-Wall", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{SOURCE}"]
        linking = [f"-Wl,-soname,{soname}", "-Wl,-Bsymbolic", "-ldl", "-lpthread"]
        subprocess.run([*compiler, *options, *sources, gaps, *linking, "-o", output], check=True)
        # A running process may have the old file mapped, so it is replaced and never overwritten.
        output.replace(folder / soname)


def source_of_gaps(listing: Path, error: int) -> str:
    lines = ['#include "stand_in.h"']
    for line in listing.read_text().splitlines():
        for name in line.partition("#")[0].split():
            lines.append(f'EXPORT int {name}(void) {{ lab_unsupported("run a call of {name}"); return {error}; }}')
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    build()
