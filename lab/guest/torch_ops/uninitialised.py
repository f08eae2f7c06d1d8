"""Follows uninitialised memory through torch's operators, and reports it where it is used.

An operator that only moves elements is applied to their shadows too. Any other that reads marked elements is computed
more than once, with other numbers in their place. Whatever differs between those results depends on them, and is
marked in turn. So copying them and masking them away is legal. It is a finding when one decides an index, a shape or
a number that the host gets.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import torch

from ..device.host import CPU, is_among, tensors_in
from ..device.launch import report_uninitialised
from ..device.marks import (
    INTEGERS,
    WRITTEN,
    as_integers,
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
from .schemas import Call, Schema

Compute = Callable[[Call], Any]

# A NaN shows in most floats that are computed from it, but a comparison needs numbers on both sides.
_NUMBERS_TRIED = (math.nan, 3e4, -3e4)


class Trace:
    """The marks of one call with CPU tensors. `compute` runs the operator, and `mark` then marks its outputs."""

    def __init__(self, schema: Schema, call: Call) -> None:
        self._schema, self._call = schema, call
        self._marked = {
            id(tensor): origin
            for tensor in filter(has_memory, schema.read(call))
            if (origin := origin_of_marks(tensor))
        }
        # What is stored in a partly written tensor says more than that tensor's own origin.
        stored = [origin for key, origin in self._marked.items() if key not in map(id, schema.written(call))]
        self._origin: Any = next(iter(stored or self._marked.values()), None)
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
        self._origin = self._origin._replace(is_computed=True)
        return self._compute_and_compare(compute)

    def mark(self, written: list[torch.Tensor], result: Any) -> None:
        """These are the call's own outputs, or the tensors on the card that they have been copied to."""
        outputs = [*written, *(tensor for tensor in tensors_in(result) if not is_among(tensor, written))]
        if self._marks is None:
            for tensor in filter(has_memory, outputs):
                mark_written(tensor)
        for tensor, marks in zip(outputs, self._marks or ()):
            if marks is not None and has_memory(tensor) and marks.shape == tensor.shape:
                set_marks(tensor, marks, self._origin)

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

    def _compute_and_compare(self, compute: Compute) -> Any:
        schema, call = self._schema, self._call
        written = schema.written(call)
        marks = {id(tensor): marks_of(tensor) for tensor in tensors_in(call) if id(tensor) in self._marked}

        def filled(tensor: torch.Tensor, number: float, *, in_place: bool = False) -> torch.Tensor:
            if id(tensor) not in marks:
                return tensor.clone() if is_among(tensor, written) and not in_place else tensor
            target = tensor if in_place else tensor.clone()
            _fill(target, marks[id(tensor)], number)
            return target

        def variant(number: float) -> tuple[Any, list[torch.Tensor]] | None:
            copy = call.map_tensors(lambda tensor: filled(tensor, number))
            # An operator that refuses such a number is affected everywhere.
            with suppress(Exception), torch.random.fork_rng(devices=[]):
                result = compute(copy)
                return result, schema.outputs(copy, result)
            return None

        variants = [variant(_NUMBERS_TRIED[0])]
        if not (variants[0] and variants[0][1] and all(tensor.is_floating_point() for tensor in variants[0][1])):
            variants += map(variant, _NUMBERS_TRIED[1:])
        result = compute(call.map_tensors(lambda tensor: filled(tensor, 0, in_place=is_among(tensor, written))))
        outputs = schema.outputs(call, result)
        affected = [torch.full(output.shape, None in variants, device=CPU) for output in outputs]
        for other_result, others in filter(None, variants):
            is_alike = [other.shape for other in others] == [output.shape for output in outputs]
            if not is_alike or (not outputs and other_result != result):
                report_uninitialised(f"what {schema} tells the host depends on", self._origin)
            for lanes, output, other in zip(affected, outputs, others):
                lanes |= _differs(output, other) if has_memory(output) else False
        if schema.base in traits.TESTS_OF_EQUALITY and (outputs or call.args[0].shape == call.args[1].shape):
            # No number that was tried need be the one that is asked for.
            either = reduce(torch.logical_or, marks.values())
            affected = [lanes | either for lanes in affected]
            if not outputs and _may_be_equal(call.args[0], call.args[1], either):
                report_uninitialised(f"what {schema} tells the host depends on", self._origin)
        if None in variants and not outputs:
            report_uninitialised(f"whether {schema} fails depends on", self._origin)
        self._marks = list(affected)
        return result


def _fill(tensor: torch.Tensor, marks: torch.Tensor, number: float) -> None:
    """It goes through integers, since the CPU cannot fill every dtype."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        number = 1 if math.isnan(number) else int(number)
    integers = as_integers(tensor)
    pattern = as_integers(torch.as_tensor(number, device=CPU).to(tensor.dtype))
    integers.copy_(torch.where(marks if integers.dim() == marks.dim() else marks[..., None], pattern, integers))


def _may_be_equal(one: torch.Tensor, other: torch.Tensor, marks: torch.Tensor) -> bool:
    return bool(((one == other) | marks).all())


def _differs(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if not (one.is_floating_point() or one.is_complex()):
        return as_integers(one) != as_integers(other)
    # The copies are aligned in another way, so their sums may round in another way.
    wide = torch.complex128 if one.is_complex() else torch.float64 if one.dtype is torch.float64 else torch.float32
    return ~torch.isclose(one.to(wide), other.to(wide), rtol=2e-2, atol=1e-3, equal_nan=True)


def has_a_shadow(tensor: torch.Tensor) -> bool:
    allocation = known_allocation_of(tensor) if type(tensor) is torch.Tensor and has_memory(tensor) else None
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
        trace = Trace(schema, call)
        result = trace.compute(forwards_a_call(lambda made: operator(*made.args, **made.kwargs)))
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
