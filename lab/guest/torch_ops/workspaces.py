"""cuBLAS's and cuBLASLt's workspaces, of which torch keeps one for each thread and stream.

torch's own code allocates them during a probe. But a card runs backward passes in another thread, and the virtual GPU
does not, so that thread's workspaces are allocated here.
"""

from __future__ import annotations

from threading import get_ident
from typing import NamedTuple

import torch

from ..device import library
from ..internals.torch_names import current_backward_pass, raw_stream
from ..internals.torch_patches import allocate_directly, before_workspaces_are_cleared

_cuda = library.load()
_BACKWARD_THREAD = 0


class Workspace(NamedTuple):
    """The one that some call uses, in whichever thread and stream it is made."""

    card: int
    is_lt: bool

    def exists(self) -> bool:
        return _thread_on_a_card() in _threads.get((self, raw_stream(self.card)), ())


_threads: dict[tuple[Workspace, int], set[int]] = {}
_of_the_backward_thread: dict[tuple[Workspace, int], torch.Tensor] = {}
_cards_with_a_backward_handle: set[int] = set()
"""That thread also makes a handle of its own, which it cannot do during a capture."""


def install() -> None:
    before_workspaces_are_cleared(_forget)


def take_sizes() -> tuple[int, int]:
    """Those of cuBLAS's and of cuBLASLt's own workspace, or 0 for one that was not used since the last call."""
    return _cuda.lab_take_workspace_bytes(False), _cuda.lab_take_workspace_bytes(True)


def record_use(workspace: Workspace, size: int) -> None:
    key = workspace, raw_stream(workspace.card)
    if _thread_on_a_card() == _BACKWARD_THREAD and workspace.card not in _cards_with_a_backward_handle:
        if _cuda.lab_refuse_unsafe_call():
            _cuda.cudaGetLastError()
            raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`")
        _cards_with_a_backward_handle.add(workspace.card)
    threads = {*_threads.get(key, ()), _thread_on_a_card()}
    # The first thread to need one has the one that torch has allocated.
    if _BACKWARD_THREAD in threads and len(threads) > 1 and key not in _of_the_backward_thread:
        with torch.cuda.device(workspace.card):
            _of_the_backward_thread[key] = allocate_directly((size,), (1,), torch.uint8)
    _threads[key] = threads


def _thread_on_a_card() -> int:
    return get_ident() if current_backward_pass() == -1 else _BACKWARD_THREAD


def _forget() -> None:
    _threads.clear()
    _of_the_backward_thread.clear()
