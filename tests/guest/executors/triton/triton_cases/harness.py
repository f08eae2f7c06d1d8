"""Runs each case as it is defined, and keeps what became of it: "ok", or the exception that it raised."""

import os

import torch
import triton

DEVICE = os.environ["LAB_DEVICE"]
IS_VIRTUAL = DEVICE == "cuda"
TRITON = tuple(map(int, triton.__version__.split(".")[:2]))
outcomes = {}
same = torch.testing.assert_close


def case(function):
    torch.manual_seed(0)
    try:
        with torch.device(DEVICE):
            function()
        outcomes[function.__name__] = "ok"
    except Exception as error:
        outcomes[function.__name__] = f"{type(error).__name__}: {error}"


def case_if(is_possible):
    return case if is_possible else lambda function: outcomes.update({function.__name__: "skipped"})


def without_values(*shape, dtype=torch.bfloat16):
    """On the virtual GPU, what is computed from a huge tensor has no values either."""
    if not IS_VIRTUAL:
        return torch.empty(shape, dtype=dtype, device="meta")
    return torch.empty(2**28, dtype=torch.bfloat16)[:1].to(dtype).expand(shape).clone()
