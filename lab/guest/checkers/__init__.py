"""Checkers stand in for a GPU. Each knows one kernel's contract, and no model, repro or version number.

On a GPU the same hooks only report that a kernel was called.
"""

from __future__ import annotations

from . import flash_attn, flash_attn_4, flashinfer, gates, triton


def install(device: str) -> None:
    if device == "cuda":
        flash_attn.watch()
        flash_attn_4.watch()
        flashinfer.watch()
        triton.watch()
    else:
        gates.await_torch()
        flash_attn.check(shapes_only=device == "meta")
        flash_attn_4.check()
        flashinfer.check()
        triton.check()
