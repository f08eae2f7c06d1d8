"""Checkers stand in for a GPU. Each knows one kernel's contract, and no model, repro or version number.

On a GPU the same hooks only report that a kernel was called.
"""

from __future__ import annotations

from . import flash_attn, triton


def install(device: str) -> None:
    if device == "cuda":
        flash_attn.watch()
        triton.watch()
    else:
        flash_attn.check(shapes_only=device == "meta")
        triton.check()
