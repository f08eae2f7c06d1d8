"""The script's CPU operators, once a CPU tensor lacks values or holds uninitialised elements from a card.

From then on, each of them passes through here first. Until then they cost nothing more.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import torch

from ..device.host import tensors_in
from ..device.launch import report_missing_values, require_written
from ..device.marks import mark_poison, origin_of_marks
from ..device.tensors import has_values, known_allocation_of
from ..internals import overrides
from ..internals.overrides import Interception
from ..internals.serialization import after_a_tensor_is_unpickled
from ..internals.torch_names import has_memory, is_on_host, on_host, operators_with_a_kernel, untraced
from ..memory.shadow import Origin
from ..reporting.own_errors import forwards_a_call
from . import host_arrays, ordering, traits
from .missing import on_the_host
from .schemas import Call, Schema, launches_kernels
from .uninitialised import compute_with_marks, has_a_shadow

_lock = threading.Lock()
_is_watching = False
_latest_origin: Origin | None = None
"""Of the marks that came to the host last. It is named for those that come back through a file or a numpy array."""


def watch() -> None:
    global _is_watching
    with _lock:
        if _is_watching:
            return
        _is_watching = True
        for name in {*operators_with_a_kernel("CPU"), *traits.ALSO_REPLACED, "aten::convolution_backward"}:
            is_wanted = name.startswith("aten::") and (launches_kernels(name) or "_local_scalar_dense" in name)
            if is_wanted and Interception.is_possible_for(name):
                _intercept(name)
        on_the_host.begin()
        host_arrays.install()
        after_a_tensor_is_unpickled(lambda tensor: _mark_poison([tensor]))


def watch_if_marked(written: list[torch.Tensor]) -> None:
    """For the tensors that an operator on a card has written."""
    global _latest_origin
    for tensor in filter(has_memory, written):
        allocation = known_allocation_of(tensor)
        if allocation and allocation.card is None and (origin := origin_of_marks(tensor)):
            _latest_origin = origin
            watch()


def _mark_poison(tensors: Iterable[torch.Tensor]) -> None:
    if _latest_origin:
        with on_host():
            for tensor in filter(has_memory, tensors):
                mark_poison(tensor, _latest_origin)


def _intercept(name: str) -> None:
    schema_of = cache(lambda: Schema(name))

    @forwards_a_call
    def pass_on(keys: Any, call: Call) -> Any:
        return interception.pass_on(keys, *schema_of().with_numbers_as_tensors(call))

    @untraced
    @forwards_a_call
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        key, call, is_the_labs_own = overrides.key_of_the_device(keys), Call(args, kwargs), is_on_host()
        # Within `torch.tensor`, the script's own copy to a card looks like one of the lab's.
        if _latest_origin and (key == "CUDA" or not is_the_labs_own):
            _mark_poison(tensor for tensor in schema_of().read(call) if tensor.is_cpu)
        if key == "CUDA" and name in overrides.KERNELS_FOR_A_CARD:
            # This spares a second trip through the dispatcher.
            return overrides.KERNELS_FOR_A_CARD[name](*args, **kwargs)
        schema = schema_of()
        with on_host():
            if not is_the_labs_own and key == "CPU":
                ordering.host_computes(schema, call)
                if on_the_host.lacks_values(schema, call):
                    return on_the_host.without_values(schema, call)
                if _latest_origin and any(map(has_a_shadow, tensors_in(call))):
                    if schema.base == "_local_scalar_dense":
                        require_written("the host", args[0])
                    return compute_with_marks(schema, call, partial(pass_on, keys))
            if not is_the_labs_own and key.endswith("CPU") and not all(map(has_values, tensors_in(call))):
                report_missing_values(f"{schema} on a sparse or nested tensor")
            return pass_on(keys, call)

    interception = Interception(name, kernel)
