"""Packages that compile CUDA code against torch, and the uv settings that build them.

uv caches a built wheel under its build variables and build dependencies. So a wheel without kernels never
answers an ordinary `uv pip install`, and one built for another torch never answers the lab.
"""

import json
from dataclasses import dataclass

from lab.environments.pins import Pins


@dataclass(frozen=True)
class CompiledPackage:
    requires: tuple[str, ...]
    """Stated here because its setup.py will not say without torch and a compiler."""
    variable_prefix: str


COMPILED = {
    "flash-attn": CompiledPackage(("torch", "einops"), "FLASH_ATTENTION"),
    "causal-conv1d": CompiledPackage(("torch", "packaging", "ninja"), "CAUSAL_CONV1D"),
}
_BUILD_TOOLS = ("ninja", "packaging", "psutil", "wheel")


def metadata_settings() -> str:
    return "".join(
        f'[[dependency-metadata]]\nname = "{name}"\nrequires-dist = {json.dumps(package.requires)}\n'
        for name, package in COMPILED.items()
    )


def build_settings(pins: Pins) -> str:
    """Settings that build the Python layer alone: a checker stands in for the extension."""
    names = [name for name in COMPILED if name in pins]
    if not names or "torch" not in pins:
        return ""
    tools = json.dumps([pins["torch"].text.split(" \\")[0], *_BUILD_TOOLS])
    lines = ["[extra-build-dependencies]", *(f"{name} = {tools}" for name in names)]
    for name in names:
        prefix = COMPILED[name].variable_prefix
        variables = {f"{prefix}_SKIP_CUDA_BUILD": "TRUE", f"{prefix}_FORCE_BUILD": "TRUE"}
        lines += [
            f"[extra-build-variables.{name}]",
            *(f'{key} = "{value}"' for key, value in variables.items()),
        ]
    return metadata_settings() + "\n".join(lines) + "\n"
