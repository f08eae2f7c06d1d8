"""Follows memory that was never written through torch's operators, and reports it where it starts to matter.

An operator that reads marked elements (see `contents.py`) is computed more than once, with other numbers in their
place. Whatever differs between those results depends on them, and is marked in turn. So masking them away is legal,
and it is a finding only when one reaches the host or is used as an index.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NoReturn

import torch

from ..frames import frame_at
from ..reporting import found
from .computing import compute
from .contents import INTEGERS, MARKABLE, MARKS, Origin, contents_of
from .host import quick_alias, tensors_in
from .schemas import Call, Schema

# These move elements as they are, marks included, if all their tensors have one dtype.
_MOVING = frozenset(
    {
        *("copy_", "_foreach_copy_", "cat", "_chunk_cat", "split_with_sizes_copy", "flip", "roll", "embedding"),
        *("index", "index_select", "index_copy", "index_copy_", "index_fill_", "_index_put_impl_", "gather"),
    }
)
# A NaN shows in most floats that are computed from it, but a comparison needs numbers on both sides.
_FLOATS_TRIED = (math.nan, 3e4, -3e4)


def require_written(tensor: torch.Tensor) -> None:
    """For a tensor whose values the host is about to read."""
    if origin := _origin_of_marks(tensor):
        _report("the host reads a value that comes from", origin)


def trace(schema: Schema, call: Call) -> Trace | None:
    """None unless the call reads a marked element."""
    marked = [(tensor, origin) for tensor in schema.read(call) if (origin := _origin_of_marks(tensor))]
    if not marked:
        return None
    indices = schema.indices(call)
    for tensor, origin in marked:
        if any(tensor is index for index in indices):
            _report(f"an index of {schema} comes from", origin)
    if not all(tensor.is_cuda for tensor in schema.written(call)):
        _report("the host reads a value that comes from", marked[0][1])
    data = [tensor for tensor in tensors_in(call) if not any(tensor is index for index in indices)]
    is_moving = schema.base in _MOVING and not schema.named(call).get("accumulate")
    only_moves = is_moving and len({tensor.dtype for tensor in data}) == 1
    return Trace(schema, marked[0][1], {tensor.data_ptr() for tensor, _ in marked}, only_moves=only_moves)


class Trace:
    """One call that reads marked elements. `compute` takes the CPU kernel's place, and `mark` follows it."""

    def __init__(self, schema: Schema, origin: Origin, addresses: set[int], *, only_moves: bool) -> None:
        self._schema, self._origin, self._addresses, self._only_moves = schema, origin, addresses, only_moves
        self._affected: list[torch.Tensor] = []

    def compute(self, schema: Schema, call: Call, is_accepted: bool) -> Any:
        if self._only_moves:
            return compute(schema, call, is_accepted)
        written = schema.written(call)

        def with_zeros(tensor: torch.Tensor) -> torch.Tensor:
            return self._filled(tensor, 0, in_place=any(tensor is other for other in written))

        def variant(number: float) -> tuple[Any, list[torch.Tensor]] | None:
            copy = call.map_tensors(lambda tensor: self._filled(tensor, number, in_place=False))
            copy = copy.map_tensors(
                lambda tensor: tensor.clone() if any(tensor is each for each in written) else tensor
            )
            # An operator that refuses such a number is affected everywhere.
            with suppress(Exception), torch.random.fork_rng(devices=[]):
                result = compute(schema, copy, is_accepted)
                return result, [*schema.written(copy), *tensors_in(result)]
            return None

        variants = [variant(_FLOATS_TRIED[0])]
        if not (variants[0] and variants[0][1] and all(tensor.is_floating_point() for tensor in variants[0][1])):
            variants += map(variant, _FLOATS_TRIED[1:])
        result = compute(schema, call.map_tensors(with_zeros), is_accepted)
        outputs = [*written, *tensors_in(result)]
        self._affected = [torch.full_like(output, None in variants, dtype=torch.bool) for output in outputs]
        for other_result, others in filter(None, variants):
            is_alike = [other.shape for other in others] == [output.shape for output in outputs]
            if not is_alike or (not outputs and other_result != result):
                _report(f"what {schema} tells the host depends on", self._origin)
            for affected, output, other in zip(self._affected, outputs, others):
                affected |= _differs(output, other)
        if None in variants and not outputs:
            _report(f"whether {schema} fails depends on", self._origin)
        return result

    def mark(self, written: list[torch.Tensor], result: Any) -> None:
        for index, tensor in enumerate([*written, *tensors_in(result)]):
            if not tensor.is_cuda or tensor.dtype not in MARKABLE or tensor.layout is not torch.strided:
                continue
            if not self._only_moves:
                if self._affected[index].shape != tensor.shape or not self._affected[index].any():
                    continue
                _as_integers(quick_alias(tensor)).masked_fill_(self._affected[index], MARKS[tensor.element_size()])
            contents_of(tensor).note_marks(self._origin, tensor.element_size())

    def _filled(self, tensor: torch.Tensor, number: float, *, in_place: bool) -> torch.Tensor:
        if tensor.data_ptr() not in self._addresses or tensor.dtype not in MARKABLE:
            return tensor
        marks = _marks_in(tensor)
        if not tensor.is_floating_point():
            number = 1 if math.isnan(number) else int(number)
        return tensor.masked_fill_(marks, number) if in_place else tensor.masked_fill(marks, number)


def _origin_of_marks(tensor: torch.Tensor) -> Origin | None:
    if not tensor.is_cuda or tensor.dtype not in MARKABLE or tensor.layout is not torch.strided:
        return None
    contents = contents_of(tensor)
    if contents.origin is None:
        return None
    storage = tensor.untyped_storage()
    contents.forget_origin_if_written(storage.data_ptr(), storage.nbytes())
    is_marked = contents.origin and storage.nbytes() and _marks_in(quick_alias(tensor)).any()
    return contents.origin if is_marked else None


def _as_integers(alias: torch.Tensor) -> torch.Tensor:
    return alias.resolve_neg().view(INTEGERS[alias.element_size()])


def _marks_in(alias: torch.Tensor) -> torch.Tensor:
    return _as_integers(alias).eq(MARKS[alias.element_size()])


def _differs(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if one.dtype not in MARKABLE or not one.is_floating_point():
        return one != other
    # The copies are aligned in another way, so their sums may round in another way.
    return ~torch.isclose(one, other, rtol=2e-2, atol=1e-3, equal_nan=True)


def _report(what: str, origin: Origin) -> NoReturn:
    allocation = frame_at(origin.file, origin.line, origin.function)
    found("uninitialised-read", f"{what} {origin.describe()}", inner_frames=[allocation])
