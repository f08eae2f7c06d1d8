"""The launches that a card refuses. The call that starts one returns an error code, and the kernel does not run."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...device.card import current_card
from ...device.grids import LARGEST_GRID, GridTooLarge
from .calls import Configuration
from .kernels import Kernel

_LARGEST_BLOCK, _MOST_THREADS = (1024, 1024, 64), 1024
_SHARED_BYTES_WITHOUT_ASKING = 48 << 10
_INVALID_VALUE, _INVALID_CONFIGURATION, _NO_KERNEL_IMAGE = 1, 9, 209
_TEXTS = {
    _INVALID_VALUE: "invalid argument",
    _INVALID_CONFIGURATION: "invalid configuration argument",
    _NO_KERNEL_IMAGE: "no kernel image is available for execution on the device",
}


class Refusal(NamedTuple):
    code: int
    reason: str
    """It continues the sentence "the kernel ..."."""
    kind: type[RuntimeError] = RuntimeError

    def as_error(self, kernel: str) -> RuntimeError:
        return self.kind(f"CUDA error: {_TEXTS[self.code]}: {kernel} {self.reason}")


def refusal_of_sizes(launch: Configuration, architecture: int) -> Refusal | None:
    grid, block = tuple(launch.grid), tuple(launch.block)
    if not architecture:
        return Refusal(_NO_KERNEL_IMAGE, f"was built for no architecture that the {current_card().name} runs")
    if 0 in (*grid, *block):
        return Refusal(_INVALID_CONFIGURATION, f"has no thread in a grid of {grid} with blocks of {block}")
    if any(length > largest for length, largest in zip(grid, LARGEST_GRID)):
        return Refusal(_INVALID_CONFIGURATION, f"has a grid of {grid}, and the limits are {LARGEST_GRID}", GridTooLarge)
    if math.prod(block) > _MOST_THREADS or any(length > largest for length, largest in zip(block, _LARGEST_BLOCK)):
        return Refusal(
            _INVALID_CONFIGURATION,
            f"has blocks of {block}, and the limits are {_LARGEST_BLOCK} and {_MOST_THREADS} in all",
        )
    return None


def refusal_of_resources(launch: Configuration, kernel: Kernel, allowed_shared_bytes: int) -> Refusal | None:
    """`allowed_shared_bytes` is what `cudaFuncSetAttribute` has set, or -1."""
    threads, static, dynamic = math.prod(launch.block), kernel.built.static_shared_bytes, launch.shared_bytes
    if threads > kernel.built.most_threads:
        return Refusal(
            _INVALID_VALUE,
            f"has {threads} threads in a block, and its __launch_bounds__ allow {kernel.built.most_threads}",
        )
    asked = f"asks for {static:,} bytes of static and {dynamic:,} of dynamic shared memory"
    if static > _SHARED_BYTES_WITHOUT_ASKING or (
        allowed_shared_bytes < 0 and static + dynamic > _SHARED_BYTES_WITHOUT_ASKING
    ):
        return Refusal(
            _INVALID_VALUE,
            f"{asked}, and more than {_SHARED_BYTES_WITHOUT_ASKING:,} need to be dynamic and allowed with cudaFuncSetAttribute",
        )
    if 0 <= allowed_shared_bytes < dynamic:
        return Refusal(_INVALID_VALUE, f"{asked}, and cudaFuncSetAttribute has allowed {allowed_shared_bytes:,}")
    if static + dynamic > (most := current_card().shared_kib << 10):
        return Refusal(_INVALID_VALUE, f"{asked}, and the {current_card().name} has {most:,} for a block")
    return None
