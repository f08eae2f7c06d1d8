"""As on a card, CUDA cannot be used in a process that was forked after `torch.cuda.is_available()`.

torch keeps that fact where it cannot be reset. It is kept here instead, because the lab itself forks scripts from a
parent that has imported packages, and many of them ask whether there is a GPU.
"""

from __future__ import annotations

import os

import torch

from . import library, visible_cards

_process_that_asked: int | None = None


def watch() -> None:
    was_forked_after_start = torch.cuda._is_in_bad_fork

    def is_in_bad_fork() -> bool:
        return bool(was_forked_after_start()) or _process_that_asked not in (None, os.getpid())

    torch.cuda._is_in_bad_fork = is_in_bad_fork
    torch._C._cuda_getDeviceCount = _count_devices


def forget_parent() -> None:
    global _process_that_asked
    _process_that_asked = None
    library.load().lab_forget_visible_cards()


def _count_devices() -> int:
    global _process_that_asked
    _process_that_asked = _process_that_asked or os.getpid()
    return visible_cards.count()
