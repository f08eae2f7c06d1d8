"""Finds which results of an operator depend on uninitialised elements, by computing it with other numbers there.

A result is marked only once two trials have given it different values. So masking such elements away is legal,
whichever operator does it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import reduce
from typing import Any, NamedTuple

import torch

from ..device.host import CPU, is_among, tensors_in
from ..device.launch import report_uninitialised
from ..device.marks import as_integers, marks_of
from ..internals.torch_names import has_memory
from ..memory.shadow import Origin
from . import traits
from .schemas import Call, Schema

Compute = Callable[[Call], Any]
_MODERATE_INTEGER = 30_000


class _Marked(NamedTuple):
    """An argument that has uninitialised elements."""

    tensor: torch.Tensor
    marks: torch.Tensor
    may_be_nan: bool
    position: int
    """Counts the different addresses among such arguments, so that `x - x` is zero in every trial."""


class Dependence(NamedTuple):
    result: Any
    marks: list[torch.Tensor]
    """For each written argument, and then each other result."""
    is_finite: bool
    """Whether no trial has turned a number into a NaN or an infinity."""


def _zeros(argument: _Marked) -> Any:
    return 0


def _nans_or_ones(argument: _Marked) -> Any:
    return math.nan if argument.may_be_nan else 1


def _random_numbers(argument: _Marked) -> Any:
    """Equal numbers would hide a dependence on their order, as of `argmax`, or on their difference."""
    dtype, generator = argument.tensor.dtype, torch.Generator().manual_seed(argument.position)
    numbers = torch.rand(argument.tensor.shape, dtype=torch.float32, device=CPU, generator=generator)
    if dtype is torch.bool:
        return numbers < 0.5
    return numbers * 8 if _is_float(dtype) else (numbers * min(_MODERATE_INTEGER, torch.iinfo(dtype).max)).long()


def _their_opposites(argument: _Marked) -> Any:
    numbers = _random_numbers(argument)
    return -numbers if numbers.is_floating_point() else ~numbers


def _extremes(argument: _Marked, *, starts_high: bool = True) -> Any:
    """The arguments take the greatest and the least value by turns."""
    dtype, is_high = argument.tensor.dtype, (argument.position % 2 == 0) == starts_high
    if dtype is torch.bool:
        return is_high
    greatest: float
    if not _is_float(dtype):
        # Its negative stands for the least integer, since the CPU would trap on dividing that by -1.
        greatest = min(torch.iinfo(dtype).max, torch.iinfo(torch.int64).max)
    elif argument.may_be_nan and dtype.itemsize > 1:
        greatest = math.inf
    else:
        # The product of two is still finite.
        greatest = torch.finfo(dtype).max ** 0.4
    return greatest if is_high else -greatest


def _other_extremes(argument: _Marked) -> Any:
    return _extremes(argument, starts_high=False)


# The mild ones come first, so that a number which decides a size is reported before it is huge.
_FILLS = (_nans_or_ones, _random_numbers, _their_opposites, _extremes, _other_extremes)


class Trials:
    """One call, some of whose arguments have uninitialised elements. `origins` has theirs, by each tensor's id."""

    def __init__(self, schema: Schema, call: Call, compute: Compute, origins: dict[int, Origin]) -> None:
        self._schema, self._call, self._compute, self._written = schema, call, compute, schema.written(call)
        tensors = [tensor for tensor in tensors_in(call) if id(tensor) in origins]
        addresses = list(dict.fromkeys(tensor.data_ptr() for tensor in tensors))
        self._marked = {
            id(each): _Marked(each, marks_of(each), not origins[id(each)].is_finite, addresses.index(each.data_ptr()))
            for each in tensors
        }
        self._is_pointwise = torch.Tag.pointwise in schema.operator.tags

    def run(self, origin: Origin) -> Dependence:
        """The call's own result is that with zeros."""
        try:
            result, outputs = self._try(_zeros)
        except Exception:
            if any(map(self._try_or_fail, _FILLS[:2])):
                report_uninitialised(f"whether {self._schema} fails depends on", origin)
            raise
        affected, is_finite = self._compare_with(result, outputs, origin)
        if self._written or self._schema.is_random:
            result = self._compute(self._call.map_tensors(lambda tensor: self._filled(tensor, _zeros, in_place=True)))
        return Dependence(result, affected, is_finite)

    def _compare_with(
        self, result: Any, outputs: list[torch.Tensor], origin: Origin
    ) -> tuple[list[torch.Tensor], bool]:
        schema, possible = self._schema, [self._lanes_in_reach(output) for output in outputs]
        if schema.base == "equal" and self._may_be_equal():
            report_uninitialised(f"what {schema} tells the host depends on", origin)
        if schema.base in traits.SEARCHING_FOR_VALUES:
            return possible, True
        affected, is_finite = [torch.zeros_like(lanes) for lanes in possible], True
        for fill in _FILLS:
            if (trial := self._try_or_fail(fill)) is None:
                if not outputs:
                    report_uninitialised(f"whether {schema} fails depends on", origin)
                return possible, False
            other_result, others = trial
            is_alike = [other.shape for other in others] == [output.shape for output in outputs]
            if not is_alike or (not outputs and other_result != result):
                report_uninitialised(f"what {schema} tells the host depends on", origin)
            for lanes, output, other in zip(affected, outputs, others):
                if has_memory(output):
                    differs = _differs(output, other, exactly=self._is_pointwise)
                    is_finite = is_finite and not (differs & ~_widened(other).isfinite()).any()
                    lanes |= differs
            is_complete = outputs and not any((reach & ~lanes).any() for reach, lanes in zip(possible, affected))
            if is_complete or (fill is _nans_or_ones and self._nans_show_everything(outputs)):
                break
        return affected, is_finite

    def _lanes_in_reach(self, output: torch.Tensor) -> torch.Tensor:
        """The elements of an output that could depend on a marked one at all."""
        marks = [argument.marks for argument in self._marked.values()]
        looks_up_each = self._schema.name.startswith("isin.Tensor") and [*self._marked] == [id(self._call.args[0])]
        if self._is_pointwise or looks_up_each:
            with suppress(RuntimeError):
                return reduce(torch.logical_or, marks).expand(output.shape).contiguous()
        return torch.ones(output.shape, dtype=torch.bool, device=CPU)

    def _nans_show_everything(self, outputs: list[torch.Tensor]) -> bool:
        """It spares the common operators of a padded batch four more trials."""
        return (
            self._schema.base.rstrip("_") in traits.PASSING_NANS_ON
            and all(argument.may_be_nan for argument in self._marked.values())
            and all(_is_float(output.dtype) and not _widened(output).isnan().any() for output in outputs)
        )

    def _may_be_equal(self) -> bool:
        one, other = self._call.args
        either = (argument.marks for argument in self._marked.values())
        return one.shape == other.shape and bool(reduce(torch.logical_or, either, one == other).all())

    def _try(self, fill: Callable[[_Marked], Any]) -> tuple[Any, list[torch.Tensor]]:
        """It changes neither an argument nor the generator."""
        call = self._call.map_tensors(lambda tensor: self._filled(tensor, fill))
        with torch.random.fork_rng(devices=[]) if self._schema.is_random else nullcontext():
            result = self._compute(call)
        return result, self._schema.outputs(call, result)

    def _try_or_fail(self, fill: Callable[[_Marked], Any]) -> tuple[Any, list[torch.Tensor]] | None:
        with suppress(Exception):
            return self._try(fill)
        return None

    def _filled(self, tensor: torch.Tensor, fill: Callable[[_Marked], Any], *, in_place: bool = False) -> torch.Tensor:
        argument, is_written = self._marked.get(id(tensor)), is_among(tensor, self._written)
        needs_a_copy = not in_place if is_written else argument is not None
        target = tensor.clone() if needs_a_copy else tensor
        if argument:
            # It goes through integers, since the CPU cannot fill every dtype.
            integers, marks = as_integers(target), argument.marks
            numbers = as_integers(torch.as_tensor(fill(argument), device=CPU).to(tensor.dtype))
            integers.copy_(torch.where(marks if integers.dim() == marks.dim() else marks[..., None], numbers, integers))
        return target


def _is_float(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """The CPU compares few of the narrow floats."""
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _differs(one: torch.Tensor, other: torch.Tensor, *, exactly: bool) -> torch.Tensor:
    if not _is_float(one.dtype):
        return as_integers(one) != as_integers(other)
    # A sum over several threads may round in another way each time.
    rtol, atol = (0, 0) if exactly else (2e-2, 1e-3)
    return ~torch.isclose(_widened(one), _widened(other), rtol=rtol, atol=atol, equal_nan=True)
