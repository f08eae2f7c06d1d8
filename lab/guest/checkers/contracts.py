"""What the checkers of compiled kernels share: a refusal by the real code, a finding, and a failure of their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..mode import is_virtual
from ..reporting import CheckerCannotFollow, CheckerFinding, cannot_follow, found
from .grids import GridTooLarge

# The kernels move rows in 128-bit pieces.
ALIGNMENT_BYTES = 16


class Rejected(RuntimeError):
    """The real native code refuses this call too, before it starts a kernel."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


@contextmanager
def own_failures_are_gaps(checker: str, kernel: str) -> Iterator[None]:
    """The checker's own failure says nothing about the real kernel."""
    try:
        yield
    except (Rejected, GridTooLarge, CheckerFinding, CheckerCannotFollow, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        cannot_follow(f"the {checker} checker could not compute {kernel}: {error}")


def check_alignment(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        steps = [step for step, size in zip(tensor.stride()[:-1], tensor.shape) if size > 1]
        for offset in (tensor.storage_offset(), *steps):
            if offset * tensor.element_size() % ALIGNMENT_BYTES and tensor.numel():
                found(
                    "misaligned-address",
                    f"a row of {name} starts {offset * tensor.element_size()} bytes into its storage, "
                    f"which is not a multiple of {ALIGNMENT_BYTES}",
                    argument=name,
                )


def written_integers(name: str, tensor: Tensor) -> list[int]:
    """The int32 values that a kernel is sure to read. On a card, one that was never written could be anything."""
    values: list[int] = tensor.tolist()
    if is_virtual():
        from ..device.contents import MARKS

        if MARKS[4] in values:
            found("uninitialised-read", f"the kernel reads an entry of {name} that was never written", argument=name)
    return values
