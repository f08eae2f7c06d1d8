"""The CUDA toolkit that a source build would use. A build can take hours, so a wrong toolkit is refused beforehand."""

import os
import platform
import re
import shutil
import subprocess

from packaging.version import Version

from lab.environments.torch_builds import FIRST_TORCH_WITH_CUDA_ON_ARM, TorchBuild
from lab.model.machine import find_cuda_program

# The first toolkit that compiles for each family. flash-attn leaves out a family that its toolkit lacks, and goes on.
_FIRST_TOOLKITS = {"90": "11.8", "100": "12.8", "120": "12.8"}


def local_toolkit() -> str | None:
    """As torch does, this prefers CUDA_HOME to the path."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = (home and shutil.which("nvcc", path=f"{home}/bin")) or find_cuda_program("nvcc")
    return nvcc and toolkit_in(subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout)


def toolkit_in(nvcc_version: str) -> str | None:
    release = re.search(r"release (\d+\.\d+)", nvcc_version)
    return release[1] if release else None


def families_of(architectures: tuple[str, ...]) -> list[str]:
    """Kernels are compiled once for each family: sm86 runs the code for 80."""
    return sorted({f"{architecture[2:-1]}0" for architecture in architectures})


def what_a_build_lacks(toolkit: str | None, torch: TorchBuild, architectures: tuple[str, ...]) -> str | None:
    """The words that follow "building it needs". None if nothing is known to be wrong."""
    if torch.version.endswith("+cpu"):
        return "a CUDA build of torch"
    if torch.cuda is None and _is_default_build_for_arm(torch):
        return f"a CUDA build of torch, which the default index has for aarch64 from {FIRST_TORCH_WITH_CUDA_ON_ARM}"
    remedy = "set CUDA_HOME to such a toolkit, or use --backend docker with an environment that has one"
    if toolkit is None:
        return "nvcc; install the CUDA toolkit, or use --backend docker with an environment"
    if torch.cuda and Version(toolkit).major != torch.cuda:
        return f"nvcc of CUDA {torch.cuda}, as that torch has, and this one is {toolkit}; {remedy}"
    for family in families_of(architectures):
        if Version(toolkit) < Version(first := _FIRST_TOOLKITS.get(family, "0")):
            return f"nvcc {first} or later for an sm{family} GPU, and this one is {toolkit}; {remedy}"
    return None


def _is_default_build_for_arm(torch: TorchBuild) -> bool:
    return platform.machine() == "aarch64" and re.fullmatch(r"\d+(\.\d+)+", torch.version) is not None
