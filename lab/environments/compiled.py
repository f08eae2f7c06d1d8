"""Packages that compile CUDA code against torch, and how each gets installed.

uv caches a built wheel under its build variables and build dependencies. So a wheel without kernels never
answers an ordinary `uv pip install`, and one built for another torch or toolkit never answers the lab.
"""

import os
import platform
import re
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from packaging.version import Version

from lab.environments.downloads import download
from lab.environments.pins import Pin, Pins
from lab.environments.python_layers import python_layer
from lab.environments.uv_table import UvTable
from lab.environments.wanted import Wanted
from lab.model.machine import find_cuda_program
from lab.support.errors import CannotInstall
from lab.support.progress import Progress

GITHUB = "https://github.com"
BUILD_TOOLS = ("ninja", "packaging", "psutil", "wheel")


@dataclass(frozen=True)
class CompiledPackage:
    """A package with CUDA kernels that the lab can install with or without them."""

    requires: tuple[str, ...]
    """Stated here because its setup.py will not say without torch and a compiler. Empty if its metadata does."""
    variable_prefix: str
    repository: str
    odd_tags: Mapping[str, str] = field(default_factory=dict)
    """Versions whose wheels are not under the tag vVERSION."""


COMPILED = {
    "flash-attn": CompiledPackage(("torch", "einops"), "FLASH_ATTENTION", "Dao-AILab/flash-attention"),
    "causal-conv1d": CompiledPackage(
        ("torch", "packaging", "ninja"), "CAUSAL_CONV1D", "Dao-AILab/causal-conv1d", {"1.6.1": "v1.6.1.post4"}
    ),
    "mamba-ssm": CompiledPackage((), "MAMBA", "state-spaces/mamba"),
}
_METADATA = {
    "dependency-metadata": [
        {"name": name, "requires-dist": each.requires} for name, each in COMPILED.items() if each.requires
    ]
}


@dataclass(frozen=True)
class Installation:
    """The pins and settings that uv is given to install."""

    pins: Pins
    settings: str
    wheel_settings: str
    """Without those that are about builds."""
    addresses: tuple[str, ...]
    """The indexes that the settings name."""
    must_be_installed_together: bool = False
    """A package's build looks at the others, so uv must get them all in one call."""

    @property
    def description(self) -> str:
        return "Installing 1 package" if len(self.pins) == 1 else f"Installing {len(self.pins)} packages"


def resolving_settings(table: UvTable, torch: str) -> str:
    """Without static metadata, a package that compiles against torch needs one even to say what it requires."""
    isolated = replace(table, passed_on={**table.passed_on, "no-build-isolation-package": []})
    return isolated.settings(
        _METADATA, {"extra-build-dependencies": {name: [torch, "setuptools"] for name in table.unisolated}}
    )


def installation_of(
    pins: Pins,
    wanted: Wanted,
    python: str,
    toolkit: Callable[[], str | None],
    progress: Progress,
    beneath: Mapping[str, Pin] = {},
    torch_at: str | None = None,
) -> Installation:
    """For no GPU, the Python layers alone. For a GPU, the makers' wheels, or else builds from source.

    `torch_at` is a folder that has this very torch, which saves a build from getting its own.
    """
    pins, present = dict(pins), {**beneath, **pins}
    architectures = _architectures(wanted)
    builds: dict[str, dict[str, str]] = {}
    for name in [name for name in COMPILED if name in pins and pins[name].version and "torch" in present]:
        variables = build_variables(name, wanted)
        if not architectures:
            if layer := python_layer(name, pins[name], wanted.uv, progress):
                pins[name] = layer
            else:
                builds[name] = variables
            continue
        path = makers_wheel(name, str(pins[name].version), present, python)
        if path and (wheel := download(f"{os.environ.get('LAB_GITHUB_URL', GITHUB)}/{path}", progress)):
            pins[name] = Pin(None, f"{name} @ {wheel.as_uri()}")
        elif release := toolkit():
            builds[name] = {**variables, "LAB_CUDA_TOOLKIT": release}
            progress.detail(f"Building {name} from source unless that is cached; the first time can take hours")
        else:
            raise CannotInstall(
                f"no wheel of {name} {pins[name].version} could be had for torch {present['torch'].version}, and "
                "building it needs nvcc; install the CUDA toolkit, or use --backend docker with an environment"
            )
    # These are built in the environment itself, of which uv's cache knows nothing unless a variable tells it.
    unisolated = [name for name in pins if name in wanted.uv.unisolated or (name in builds and "torch" not in pins)]
    for name in [*unisolated, *builds] if torch_at else unisolated:
        torch = present["torch"].version or present["torch"].text if "torch" in present else None
        built_for = f"torch {torch}, CUDA {toolkit()}, Python {python.rpartition('.')[0]}, {' '.join(architectures)}"
        builds[name] = {**builds.get(name, {}), "LAB_BUILT_FOR": built_for}
    tools = {name: list(BUILD_TOOLS) for name in builds if name not in unisolated}
    for name in tools:
        if torch_at:
            builds[name]["PYTHONPATH"] = torch_at
        else:
            tools[name].append(pins["torch"].text.split(" \\")[0])
    own = {"no-build-isolation-package": unisolated, "extra-build-dependencies": tools, "extra-build-variables": builds}
    settings = wanted.uv.settings(_METADATA, own)
    is_together = bool(unisolated) or "match-runtime" in settings
    return Installation(pins, settings, wanted.uv.settings(_METADATA), tuple(wanted.uv.addresses), is_together)


def build_variables(name: str, wanted: Wanted) -> dict[str, str]:
    prefix, architectures = COMPILED[name].variable_prefix, _architectures(wanted)
    kernels = {"FLASH_ATTN_CUDA_ARCHS": _families(architectures)} if architectures else None
    return {f"{prefix}_FORCE_BUILD": "TRUE", **(kernels or {f"{prefix}_SKIP_CUDA_BUILD": "TRUE"})}


def _architectures(wanted: Wanted) -> tuple[str, ...]:
    # Loading an extension needs no GPU, and any one family will do for that.
    return wanted.architectures or (("sm80",) if wanted.real_kernels else ())


def makers_wheel(name: str, version: str, pins: Pins, python: str, processor: str | None = None) -> str | None:
    """Where among its GitHub releases a package's wheel for this torch would be."""
    cuda = re.search(r"nvidia-\S+-cu(\d\d)\b", " ".join(pins))
    if cuda is None or pins["torch"].version is None:
        return None
    package, torch = COMPILED[name], Version(pins["torch"].version)
    # torch's wheels took the C++11 ABI in 2.7.
    abi = "TRUE" if torch.release >= (2, 7) else "FALSE"
    cpython = "cp{}{}".format(*Version(python).release)
    build = f"cu{cuda[1]}torch{torch.major}.{torch.minor}cxx11abi{abi}"
    file = f"{name.replace('-', '_')}-{version}+{build}-{cpython}-{cpython}-linux_{processor or platform.machine()}.whl"
    return f"{package.repository}/releases/download/{package.odd_tags.get(version, f'v{version}')}/{file}"


def local_toolkit() -> str | None:
    nvcc = find_cuda_program("nvcc")
    return nvcc and toolkit_in(subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout)


def toolkit_in(nvcc_version: str) -> str | None:
    release = re.search(r"release (\d+\.\d+)", nvcc_version)
    return release[1] if release else None


def _families(architectures: tuple[str, ...]) -> str:
    """flash-attn compiles once for each family, so only those at hand are built: sm86 runs the code for 80."""
    return ";".join(sorted({f"{architecture[2:-1]}0" for architecture in architectures}))
