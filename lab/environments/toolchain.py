"""Installs what the virtual GPU needs to compile CUDA C++: clang, and those of CUDA's headers that torch lacks."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from lab.environments.uv import run_uv
from lab.environments.uv_table import UvTable
from lab.guest.protocol.settings import ZIGLANG, Settings, toolchain_name
from lab.support.cache import cached_folder
from lab.support.paths import cache_folder
from lab.support.progress import Progress

_HEADERS_OF_CUDA_12 = ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-cccl-cu12")
_HEADERS = ("nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")


def toolchains_folder() -> Path:
    return cache_folder("toolchains")


def with_the_compilers_folders(settings: Settings) -> Settings:
    """For a guest on this machine."""
    return replace(settings, toolchains_folder=str(toolchains_folder()), compiled_folder=str(cache_folder("compiled")))


def install_toolchain(cuda: str, table: UvTable, progress: Progress) -> None:
    """`cuda` is a release such as 12.8."""

    def install(folder: Path) -> None:
        progress.stage(f"Installing clang and the headers of CUDA {cuda}")
        headers = [f"{name}=={cuda}.*" for name in (_HEADERS_OF_CUDA_12 if cuda.startswith("12.") else _HEADERS)]
        options = ("--no-deps", "--only-binary=:all:", "--python", sys.executable, "--target", folder)
        run_uv("pip", "install", *options, ZIGLANG, *headers, settings=table.settings(), progress=progress)
        # One of the wheels also has ptxas and libdevice, which the lab never uses.
        for unused in (*folder.glob("nvidia/*/bin"), *folder.glob("nvidia/*/nvvm")):
            shutil.rmtree(unused)
        # A container's user must be able to read it.
        folder.chmod(0o755)

    with cached_folder("toolchains", toolchain_name(cuda), install, progress):
        pass
