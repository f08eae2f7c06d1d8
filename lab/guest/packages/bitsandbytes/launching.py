"""Launches the reference of one of the library's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...device.grids import GridTooLarge
from ...internals.torch_names import current_device
from ...reporting import current_kernel
from ..references import launch_on_data
from . import NAME


def launch(elements: int, reference: Callable[..., None], *, reads: dict[str, Any], writes: dict[str, Any]) -> None:
    """The library sizes its grid from `elements`, and runs it on whichever card is current."""
    if elements <= 0:
        cause = "an empty tensor" if elements == 0 else "a size that has wrapped in 32 bits"
        raise GridTooLarge(f"invalid configuration argument: {current_kernel()} gets {elements} elements, from {cause}")
    launch_on_data(NAME, reference, card=current_device(), reads=reads, writes=writes)


def count_blocks(elements: int, block_size: int) -> int:
    return -(-elements // block_size)
