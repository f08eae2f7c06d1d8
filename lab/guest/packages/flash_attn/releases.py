"""Makes the newest extension's entry points answer as those of the installed release.

The extension is absent, so what it takes and returns is read from the calls in the package's Python layer.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...reporting import unsupported
from ..call import KernelCall
from . import KERNELS

Run = Callable[[dict[str, Any]], "list[Tensor]"]

_WINDOW = {"left": -1, "right": -1}
_SLOPES, _SOFTCAP, _TABLE, _LEFTPAD = {"slopes": None}, {"softcap": 0.0}, {"block_table": None}, {"leftpad_k": None}
_ROTARY = {"rotary_cos": None, "rotary_sin": None, "interleaved": False}
_OF_BACKWARD = ({"rng_state": None}, _WINDOW, _SLOPES, {"deterministic": False}, _SOFTCAP)
# The parameters that each entry point has gained, oldest first, with the values that turn them off.
_GAINED: dict[str, tuple[Any, ...]] = {
    "fwd": (_WINDOW, _SLOPES, _SOFTCAP),
    "varlen_fwd": (_WINDOW, {"seqused_k": None}, _SLOPES, _TABLE, _SOFTCAP, _LEFTPAD),
    "bwd": _OF_BACKWARD,
    "varlen_bwd": _OF_BACKWARD,
    "fwd_kvcache": (_ROTARY, _WINDOW, {"cache_batch_idx": None}, _SLOPES, _TABLE, _SOFTCAP, _LEFTPAD),
}


@dataclass(frozen=True)
class Release:
    """How the installed Python layer uses its extension."""

    argument_counts: dict[str, int]
    forward_results: int
    has_log_sum_exp_by_sequence: bool
    """For packed sequences it is (sequences, heads, max_seqlen_q), and not (heads, tokens)."""
    aligns_first_tokens: bool
    """A causal mask starts in the top left corner, and does not end in the bottom right one."""

    @property
    def pads_heads(self) -> bool:
        """The extension pads the head size itself, and returns the padded tensors too."""
        return self.forward_results > 4


# For a script that calls the extension without the package.
_NEWEST = Release({"fwd": 13, "varlen_fwd": 21, "bwd": 19, "varlen_bwd": 24, "fwd_kvcache": 20}, 4, False, False)


@cache
def installed() -> Release:
    package = find_spec("flash_attn")
    folders = (package and package.submodule_search_locations) or ()
    files = [file for folder in folders if (file := Path(folder, "flash_attn_interface.py")).is_file()]
    if not files:
        return _NEWEST
    source = files[0].read_text("utf-8")
    arguments, results = {}, {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            name = getattr(node.value.func, "attr", "")
            if name in KERNELS:
                arguments[name], results[name] = len(node.value.args), len(getattr(node.targets[0], "elts", ()))
    if results.get("fwd") not in (4, 7, 8):
        unsupported("the flash-attn checker does not know what this release's forward pass returns")
    is_old = results["fwd"] > 4
    return Release(
        arguments,
        results["fwd"],
        # The layout changed in the release that brought softcap.
        has_log_sum_exp_by_sequence="softcap" not in source,
        aligns_first_tokens=is_old and "bottom right" not in source,
    )


def as_installed(call: KernelCall, kernel: Callable[..., Any], run: Run) -> list[Tensor]:
    """`run` takes the positional arguments of `kernel`, by name."""
    arguments = _named(call, inspect.getfullargspec(kernel).args)
    if call.name == "fwd_kvcache" or not installed().pads_heads:
        return run(arguments)
    if call.name.endswith("bwd"):
        if arguments["dropout"] > 0 and arguments["rng_state"] is None:
            unsupported("the flash-attn checker cannot repeat this release's dropout in the backward pass")
        size = arguments["dout"].shape[-1]
        *gradients, softmax_d = run({**arguments, "dout": _padded(arguments["dout"])})
        return [*(_cut(gradient, size) for gradient in gradients), softmax_d]
    size, given = arguments["q"].shape[-1], arguments["out"]
    padded = {name: _padded(arguments[name]) for name in ("q", "k", "v")}
    padded_out, *others = run({**arguments, **padded, "out": None if size % 8 else given})
    out = _cut(padded_out, size)
    if given is not None and size % 8:
        given.copy_(out)
    return [out, *padded.values(), padded_out, *others][: installed().forward_results]


def _named(call: KernelCall, parameters: list[str]) -> dict[str, Any]:
    absent: dict[str, Any] = {}
    for gained in reversed(_GAINED[call.name]):
        if len(parameters) - len(absent) > len(call.args):
            absent.update(gained)
    present = [name for name in parameters if name not in absent]
    if call.kwargs or not len(call.args) == len(present) == installed().argument_counts.get(call.name):
        unsupported(f"the flash-attn checker does not know {call.name} with {len(call.args)} arguments")
    return {**dict(zip(present, call.args)), **absent}


def _padded(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % 8
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor


def _cut(tensor: Tensor, size: int) -> Tensor:
    return tensor[..., :size] if size % 8 else tensor
