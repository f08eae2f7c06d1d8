"""The private functions of torch that the virtual GPU replaces."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import _C

from ..reporting.frames import GUEST_FOLDER
from ..wrapping import before, replace, wrap

allocate_directly = _C._dynamo.guards._empty_strided_cuda
"""Takes a shape, strides and a dtype, and allocates on the current card without going through the dispatcher."""


def after_inductor_allocates(witness: Callable[[torch.Tensor], torch.Tensor]) -> None:
    wrap(_C._dynamo.guards, "_empty_strided_cuda", lambda allocate, *args: witness(allocate(*args)))


def before_cuda_starts(witness: Callable[[], None]) -> None:
    before(_C, "_cuda_init", witness)


def before_workspaces_are_cleared(witness: Callable[[], None]) -> None:
    before(_C, "_cuda_clearCublasWorkspaces", witness)


def replace_sleep(keep_stream_busy: Callable[[int], None]) -> None:
    replace(_C, "_cuda_sleep", keep_stream_busy)


def answer_for_the_driver(count_cards: Callable[[], int], is_in_bad_fork: Callable[[], bool]) -> None:
    replace(_C, "_cuda_getDeviceCount", count_cards)
    wrap(torch.cuda, "_is_in_bad_fork", lambda torchs_own: torchs_own() or is_in_bad_fork())


def turn_off_what_needs_a_card() -> None:
    # New releases put kernels written in Triton and similar languages in front of some of their own.
    if registry := sys.modules.get("torch._native.registry"):
        registry.deregister_op_overrides(disable_dispatch_keys="CUDA")
    # TorchScript would compile its fused kernels with NVRTC.
    _C._jit_override_can_fuse_on_gpu(False)
    wrap(_C, "_cuda_memorySnapshot", _without_the_labs_frames)
    # Backward then runs in the thread that asked for it, so a finding's stack has the user's line.
    _C._set_multithreading_enabled(False)


def _without_the_labs_frames(take_snapshot: Callable[..., Any], /, *args: Any) -> Any:
    snapshot = take_snapshot(*args)
    segments, traces = snapshot["segments"], snapshot["device_traces"]
    for record in itertools.chain(segments, *(segment["blocks"] for segment in segments), *traces):
        if record.get("frames"):
            record["frames"] = [each for each in record["frames"] if not each["filename"].startswith(GUEST_FOLDER)]
    return snapshot


def copy_between_cards_without_nccl() -> None:
    """DataParallel calls NCCL within one process."""

    def broadcast(tensor: torch.Tensor, devices: Sequence[int]) -> list[torch.Tensor]:
        return [tensor.cuda(device) for device in devices]

    def broadcast_all(tensors: Sequence[torch.Tensor], devices: Sequence[int], buffer_size: int) -> Any:
        return [[tensor.cuda(device) for tensor in tensors] for device in devices]

    replace(_C, "_broadcast", broadcast)
    replace(_C, "_broadcast_coalesced", broadcast_all)
    replace(torch.cuda.nccl, "is_available", lambda tensors: False)


def after_inductor_rebuilds_a_storage(witness: Callable[[torch.UntypedStorage], None]) -> None:
    """Inductor's trees of CUDA graphs make new storages for the outputs of each replay."""

    def construct(original: Callable[..., Any], /, *args: Any) -> Any:
        witness(storage := original(*args))
        return storage

    wrap(_C, "_construct_storage_from_data_pointer", construct)


def skip_truncating_a_normal_without(has_values: Callable[[torch.Tensor], bool]) -> None:
    """Newer releases draw again until every element is within bounds, which a stand-in never is."""

    def initialise(original: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return original(tensor, *args, **kwargs) if has_values(tensor) else tensor

    wrap(torch.nn.init, "_no_grad_trunc_normal_", initialise)
