"""Classifies a CPU kernel's error: one that a card raises too, a device-side assert, or an unsupported call.

Only errors that are known to be one of the first two count as such.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NoReturn

import torch

from ..reporting import CheckerFinding, UnsupportedCall, found, note, unsupported
from .indices import find_bad_index
from .kernels import check_sequences
from .kernels.refusal import RefusedByACard
from .origins import comes_from_the_script
from .schemas import Call, Schema
from .tables import in_its_modules_terms

# The CPU's words for conditions that CUDA kernels assert.
_ASSERTED = re.compile(
    r"probability tensor contains|invalid multinomial distribution \((sum of|encountering)"
    r"|all elements of (input|target) should be between 0 and 1|Expected p_in >= 0|Number of elements of source <"
    r"|allocated size does not match|Found an invalid max index|invalid Poisson rate"
)


def explain(error: Exception, schema: Schema, call: Call, raise_host_error: Callable[[], None]) -> NoReturn:
    """`call` has CPU tensors, and `raise_host_error` raises whatever torch's real CUDA code raises for it."""
    if isinstance(error, (CheckerFinding, UnsupportedCall, Warning, torch.linalg.LinAlgError)):
        raise error.with_traceback(None)
    if isinstance(error, RefusedByACard):
        raise RuntimeError(str(error)) from None
    try:
        report_bad_index(schema, call)
        raise_host_error()
        if schema.base == "_assert_async" or _ASSERTED.search(str(error)):
            found("device-assert", f"{schema}: {first_line(error)}")
        unsupported(f"the virtual GPU cannot compute {schema}: {first_line(error)}")
    except Exception as true_error:
        # The CPU's error would read as the first failure.
        raise true_error from None


def blame_the_virtual_gpu(error: Exception, schema: Schema) -> NoReturn:
    """For an error while tensors move between the device and the CPU. A card could only run out of memory there."""
    if isinstance(error, (CheckerFinding, UnsupportedCall, torch.OutOfMemoryError)):
        raise error
    unsupported(f"the virtual GPU does not support {schema}: {first_line(error)}")


def is_about_resizing(error: Exception) -> bool:
    return "not resizable" in str(error)


def first_line(error: Exception) -> str:
    """The error's message, without the advice that torch appends."""
    return re.split(r"\n| This could be because|\s+\(Could this error", str(error).strip())[0][:200]


def report_bad_index(schema: Schema, call: Call) -> None:
    check_sequences(schema.base, schema.named(call))
    if bad := find_bad_index(schema.base, schema.named(call)):
        if "weight" in schema.names and "embedding" in schema.base:
            bad = in_its_modules_terms(bad, schema.named(call)["weight"])
        if comes_from_the_script(bad):
            note(f"The {bad.noun} that is out of range comes from the script's own data, so no upgrade will help.")
        found("device-assert", bad.explanation)
