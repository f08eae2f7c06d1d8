"""Decides what a CPU kernel's error means, once torch's real CUDA code has raised none for the same call.

It is a device-side assert, an error that a card raises after it has looked at the values, or a gap of the virtual GPU.
Only errors known to be one of the first two count as such.
"""

from __future__ import annotations

import re
from typing import NoReturn

import torch

from ..reporting import CheckerCannotFollow, CheckerFinding, cannot_follow, found, note
from .indices import find_bad_index
from .origins import comes_from_the_script
from .schemas import Call, Schema

# The CPU's words for conditions that CUDA kernels assert.
_ASSERTED = re.compile(
    r"probability tensor contains|invalid multinomial distribution \((sum of|encountering)"
    r"|all elements of (input|target) should be between 0 and 1|Expected p_in >= 0|Number of elements of source <"
    r"|allocated size does not match|Found an invalid max index|invalid Poisson rate"
)
# The errors that CUDA's host code raises itself, after it has read values from the device.
_RAISED_AFTER_READING = re.compile(
    r"only supports 1-d non-negative integral inputs|repeats can not be negative|range of \[.*\] is not finite"
    r"|max must be larger than min|quantile\(\) q values must be in|shape mismatch: |sorter index out of range"
    r"|value cannot be converted to type"
    r"|Expected (input|target)_lengths to have value|Expected tensor to have size at least"
)


def judge(error: Exception, schema: Schema, call: Call, is_accepted: bool) -> NoReturn:
    """`call` has CPU tensors. With `is_accepted`, CUDA's host code ran to its end, so a card would raise nothing."""
    if isinstance(error, (CheckerFinding, CheckerCannotFollow, Warning)):
        raise error
    try:
        _judge(error, schema, call, is_accepted)
    except (CheckerFinding, CheckerCannotFollow) as verdict:
        # The CPU's error would read as the first failure.
        raise verdict from None


def is_about_resizing(error: Exception) -> bool:
    return "not resizable" in str(error)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(" This could be because")[0][:200]


def _judge(error: Exception, schema: Schema, call: Call, is_accepted: bool) -> NoReturn:
    if bad := find_bad_index(schema.base, schema.named(call)):
        if comes_from_the_script(bad):
            note(f"The {bad.noun} that is out of range comes from the script's own data, so no upgrade will help.")
        found("device-assert", bad.explanation)
    if schema.base == "_assert_async" or _ASSERTED.search(str(error)):
        found("device-assert", f"{schema}: {first_line(error)}")
    if not is_accepted and (isinstance(error, torch.linalg.LinAlgError) or _RAISED_AFTER_READING.search(str(error))):
        raise error
    cannot_follow(f"the virtual GPU cannot compute {schema}: {first_line(error)}")
