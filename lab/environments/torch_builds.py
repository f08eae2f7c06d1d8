"""Which torch an environment has, found out without importing it."""

import re
from dataclasses import dataclass
from importlib.metadata import Distribution

from lab.environments.pins import Pins
from lab.guest.protocol.settings import cuda_of_torch_in

# Before this release, the wheels for aarch64 on the default index are built without CUDA.
FIRST_TORCH_WITH_CUDA_ON_ARM = "2.11"

_VERSION_IN_ADDRESS = re.compile(r"/torch-(\d+(?:\.\d+)+)")
_CUDA_IN_VERSION = re.compile(r"(?:\+|%2B)cu(\d\d)\d")


@dataclass(frozen=True)
class TorchBuild:
    """A release of torch, and what it was compiled for."""

    version: str
    cuda: int | None
    """CUDA's major version. None for a build without CUDA."""


def pinned_torch(pins: Pins) -> TorchBuild | None:
    """A CUDA build says so in its version, or else brings NVIDIA's runtime along as a package."""
    pin = pins.get("torch")
    if pin is None:
        return None
    in_address = _VERSION_IN_ADDRESS.search(pin.text)
    version = pin.version or (in_address[1] if in_address else "0")
    if "+" in version or "%2B" in pin.text:
        named = _CUDA_IN_VERSION.search(f"{version} {pin.text}")
        return TorchBuild(version, int(named[1]) if named else None)
    runtimes = [each.version for name, each in pins.items() if name.startswith("nvidia-cuda-runtime") and each.version]
    return TorchBuild(version, max((int(runtime.partition(".")[0]) for runtime in runtimes), default=None))


def installed_torch(distribution: Distribution) -> TorchBuild:
    """torch's own record also covers conda's builds, which bring no such package."""
    cuda = cuda_of_torch_in(str(distribution.locate_file("torch")))
    return TorchBuild(distribution.version, int(cuda.partition(".")[0]) if cuda else None)
