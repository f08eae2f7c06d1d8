"""Follows uninitialised memory through torch's operators, and reports it where it is used.

An operator that only moves elements is applied to their shadows too. For any other, `dependence.py` finds the results
that depend on marked elements, and those are marked in turn. It is a finding when one decides an index, a shape or a
number that the host gets.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..device.host import CPU, is_among, tensors_in
from ..device.launch import report_uninitialised
from ..device.marks import (
    INTEGERS,
    WRITTEN,
    as_integers,
    forget_routing,
    mark_written,
    marks_of,
    origin_of_marks,
    poison_if_on_the_host,
    set_marks,
    shadow_of,
    takes_marks,
)
from ..device.tensors import allocation_of, known_allocation_of
from ..internals.torch_names import OperatorMode, has_memory, on_host, schema_of
from ..memory.shadow import Origin
from ..reporting.own_errors import forwards_a_call
from . import traits
from .dependence import Compute, Trials
from .schemas import Call, Schema


class Trace:
    """The marks of one call with CPU tensors. `compute` runs the operator, and `mark` then marks its outputs."""

    def __init__(self, schema: Schema, call: Call) -> None:
        self._schema, self._call = schema, call
        read = list(filter(has_memory, schema.read(call)))
        for tensor in schema.indices(call) if schema.base in traits.MOVING else read:
            forget_routing(known_allocation_of(tensor))
        self._marked = {
            id(tensor): origin if tensor.is_floating_point() or tensor.is_complex() else origin._replace(is_finite=True)
            for tensor in read
            if (origin := origin_of_marks(tensor))
        }
        # What is stored in a partly written tensor says more than that tensor's own origin.
        stored = [origin for key, origin in self._marked.items() if key not in map(id, schema.written(call))]
        self._origin: Any = min(stored or self._marked.values(), key=lambda each: each.is_finite, default=None)
        self._marks: list[torch.Tensor | None] | None = None
        """For each written argument and then each result. None for one whose shadow is up to date."""
        for tensor in schema.indices(call):
            if id(tensor) in self._marked:
                report_uninitialised(f"an index of {schema} comes from", self._marked[id(tensor)])

    def compute(self, compute: Compute) -> Any:
        if self._origin is None:
            return compute(self._call)
        if self._only_moves():
            result = compute(self._call)
            self._move_shadows()
            return result
        result, marks, is_finite = Trials(self._schema, self._call, compute, self._marked).run(self._origin)
        self._marks, self._origin = [*marks], self._origin._replace(is_computed=True, is_finite=is_finite)
        return result

    def mark(self, written: list[torch.Tensor], result: Any) -> None:
        """These are the call's own outputs, or the tensors on the card that they have been copied to."""
        outputs = [*written, *(tensor for tensor in tensors_in(result) if not is_among(tensor, written))]
        if self._marks is None:
            for tensor in filter(has_memory, outputs):
                mark_written(tensor)
        for tensor, marks in zip(outputs, self._marks or ()):
            if marks is not None and has_memory(tensor) and marks.shape == tensor.shape:
                is_routing = self._schema.base in traits.ROUTING and tensor is outputs[-1]
                set_marks(tensor, marks, self._origin._replace(is_routing=True) if is_routing else self._origin)

    def _only_moves(self) -> bool:
        schema, named = self._schema, self._schema.named(self._call)
        if schema.base not in traits.MOVING or schema.may_resize or named.get("accumulate") or "reduce" in named:
            return False
        is_narrow = all(tensor.element_size() in INTEGERS for tensor in tensors_in(self._call))
        return is_narrow and id(named.get("mask")) not in self._marked

    def _move_shadows(self) -> None:
        schema, call = self._schema, self._call
        written, choosing = schema.written(call), [*schema.indices(call), schema.named(call).get("mask")]
        if not all(takes_marks(allocation_of(tensor)) for tensor in written if tensor.numel()):
            return

        def shadow(tensor: torch.Tensor) -> torch.Tensor:
            if is_among(tensor, choosing) or not tensor.numel():
                return tensor if is_among(tensor, choosing) else as_integers(tensor)
            integers = INTEGERS[tensor.element_size()]
            if is_among(tensor, written):
                allocation = allocation_of(tensor)
                allocation.shadow_for(self._origin)
                return shadow_of(tensor, allocation)
            if id(tensor) not in self._marked:
                return torch.full((), WRITTEN, dtype=integers, device=CPU).expand(tensor.shape)
            allocation = allocation_of(tensor)
            if allocation.card is None:
                return (~marks_of(tensor)).to(integers).neg()
            return shadow_of(tensor, allocation)

        shadows = call.map_tensors(shadow)
        if not isinstance(schema.named(call).get("value"), torch.Tensor):
            shadows = schema.with_argument(shadows, "value", WRITTEN)
        moved = schema.operator(*shadows.args, **{name: v for name, v in shadows.kwargs.items() if name != "dtype"})
        for tensor in filter(torch.Tensor.numel, written):
            poison_if_on_the_host(tensor, allocation_of(tensor))
            allocation_of(tensor).drop_shadow_if_written()
        self._marks = [None] * len(written) or [each != WRITTEN for each in tensors_in(moved)]


def has_a_shadow(tensor: torch.Tensor) -> bool:
    allocation = known_allocation_of(tensor) if has_memory(tensor) else None
    return allocation is not None and allocation.shadow is not None


def following_marks(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose operators run on the host, and follow marks through them as through those on a card."""
    return OperatorMode(_follow_on_the_host).run(function, *args, **kwargs)


@forwards_a_call
def _follow_on_the_host(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(args, kwargs)
    with on_host():
        tensors = tensors_in(call)
        goes_to_a_card = (
            any(tensor.is_cuda for tensor in tensors) or getattr(kwargs.get("device"), "type", "") == "cuda"
        )
        schema = _schema_of(operator) if any(map(has_a_shadow, tensors)) and not goes_to_a_card else None
    if schema is None:
        return operator(*args, **kwargs)
    # Some of these, such as `reshape`, give a view or a copy, and only their parts tell which.
    if (decomposed := following_marks(operator.decompose, *args, **kwargs)) is not NotImplemented:
        return decomposed
    with on_host():
        if schema.is_view or schema.base in traits.LEFT_ALONE - {"_local_scalar_dense"} or "_like" in schema.base:
            return operator(*args, **kwargs)
        return compute_with_marks(schema, call, lambda made: operator(*made.args, **made.kwargs))


def compute_with_marks(schema: Schema, call: Call, compute: Compute) -> Any:
    """For a call whose outputs stay on the host."""
    trace = Trace(schema, call)
    result = trace.compute(forwards_a_call(compute))
    trace.mark(schema.written(call), result)
    return result


@cache
def _schema_of(operator: Any) -> Schema:
    described = schema_of(operator)
    return Schema(f"{described.name}.{described.overload_name}".rstrip("."))


def mark_what_no_group_wrote(schema: Schema, call: Call, result: torch.Tensor, origin: Origin) -> None:
    """A grouped product leaves the rows or columns after its last offset as they were allocated."""
    named = schema.named(call)
    left, right, offsets = named["self"], named["mat2"], named.get("offs")
    if offsets is not None and offsets.numel() and left.dim() != right.dim():
        rest = slice(int(offsets[-1]), None)
        unwritten = result[rest] if left.dim() == 2 else result[:, rest]
        set_marks(unwritten, torch.ones(unwritten.shape, dtype=torch.bool, device=CPU), origin)
