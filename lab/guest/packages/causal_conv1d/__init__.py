"""causal-conv1d, whose three kernels have changed their parameters from release to release."""

from __future__ import annotations

from typing import Any

from ..call import KernelCall
from ..extensions import arguments_of, package_with_extension, release_of

NAME = "causal-conv1d"
# From this release on, the caller allocates the results.
TAKES_RESULTS = (1, 5, 1)
# Each kernel's parameters, and the first release that has them.
_PARAMETERS: dict[str, dict[tuple[int, ...], str]] = {
    "causal_conv1d_fwd": {
        (1, 0): "x weight bias silu",
        (1, 1): "x weight bias seq_idx silu",
        (1, 2): "x weight bias seq_idx initial_states final_states silu",
        TAKES_RESULTS: "x weight bias seq_idx initial_states out final_states silu",
    },
    "causal_conv1d_bwd": {
        (1, 0): "x weight bias dout dx silu",
        (1, 1): "x weight bias dout seq_idx dx silu",
        (1, 2): "x weight bias dout seq_idx initial_states dfinal_states dx return_dinitial_states silu",
        TAKES_RESULTS: "x weight bias dout seq_idx initial_states dfinal_states dx dweight dbias dinitial_states silu",
    },
    "causal_conv1d_update": {
        (1, 0): "x conv_state weight bias silu",
        (1, 4): "x conv_state weight bias silu cache_seqlens",
        (1, 5): "x conv_state weight bias silu cache_seqlens conv_state_indices",
        TAKES_RESULTS: "x conv_state weight bias out silu cache_seqlens conv_state_indices",
    },
}


def _check(call: KernelCall) -> Any:
    from ..contracts import own_failures_are_unsupported
    from . import extension

    releases = _PARAMETERS[call.name]
    arguments = arguments_of(call, releases[max(each for each in releases if each <= release_of(NAME))].split())
    with own_failures_are_unsupported(NAME, call.name):
        return getattr(extension, call.name)(**arguments)


PACKAGE = package_with_extension(NAME, "causal_conv1d_cuda", tuple(_PARAMETERS), _check)
