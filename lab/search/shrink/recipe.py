"""A captured call, with the changes that a search has made to it. `script.py` turns it into code."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from lab.guest.protocol.calls import Argument, Built, Call, Constant, Container, Opaque, Tensor, Value
from lab.search.shrink.sizes import Sizes

Place = tuple[str, ...]
"""The names that lead to an argument, through containers and constructors."""
TARGET = "<target>"


@dataclass(frozen=True)
class Reference:
    """A tensor's integers are indices into one of the sizes, or lengths along it. They keep to its far end."""

    size: int
    per_item: int = 1
    """How many indices one item of the size has, as a page has several slots."""
    is_a_length: bool = False
    turn: int = 0
    turns: int = 1


@dataclass(frozen=True)
class Recipe:
    """Tensors keep the shapes that they were captured with, and `sizes` says what each dimension is now."""

    call: Call
    outputs: list[str]
    gradients: dict[str, Tensor]
    """The gradient of each output. It is empty if there is no backward pass."""
    sizes: Sizes
    vocabulary: int | None
    """The model's vocabulary size, as it was captured."""
    reads_results: bool = False
    """Whether the script copies the results to the host, where uninitialised memory is detected."""
    references: dict[int, Reference] = field(default_factory=dict)
    """For `--grow`, by the identity of a tensor."""

    @classmethod
    def of(cls, call: Call, outputs: list[str], gradients: dict[str, Tensor]) -> Self | None:
        """Return None if the call needs a value that no script could make."""
        root = _without_opaque(_root(call))
        if not isinstance(root, Container):
            return None
        call = _with_root(call, root)
        given = [argument for place, argument in _walk(root, ()) if place[0] != TARGET]
        return cls(call, outputs, gradients, Sizes.of(given, call.grid), vocabulary_of(call))

    def arguments(self) -> list[tuple[Place, Argument]]:
        """List the arguments of the target's constructor and of the call, with all nested ones."""
        return list(_walk(_root(self.call), ()))

    def tensors(self) -> list[tuple[Place, Tensor]]:
        return [(place, each.value) for place, each in self.arguments() if isinstance(each.value, Tensor)]

    def at(self, place: Place) -> Value | None:
        return next((argument.value for each, argument in self.arguments() if each == place), None)

    def with_values(self, values: dict[Place, Value | None]) -> Self:
        """None leaves an argument out. Objects that are alike, such as a model's and a cache's config, stay alike."""
        objects = [(place, each.value) for place, each in self.arguments() if isinstance(each.value, Built)]
        for (one, built), (other, twin) in itertools.permutations(objects, 2):
            if built == twin:
                inside = {place: value for place, value in values.items() if place[: len(one)] == one and place != one}
                values = {**values, **{(*other, *place[len(one) :]): value for place, value in inside.items()}}
        root = _changed(_root(self.call), (), values)
        assert isinstance(root, Container)
        return replace(self, call=_with_root(self.call, root))

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.with_values({place: change(tensor) for place, tensor in self.tensors()})

    def with_tensor(self, new: Tensor) -> Self:
        """Replace a tensor in every place where it is passed."""
        return self.with_tensors(lambda tensor: new if tensor.identity == new.identity else tensor)

    def resized(self, sizes: Sizes) -> Self:
        return replace(self, sizes=sizes)

    def with_size(self, captured: int, length: int) -> Self:
        return self.resized(self.sizes.with_size(captured, length))


Test = Callable[[Recipe], bool]


def vocabulary_of(call: Call) -> int | None:
    for _, argument in _walk(call.target, ()):
        if argument.name == "vocab_size" and (size := integer_in(argument.value)):
            return size
    return None


def chosen(number: int) -> Constant:
    """Mark a number that the search has set. It is written as a literal, even if it equals one of the sizes."""
    return Constant(number, str(number))


def integer_in(value: Value | None) -> int | None:
    return value.value if isinstance(value, Constant) and type(value.value) is int else None


def _root(call: Call) -> Container:
    return Container("tuple", [Argument(TARGET, call.target, by_keyword=False), *call.arguments])


def _with_root(call: Call, root: Container) -> Call:
    return replace(call, target=root.items[0].value, arguments=root.items[1:])


def _children(value: Value) -> list[Argument]:
    return value.items if isinstance(value, Container) else value.arguments if isinstance(value, Built) else []


def _with_children(value: Value, children: list[Argument]) -> Value:
    if isinstance(value, Container):
        return replace(value, items=children)
    return replace(value, arguments=children) if isinstance(value, Built) else value


def _walk(value: Value, place: Place) -> Iterator[tuple[Place, Argument]]:
    for index, child in enumerate(_children(value)):
        own = (*place, child.name or str(index))
        yield own, child
        yield from _walk(child.value, own)


def _changed(value: Value, place: Place, values: dict[Place, Value | None]) -> Value:
    new: list[Value | None] = []
    for index, child in enumerate(_children(value)):
        own = (*place, child.name or str(index))
        new.append(values[own] if own in values else _changed(child.value, own, values))
    return _with_children(value, _keeping(_children(value), new))


def _without_opaque(value: Value) -> Value | None:
    new = [_without_opaque(child.value) for child in _children(value)]
    is_missed = any(each is None and not child.is_optional for child, each in zip(_children(value), new, strict=True))
    if is_missed or isinstance(value, Opaque):
        return None
    return _with_children(value, _keeping(_children(value), new))


def _keeping(arguments: list[Argument], values: list[Value | None]) -> list[Argument]:
    """Once an argument is left out, those after it must be named."""
    kept, has_gap = [], False
    for argument, value in zip(arguments, values, strict=True):
        has_gap |= value is None
        if value is not None:
            kept.append(replace(argument, value=value, by_keyword=argument.by_keyword or has_gap))
    return kept
