"""The dimensions of a call's tensors, and the rules by which they can change without making the call invalid.

Dimensions that were equal when the call was captured are one size, which is known by that captured length. A search
that broke such a tie, or the tie between packed lengths and their tokens, would cause an overrun of its own.
"""

import itertools
import math
import re
from dataclasses import dataclass, field, replace
from typing import Self

from lab.guest.protocol.calls import Argument, Constant, Tensor

# Kernels often take no smaller head or channel size.
SMALLEST_FEATURE = 16
TILE = re.compile(r"(?i:block|chunk|tile)|^B[A-Z]$")
_NOT_A_SIZE = re.compile(r"warps|stages|ctas|seed|axis|index|idx|rank")
_BOUNDARIES = re.compile(r"cu_|indptr|offsets|start_loc")
_OF_ATTENTION = re.compile(r"[qkvr]|(query|key|value)(_states)?")
# These are spare names for a weight's first axis, and for its other axes.
_SPARE = (("groups", "count"), ("inner", "width", "depth"))
_AXES = {
    1: ("length",),
    2: ("rows", "columns"),
    3: ("batch", "tokens", "channels"),
    4: ("batch", "channels", "height", "width"),
}


@dataclass(frozen=True)
class Packing:
    """Sequences that lie one after another on one axis, as `cu_seqlens` describes them."""

    boundaries: list[float]
    """The offsets, as they were captured."""
    lengths: tuple[int, ...]

    @property
    def tokens(self) -> int:
        return int(self.boundaries[-1])

    @property
    def sequences(self) -> int:
        return len(self.boundaries) - 1

    @property
    def captured_lengths(self) -> list[int]:
        return [int(end - start) for start, end in itertools.pairwise(self.boundaries)]

    @property
    def longest(self) -> int:
        return max(self.captured_lengths)


@dataclass(frozen=True)
class Sizes:
    """The sizes of a call. Each size is identified by the length that it was captured with."""

    names: dict[int, str]
    features: frozenset[int]
    """The sizes of a last axis, such as a head's size. The other sizes count things, such as tokens."""
    products: dict[int, tuple[int, int]]
    """The sizes that are the product of two others, as the rows of a flattened batch are."""
    steps: dict[int, int]
    """Each size must stay a multiple of its step."""
    families: list[tuple[int, ...]]
    """Sizes that may change only together, such as those of a fused projection and of its halves."""
    packing: Packing | None
    changed: dict[int, int] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)
    """For a shortened axis, this is the index of the first recorded value that is kept."""
    floors: dict[int, tuple[int, float]] = field(default_factory=dict)
    """A pool is at least as long as another size times a factor."""

    @classmethod
    def of(cls, arguments: list[Argument], grid: list[int] | None) -> Self:
        named = [(each.name, each.value) for each in arguments if isinstance(each.value, Tensor)]
        boundaries = [tensor for name, tensor in named if _are_boundaries(name, tensor)]
        named = [(name, tensor) for name, tensor in named if tensor not in boundaries]
        tensors = [tensor for _, tensor in named]
        lengths = {length for tensor in tensors for length in tensor.shape if length > 1}
        packing = _packing(boundaries, lengths)
        numbers = {each.name: each.value.value for each in arguments if isinstance(each.value, Constant)}
        integers = {name: value for name, value in numbers.items() if type(value) is int and value > 1}
        features = frozenset(filter(lambda length: _is_a_feature(length, tensors), lengths))
        fixed = {packing.tokens, packing.sequences} if packing else set()
        products = {whole: parts for whole, parts in _products(tensors).items() if whole not in fixed}
        steps = {length: _step(length, integers, is_feature=length in features) for length in lengths}
        # Boundaries that are not understood hold only for the lengths that they were captured with.
        free = (features if boundaries and not packing else lengths) - fixed - products.keys()
        names = _names(named, packing, integers if grid else {})
        families = _families([length for length in names if length in free], features, tensors)
        return cls(names, features, products, steps, families, packing)

    def now(self, captured: int) -> int:
        if self.packing and captured in self.names:
            if captured == self.packing.tokens:
                return sum(self.packing.lengths)
            if captured == self.packing.sequences:
                return len(self.packing.lengths)
        if captured in self.products:
            return math.prod(map(self.now, self.products[captured]))
        other, factor = self.floors.get(captured, (0, 0))
        return max(self.changed.get(captured, captured), math.ceil(self.now(other) * factor) if other else 0)

    def shape_of(self, tensor: Tensor) -> list[int]:
        if self.packing and self.packs(tensor):
            return [len(self.packing.lengths) + 1]
        return [*map(self.now, tensor.shape)]

    def extent_of(self, tensor: Tensor) -> int:
        """Count the elements that a tensor spans. A slice of a wider projection spans more than it has."""
        count = math.prod(tensor.shape)
        span = max(
            (length * stride for length, stride in zip(tensor.shape, tensor.strides, strict=True) if length > 1),
            default=1,
        )
        return math.prod(self.shape_of(tensor)) * max(span, count) // count if count else 0

    def packs(self, tensor: Tensor) -> bool:
        return self.packing is not None and tensor.values == self.packing.boundaries and len(tensor.shape) == 1

    def has_other_boundaries(self, arguments: list[Argument]) -> bool:
        """Whether the call has boundaries of sequences that are not understood, and so cannot follow their tokens."""
        tensors = ((each.name, each.value) for each in arguments if isinstance(each.value, Tensor))
        return not self.packing and any(_are_boundaries(name, tensor) for name, tensor in tensors)

    def is_followed_by(self, name: str, number: int) -> bool:
        """Whether an integer argument is one of the sizes, and not equal to one by chance."""
        is_an_axis = name == "dim" and number < SMALLEST_FEATURE
        is_a_tile = TILE.search(name) and not name.endswith("blocks")
        return number in self.names and not (is_a_tile or _NOT_A_SIZE.search(name) or is_an_axis)

    def builds(self, name: str, number: int) -> bool:
        """Whether a constructor's argument is one of the sizes. A module is built for its features, not its tokens."""
        is_inner = re.search(r"vocab|intermediate|layers?$|heads?$", name) is not None
        return self.is_followed_by(name, number) and not is_inner and (number in self.features or "channel" in name)

    def with_size(self, captured: int, length: int, *, keeps_the_end: bool = False) -> Self:
        if self.packing and captured == self.packing.tokens:
            if length > captured:
                # The first sequence grows, so that the others start late.
                _, *others = self.packing.lengths
                return self.with_lengths((length - sum(others), *others))
            *others, _ = self.packing.lengths
            return self.with_lengths((*others, length - sum(others)))
        start = self.starts.get(captured, 0) + (self.now(captured) - length if keeps_the_end else 0)
        return replace(self, changed={**self.changed, captured: length}, starts={**self.starts, captured: start})

    def with_lengths(self, lengths: tuple[int, ...]) -> Self:
        assert self.packing is not None
        return replace(self, packing=replace(self.packing, lengths=lengths))


def is_floating(tensor: Tensor) -> bool:
    return "float" in tensor.dtype or "complex" in tensor.dtype


def _are_boundaries(name: str, tensor: Tensor) -> bool:
    values = tensor.values
    if not values or len(tensor.shape) != 1 or is_floating(tensor) or values[0] != 0 or values != sorted(values):
        return False
    is_irregular = len(values) > 2 and values[-1] > 2 * len(values)
    return values[-1] > 1 and (_BOUNDARIES.search(name) is not None or is_irregular)


def _packing(boundaries: list[Tensor], lengths: set[int]) -> Packing | None:
    values = boundaries[0].values if boundaries else None
    if values is None or values[-1] not in lengths or any(other.values != values for other in boundaries):
        return None
    packing = Packing(values, tuple(int(end - start) for start, end in itertools.pairwise(values)))
    return packing if packing.tokens != packing.sequences else None


def _is_a_feature(length: int, tensors: list[Tensor]) -> bool:
    """A gate of the shape (batch, tokens, heads) does not make `heads` one, as the queries have an axis after it."""
    shapes = [tensor.shape for tensor in tensors if is_floating(tensor) and len(tensor.shape) > 1]
    last_in = max((len(shape) for shape in shapes if shape[-1] == length), default=0)
    return last_in > 0 and not any(length in shape[:-1] and len(shape) > last_in for shape in shapes)


def _products(tensors: list[Tensor]) -> dict[int, tuple[int, int]]:
    lengths = {length for tensor in tensors for length in tensor.shape}
    products: dict[int, tuple[int, int]] = {}
    for tensor in tensors:
        for one, other in itertools.pairwise(tensor.shape):
            # A flattened axis takes the place of the two, so no tensor has it together with either.
            beside = {length for each in tensors if one * other in each.shape for length in each.shape}
            if min(one, other) > 1 and one * other in lengths and not beside & {one, other}:
                products.setdefault(one * other, (one, other))
    return products


def _step(length: int, integers: dict[str, int], *, is_feature: bool) -> int:
    tiles = [tile for name, tile in integers.items() if TILE.search(name) and length % tile == 0]
    return max([*tiles, 8 if is_feature and length % 8 == 0 else 1])


def _families(free: list[int], features: frozenset[int], tensors: list[Tensor]) -> list[tuple[int, ...]]:
    # The first tensor's leading axes count the data, so they are twice another size only by chance.
    counts = set(next((tensor.shape[:-1] for tensor in tensors if is_floating(tensor)), ())) - features
    families = {length: {length} for length in free}
    for small, large in itertools.combinations(sorted(set(free) - counts), 2):
        if large in (2 * small, 3 * small) and small >= SMALLEST_FEATURE and features & {small, large}:
            joined = families[small] | families[large]
            families |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(tuple(sorted(families[length])) for length in free))


def _names(named: list[tuple[str, Tensor]], packing: Packing | None, integers: dict[str, int]) -> dict[int, str]:
    """Name the sizes, in the order in which the tensors have them."""
    names = {packing.tokens: "tokens", packing.sequences: "sequences"} if packing else {}
    for name, number in integers.items():
        if not (TILE.search(name) or _NOT_A_SIZE.search(name) or "stride" in name):
            names.setdefault(number, name)
    # After the first tensor, a size is best named after the simplest one that has it.
    for position, (name, tensor) in enumerate([*named[:1], *sorted(named[1:], key=_plainness)]):
        plain = _AXES.get(len(tensor.shape)) or [f"size_{axis}" for axis in range(len(tensor.shape))]
        usual = _usual_axes(name, tensor) or (plain if position == 0 else None)
        for axis, length in enumerate(tensor.shape):
            spare = (each for each in _SPARE[axis > 0] if each not in names.values())
            own = f"{name or 'item'}_{plain[axis]}" if len(plain) < 3 else next(spare, f"{name}_size_{axis}")
            names.setdefault(length, usual[axis] if usual and usual[axis] not in names.values() else own)
    lengths = dict.fromkeys(length for _, tensor in named for length in tensor.shape if length > 1)
    unique: dict[int, str] = {}
    for length in lengths:
        unique[length] = names[length] + (f"_{len(unique)}" if names[length] in unique.values() else "")
    return unique


def _plainness(named: tuple[str, Tensor]) -> tuple[bool, int]:
    return _usual_axes(*named) is None, len(named[1].shape)


def _usual_axes(name: str, tensor: Tensor) -> tuple[str, ...] | None:
    shape = tensor.shape
    if _OF_ATTENTION.fullmatch(name) and len(shape) == 3:
        return "tokens", "heads", "head_size"
    if _OF_ATTENTION.fullmatch(name) and len(shape) == 4:
        middle = ("heads", "tokens") if shape[2] > 128 >= shape[1] else ("tokens", "heads")
        return "batch", *middle, "head_size"
    return ("batch", "tokens") if name in ("input_ids", "inputs") and len(shape) == 2 else None
