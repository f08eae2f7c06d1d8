"""As on a card, CUDA cannot be used in a process that was forked after `torch.cuda.is_available()`.

torch keeps that fact where it cannot be reset. It is kept here instead, because the lab itself forks scripts from a
parent that has imported packages, and many of them ask whether there is a GPU.
"""

from __future__ import annotations

import os

from ..internals.torch_patches import answer_for_the_driver
from . import library, visible_cards

_process_that_asked: int | None = None


def watch() -> None:
    answer_for_the_driver(_count_devices, lambda: _process_that_asked not in (None, os.getpid()))


def forget_parent() -> None:
    global _process_that_asked
    _process_that_asked = None
    library.load().lab_forget_visible_cards()


def _count_devices() -> int:
    global _process_that_asked
    _process_that_asked = _process_that_asked or os.getpid()
    return visible_cards.count()
