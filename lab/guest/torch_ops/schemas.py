"""What an operator's schema says about its arguments, and one call of that operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..device.host import CPU, is_among, map_tensors, tensors_in
from ..internals.torch_names import is_deterministic, schema_named, schema_of, sync_debug_mode, takes_numbers_as_tensors
from . import traits

_NUMBERS = (bool, int, float, complex)
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class Call(NamedTuple):
    """The arguments of one call, as the dispatcher passes them. It leaves out trailing defaults."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def map_tensors(self, function: Callable[[torch.Tensor], Any]) -> Call:
        return Call(map_tensors(function, self.args), map_tensors(function, self.kwargs) if self.kwargs else {})


class Schema:
    """The facts about one overload, such as `aten::add.Tensor`."""

    def __init__(self, name: str) -> None:
        namespace, _, self.name = name.partition("::")
        self.base, _, overload = self.name.partition(".")
        self.operator = getattr(getattr(getattr(torch.ops, namespace), self.base), overload or "default")
        arguments = schema_of(self.operator).arguments
        self.is_view = gives_a_view(schema_of(self.operator))
        self.names = [argument.name for argument in arguments]
        self.written_names = [
            argument.name
            for argument in arguments
            if (argument.alias_info and argument.alias_info.is_write) or argument.name in traits.UNANNOUNCED_OUTPUTS
        ]
        self._unread_names = [argument.name for argument in arguments if argument.is_out]
        self._unread_names += ["self"] if self.base in traits.OVERWRITING else []
        self.may_resize = any(name != "self" for name in self.written_names)
        self.is_random = torch.Tag.nondeterministic_seeded in self.operator.tags or "generator" in self.names
        self._depends_on_floats = self.is_random or self.base in ("arange", "range") or "upsample" in self.base
        needs_values = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(self.operator.tags)
        self.may_fetch_from_the_card = bool(needs_values) or self.base.startswith(traits.SOLVERS)
        self.is_a_copy = self.base in traits.COPIES
        self.takes_indices = any(name in traits.INDEX_ARGUMENTS for name in set(self.names) - set(self.written_names))
        self.takes_numbers_as_tensors = takes_numbers_as_tensors(self.base)
        self._tensor_positions = [index for index, argument in enumerate(arguments) if str(argument.type) == "Tensor"]

    def __str__(self) -> str:
        return str(self.operator).removesuffix(".default")

    def named(self, call: Call) -> dict[str, Any]:
        return dict(zip(self.names, call.args), **call.kwargs)

    def with_argument(self, call: Call, name: str, value: object) -> Call:
        """The call with one argument changed, if it has that argument."""
        if name in call.kwargs:
            return Call(call.args, {**call.kwargs, name: value})
        return Call(tuple(value if own == name else arg for own, arg in zip(self.names, call.args)), call.kwargs)

    def written(self, call: Call) -> list[torch.Tensor]:
        if not self.written_names:
            return []
        if not self.may_resize:
            return tensors_in(call.args[0])
        named = self.named(call)
        return tensors_in([named.get(name) for name in self.written_names])

    def read(self, call: Call) -> list[torch.Tensor]:
        return tensors_in([value for name, value in self.named(call).items() if name not in self._unread_names])

    def overwritten(self, call: Call) -> list[torch.Tensor]:
        """The tensors that are written in full, and not read."""
        return tensors_in([value for name, value in self.named(call).items() if name in self._unread_names])

    def outputs(self, call: Call, result: Any) -> list[torch.Tensor]:
        """The written arguments, and then the other results."""
        written = self.written(call)
        return [*written, *(tensor for tensor in tensors_in(result) if not is_among(tensor, written))]

    def addresses(self, call: Call) -> list[torch.Tensor]:
        """The indices that could be out of range. A mask cannot be, nor can those that pooling has made itself."""
        is_own = "pool" in self.base and "backward" in self.base
        return [] if is_own else [each for each in self.indices(call) if each.dtype not in (torch.bool, torch.uint8)]

    def indexed(self, call: Call) -> torch.Tensor | None:
        """The tensor of which it touches only what its indices choose. A mask may choose all of it."""
        return call.args[0] if self.base in traits.INDEXING and self.addresses(call) else None

    def signature(self, call: Call) -> object:
        """All that a call's errors and the layouts of its results depend on."""
        settings = is_deterministic(), sync_debug_mode(), torch.get_default_dtype()
        keywords = call.kwargs and (*call.kwargs, _describe(call.kwargs.values(), self._depends_on_floats))
        return _describe(call.args, self._depends_on_floats), keywords or None, settings

    def indices(self, call: Call) -> list[torch.Tensor]:
        """The tensors whose values choose which elements are read or written."""
        names = ("target", "targets") if self.base.startswith(traits.LOSSES_OF_CLASSES) else traits.INDEX_ARGUMENTS
        return tensors_in(
            [value for name, value in self.named(call).items() if name in names and name not in self.written_names]
        )

    def with_numbers_as_tensors(self, call: Call) -> Call:
        """In `x % 2` the number is a tensor, but it reaches Python as a number, and few operators take it back so."""
        args = call.args
        positions = [i for i in self._tensor_positions if i < len(args) and isinstance(args[i], _NUMBERS)]
        if not positions:
            return call
        partner = next((arg for arg in args if isinstance(arg, torch.Tensor)), None)
        args = tuple(_as_tensor(arg, partner) if i in positions else arg for i, arg in enumerate(args))
        return Call(args, call.kwargs)


def launches_kernels(name: str) -> bool:
    base, _, overload = name.partition(".")
    return base.removeprefix("aten::") not in traits.LEFT_ALONE and not gives_a_view(schema_named(base, overload))


def gives_a_view(schema: Any) -> bool:
    return any(result.alias_info and not result.alias_info.is_write for result in schema.returns)


def _as_tensor(number: complex, partner: torch.Tensor | None) -> torch.Tensor:
    """A tensor without dimensions that gives the same result type as the number would."""
    tensor = torch.as_tensor(number, dtype=_WIDEST[type(number)], device=CPU)
    if partner is None:
        return tensor
    wanted = torch.result_type(partner, number)
    return tensor if torch.result_type(partner, tensor) == wanted else tensor.to(wanted)


def _describe(values: Any, with_floats: bool) -> tuple[object, ...]:
    """Floats change at every training step, and matter to few operators."""
    description: list[object] = []
    for value in values:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            description.append((value.dtype, value.get_device(), value.shape, value.stride()))
        elif kind is list or kind is tuple:
            description.append(_describe(value, with_floats))
        elif kind is complex or kind is torch.Generator or (kind is float and not with_floats):
            description.append(kind)
        else:
            # The type tells True from 1.
            description.append((kind, value))
    return tuple(description)
