"""The two cards that packages are told of when there is no GPU, not even a virtual one."""

from __future__ import annotations

from ..card import Card

# For later cards, packages choose inline assembly and other compilers, which the Triton checker cannot follow.
FOR_TRITON = Card("NVIDIA A100-SXM4-80GB", (8, 0), 81_920, 108, 2048, 32, 163, 40, 1410, 1593, 5120, 400)
FOR_HOST_CODE = Card("NVIDIA B200", (10, 0), 183_359, 148, 2048, 32, 227, 126, 1965, 3996, 7680, 1000)
