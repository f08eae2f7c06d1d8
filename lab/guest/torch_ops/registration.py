"""Chooses which of torch's CUDA kernels are replaced, and registers the replacements."""

from __future__ import annotations

from typing import Any

from ..device import library
from ..internals.overrides import Override
from ..internals.torch_names import on_host, operators_with_a_kernel, untraced
from ..reporting import stop_if_own_error
from . import out_of_memory, probes, traits
from .operators import Operator
from .schemas import launches_kernels

_blocks = library.block_counts()


def replace_kernels(namespace: str) -> None:
    for name in {*operators_with_a_kernel("CUDA"), *traits.ALSO_REPLACED}:
        if name.startswith(f"{namespace}::") and launches_kernels(name):
            _replace(name)


def _replace(name: str) -> None:
    operator: Operator | None = None

    @untraced
    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        with on_host():
            # A script uses few of the many operators, so each is set up at its first call.
            if operator is None:
                operator = Operator(name, override.call_real_kernel)
            try:
                large_blocks = _blocks.large_allocated
                result = operator.call(args, kwargs)
                if _blocks.large_allocated != large_blocks and not probes.state.is_probing:
                    out_of_memory.remember_results(name, (args, kwargs), result)
                return result
            except Exception as error:
                # Within a probe or a rerun, the call that started it judges the error.
                if not (probes.state.is_probing or probes.state.is_rerunning):
                    stop_if_own_error(error)
                raise

    override = Override(name, kernel)
