"""Everything that is changed in torch once it has loaded. None of it starts CUDA, a thread or a process."""

from __future__ import annotations

import sys
from typing import Any

from ..imports import after_import
from ..reporting import cannot_follow

# The same as OLDEST_TORCH in the lab's cards.py.
_OLDEST_TORCH = "2.6"


def take_over(torch: Any) -> None:
    if not torch.version.cuda:
        # This torch sees no card, virtual or real.
        return
    if int(torch.version.cuda.partition(".")[0]) < 12 or torch.__version__ < _OLDEST_TORCH:
        # A script that never starts CUDA can still be tested.
        reason = f"torch {torch.__version__} is too old for the virtual GPU; `--device cpu` runs without it"
        torch._C._cuda_init = lambda: cannot_follow(reason)
        return

    from . import cudnn, forks, graphs, registration, visible_cards

    _drop_generated_kernels()
    registration.replace_kernels("aten")
    registration.replace_sparse_kernels()
    after_import("torchvision", lambda _: registration.replace_kernels("torchvision"))
    registration.watch_allocations()
    cudnn.turn_off_underneath()
    forks.watch()
    visible_cards.install()
    graphs.install()
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        from . import nccl

        nccl.install()
    # TorchScript would compile its fused kernels with NVRTC.
    torch._C._jit_override_can_fuse_on_gpu(False)
    # Its kernel only passes time.
    torch._C._cuda_sleep = lambda cycles: None
    # Backward then runs in the thread that asked for it, so a finding's stack has the user's line.
    torch._C._set_multithreading_enabled(False)


def _drop_generated_kernels() -> None:
    """New releases put kernels written in Triton and similar languages in front of some of their own."""
    if registry := sys.modules.get("torch._native.registry"):
        registry.deregister_op_overrides(disable_dispatch_keys="CUDA")
