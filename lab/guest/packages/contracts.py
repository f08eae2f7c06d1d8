"""What the checkers of compiled kernels share: a refusal by the real code, a finding, and a failure of their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..device.grids import LARGEST_GRID, GridTooLarge
from ..device.launch import report_uninitialised
from ..device.marks import origin_of_marks
from ..internals.torch_names import on_host
from ..reporting import CheckerFinding, UnsupportedCall, current_kernel, found, unsupported

# The kernels move rows in 128-bit pieces.
ALIGNMENT_BYTES = 16


class Rejected(RuntimeError):
    """The real native code refuses this call too, before it starts a kernel."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    require(tensor.shape == shape, f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")


def require_tensor(
    name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...], dense: int | None = -1
) -> None:
    """`dense` is the dimension whose elements must be adjacent."""
    require(tensor.dtype == dtype, f"{name} is {tensor.dtype}, but must be {dtype}")
    require(tensor.is_cuda, f"{name} must be on CUDA")
    require_shape(name, tensor, shape)
    if dense is not None:
        require(1 in (tensor.stride(dense), shape[dense]), f"dimension {dense} of {name} is not contiguous")


def require_launchable(*grid: int) -> None:
    if not all(0 < size <= largest for size, largest in zip(grid, LARGEST_GRID)):
        raise GridTooLarge(f"invalid configuration argument: no GPU can launch {current_kernel()} on a grid of {grid}")


def check_unsigned_offsets(**tensors: Tensor) -> None:
    """For kernels that multiply each index by its stride in 32 unsigned bits. They stay within the tensor."""
    for name, tensor in tensors.items():
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride())):
            if (offset := (size - 1) * stride) >= 2**32:
                message = f"{current_kernel()} wraps the 32-bit offset {offset} along dimension {dim} of {name}"
                found("wrong-result", message, argument=name, wrapped=True)


@contextmanager
def own_failures_are_unsupported(checker: str, kernel: str) -> Iterator[None]:
    """The checker's own failure says nothing about the real kernel."""
    try:
        yield
    except (Rejected, GridTooLarge, CheckerFinding, UnsupportedCall, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        unsupported(f"the {checker} checker could not compute {kernel}: {error}")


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
    require_written_indices(name, tensor)
    with on_host():
        return list(tensor.tolist())


def require_written_indices(name: str, tensor: Tensor) -> None:
    with on_host():
        if origin := origin_of_marks(tensor):
            report_uninitialised(f"the kernel reads an entry of {name} that comes from", origin, argument=name)
