"""torch's operators on the virtual GPU. Each CUDA kernel is replaced by one that runs the CPU's on the same bytes.

Tensors really are CUDA tensors, so torch's allocator, autograd, autocast, streams and generators run unchanged.
"""

from __future__ import annotations

from typing import Any

from ..internals.any_torch import around_start
from ..protocol.settings import OLDEST_TORCH
from ..reporting import unsupported


def can_take_over(torch: Any) -> bool:
    return int((torch.version.cuda or "0").partition(".")[0]) >= 12 and torch.__version__ >= OLDEST_TORCH


def take_over(torch: Any) -> None:
    """Call this once torch has loaded. It starts neither CUDA, nor a thread, nor a process."""
    if not torch.version.cuda:
        # This torch sees no card, virtual or real.
        return
    if not can_take_over(torch):
        # A script that never starts CUDA can still be tested.
        reason = f"torch {torch.__version__} is too old for the virtual GPU, which needs {OLDEST_TORCH} or later"
        around_start(torch.cuda, lambda start: unsupported(reason))
        return

    from ..device import copies, forks, graphs, streams, tensors, visible_cards
    from ..internals import cudnn, recurrent_layers, torch_patches
    from . import allocations, host_operators, host_uses, out_of_memory, registration, sparse, workspaces
    from .missing import limits

    torch_patches.turn_off_what_needs_a_card()
    cudnn.turn_off_underneath()
    recurrent_layers.limit_as_cudnn_does()
    registration.replace_kernels("aten")
    for part in (sparse, allocations, host_uses, copies, visible_cards, graphs, streams, workspaces, out_of_memory):
        part.install()
    limits.install()
    tensors.watchers_of_the_host.append(host_operators.watch)
    forks.watch()
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        from . import nccl

        nccl.install()
        torch_patches.copy_between_cards_without_nccl()
