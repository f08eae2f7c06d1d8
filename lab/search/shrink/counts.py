"""Tells the sizes that a user chooses, such as tokens and batch, from those that a model fixes, such as its heads.

The evidence is what the code on the stack calls a size, and where the size lies in the call's tensors.
"""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from lab.guest.protocol.calls import Constant, Launched, Tensor
from lab.search.shrink.recipe import TARGET, Place, Recipe, chosen, integer_in
from lab.search.shrink.sizes import is_floating

Names = Sequence[tuple[str, int]]

# The first match decides, so that `tokens_per_page` and `head_len` are the model's.
_WORDS = (
    (None, r"stride|warps|stages|seed|tile|chunk|^block(_[a-z]+)?$|^b[a-z]$(?<!bs)"),
    ("heads", r"heads?$|heads_|head_(num|id|idx|count)"),
    ("channels", r"channel|hidden|feature|embed|dim(_|$)|dims$|d_model"),
    ("inner", r"head|col(umn)?s?(_|$)|width|vocab|class|expert|group|rank|top_?k|split|dstate|d_state|_per_"),
    ("inner", r"(page|block|row|state|window|kernel)_(size|len)"),
    ("pages", r"pages?(_|$)|slots?(_|$)|blocks$|cache_(size|lines)|pool"),
    ("tokens", r"token|seq_?len|seq(uence)?(_length)?$|c(on)?te?xt|time|frames|(^|_)(q|k|kv)_len"),
    ("batch", r"batch|^bsz?$|seqs|sequences|req(uest)?s?$"),
    ("rows", r"rows?(_|$)"),
)
_LETTERS = {
    "b": "batch",
    "m": "rows",
    "h": "heads",
    **dict.fromkeys("tls", "tokens"),
    **dict.fromkeys("cdegkv", "inner"),
}
# `HV` is a count of heads, but `Lk` may be the keys' tokens or their width.
_LETTER = re.compile(r"(?:(?:i|n|num|pid|cur|off)_)?([a-z])(?:(?<=[hd])(?:q|k|v|kv))?(?:_(?:q|k|v|qk|kv))?")
_COUNTS = ("pages", "tokens", "batch", "rows")
_WEIGHT = re.compile(r"(?!topk|rout|gat).*(weight|bias|embed|expert)|w\d*(_|$)|gamma|.*(cos|sin|freqs)(_|$)")


class Counts:
    """The sizes of one call, sorted into those that count data and the rest."""

    def __init__(self, recipe: Recipe, names: Names) -> None:
        self._recipe = recipe
        self._words: dict[int, list[str]] = {}
        given = [(each.name, number) for _, each in recipe.arguments() if (number := integer_in(each.value))]
        for name, number in (*given, *names):
            if word := _word_for(name):
                self._words.setdefault(number, []).append(word)
        tensors = [(place, each) for place, each in recipe.tensors() if each.shape and not recipe.sizes.packs(each)]
        self.data = [(place, tensor) for place, tensor in tensors if not _is_a_weight(place)] or tensors[:1]
        self._weights = [tensor for place, tensor in tensors if (place, tensor) not in self.data]
        self._floats = [tensor for _, tensor in self.data if is_floating(tensor)]
        self._innermost = {each.shape[_by_stride(each)[-1]] for each in self._floats if len(each.shape) > 1}

    def growing(self) -> list[int]:
        """List the sizes that count data, apart from those of pools, which `indices` finds."""
        sizes = self._recipe.sizes
        free = [size for size in sizes.names if size not in sizes.products and self._counts(size)]
        if packing := sizes.packing:
            return [packing.tokens, *(size for size in free if size not in (packing.tokens, packing.sequences))]
        return free

    def name_of(self, size: int) -> str | None:
        """A wrapper that flattens its batch has rows, so any other name says more."""
        words = self._words.get(size, [])
        return max(words, key=lambda word: (word != "rows", words.count(word)), default=None)

    def is_the_models(self, size: int) -> bool:
        return self._is_named(size, as_a_count=False) and not self._is_named(size, as_a_count=True)

    def _is_named(self, size: int, *, as_a_count: bool) -> bool:
        return any((word in _COUNTS) == as_a_count for word in self._words.get(size, ()))

    def _counts(self, size: int) -> bool:
        if self._is_in_a_weight(size) or not any(size in tensor.shape for _, tensor in self.data):
            return False
        if self._is_named(size, as_a_count=True) != self._is_named(size, as_a_count=False):
            return self._is_named(size, as_a_count=True)
        return any(size in self._usual_counts(tensor) for _, tensor in self.data)

    def _is_in_a_weight(self, size: int) -> bool:
        """A name may call a weight what has one row for each token, as the weights of chosen experts have."""
        is_outermost = size == outermost(self._first())
        return any(size in weight.shape[is_outermost:] for weight in self._weights) and not (
            self._is_named(size, as_a_count=True) and not self._is_named(size, as_a_count=False)
        )

    def _first(self) -> Tensor:
        return (self._floats or [tensor for _, tensor in self.data])[0]

    def _usual_counts(self, tensor: Tensor) -> list[int]:
        """Without a name, data has a batch outermost, features innermost, and tokens on the longest axis between."""
        first, lengths = self._first(), [tensor.shape[axis] for axis in _by_stride(tensor)]
        if not is_floating(tensor):
            return lengths[: 1 if self._floats else 2]
        # Keys and values are laid out as the queries are, but a matrix beside the data is a weight.
        is_like_the_first = len(lengths) == len(first.shape) > 2 and tensor.shape[-1] == first.shape[-1]
        if tensor != first and not is_like_the_first:
            return []
        between = lengths[1:-1]
        # A softmax calls the tokens its columns, so they may have names of both kinds.
        if tokens := [
            each for each in between if "tokens" in self._words.get(each, ()) and each not in self._innermost
        ]:
            return [*lengths[:1], max(tokens)]
        has_tokens = any(self.name_of(each) == "tokens" for each in lengths) or self._recipe.sizes.packing
        is_heads = any(self._recipe.sizes.names.get(each) == "heads" for each in between) and len(between) == 1
        unnamed = [each for each in between if not (self.is_the_models(each) or each in self._innermost)]
        return [*lengths[:1], *([max(unnamed)] if unnamed and not (has_tokens or is_heads) else [])]

    def tied(self) -> list[int]:
        """List the sizes that may count data on one axis, and by chance be the model's on another."""
        tied = []
        for size in self._recipe.sizes.names:
            as_a_count, as_the_models = (self._is_named(size, as_a_count=each) for each in (True, False))
            is_repeated = any(tensor.shape.count(size) > 1 for _, tensor in self.data)
            if as_a_count and as_the_models:
                is_a_feature = size in self._innermost or any(size in weight.shape for weight in self._weights)
                is_tied = is_repeated or (is_a_feature and any(outermost(each) == size for _, each in self.data))
            else:
                shape = self._first().shape
                is_further_in = any(size in each.shape and size != outermost(each) for each in self._floats)
                is_the_batch = size == shape[0] == outermost(self._first()) and (
                    is_repeated or (as_the_models and is_further_in)
                )
                # Three axes with heads have no room for tokens after the first.
                has_room = len(shape) > 3 or "heads" not in {
                    *map(self.name_of, shape),
                    *self._recipe.sizes.names.values(),
                }
                is_tied = not as_a_count and (is_the_batch or (has_room and size in shape[1:2] and size in shape[2:]))
            tied += [size] * is_tied
        return tied

    def is_a_square_of_tokens(self, size: int) -> bool:
        """Attention's scores have the tokens on two axes, which a softmax calls its rows and its columns."""
        is_in_a_weight = any(size in weight.shape for weight in self._weights)
        return "tokens" in self._words.get(size, ()) and self._first().shape[-2:] == [size, size] and not is_in_a_weight


def names_in(launches: list[Launched]) -> Names:
    """The job's name for a number counts only if the call's own code has none that says anything."""
    own = [pair for each in launches for pair in each.names if _word_for(pair[0])]
    known = {number for _, number in own}
    return list(dict.fromkeys([*own, *(pair for each in launches for pair in each.jobs_names if pair[1] not in known)]))


def with_own_length(recipe: Recipe, names: Names, size: int) -> tuple[Recipe, Names] | None:
    """Give the axes on which `size` counts data a length that no other size has. A batch of 1 gets one this way too."""
    data = [tensor for _, tensor in Counts(recipe, names).data]
    positions = [tensor.shape.index(size) for tensor in data if size in tensor.shape]
    is_packed = any(recipe.sizes.packs(tensor) for _, tensor in recipe.tensors())
    if not positions or (size == 1 and positions[0]) or (is_packed and size == 1):
        return None
    taken = {*recipe.sizes.names, *(number for _, number in names)}
    taken |= {integer_in(each.value) or 0 for _, each in recipe.arguments()}
    factor = next(each for each in itertools.count(2) if each * size not in taken)

    def longer(tensor: Tensor) -> Tensor:
        if tensor not in data or size not in tensor.shape[: positions[0] + 1]:
            return tensor
        is_a_vector = len(tensor.shape) == 1 and is_floating(tensor) and tensor != data[0]
        is_shared = size == 1 and tensor.shape[:2] == [1, 1] != data[0].shape[:2]
        return tensor if is_a_vector or is_shared else _repeated(tensor, tensor.shape.index(size), factor)

    counted = [(name, number) for name, number in names if number == size and _word_for(name) in _COUNTS]
    numbers = {
        place: Constant(factor * size) if _word_for(each.name) in _COUNTS else chosen(size)
        for place, each in recipe.arguments()
        if integer_in(each.value) == size > 1
    }
    changed = recipe.with_tensors(longer).with_values(dict(numbers))
    renamed = [*(pair for pair in names if pair not in counted), *((name, factor * size) for name, _ in counted)]
    remade = Recipe.of(changed.call, changed.outputs, changed.gradients)
    return (remade, renamed if counted else [*renamed, ("batch", factor * size)]) if remade else None


def outermost(tensor: Tensor) -> int:
    return next((tensor.shape[axis] for axis in _by_stride(tensor) if tensor.shape[axis] > 1), 1)


def _by_stride(tensor: Tensor) -> list[int]:
    """List the axes from the outermost in memory to the innermost. One that has no extent stays in its place."""
    axes = range(len(tensor.shape))
    spread = [axis for axis in axes if tensor.shape[axis] > 1 and tensor.strides[axis]]
    ordered = iter(sorted(spread, key=lambda axis: -tensor.strides[axis]))
    return [next(ordered) if axis in spread else axis for axis in axes]


def _repeated(tensor: Tensor, axis: int, factor: int) -> Tensor:
    own = tensor.strides[axis] if tensor.shape[axis] > 1 else tensor.storage
    strides = [stride * factor if stride > own else stride for stride in tensor.strides]
    shape = list(tensor.shape)
    shape[axis], strides[axis] = shape[axis] * factor, own
    values = tensor.values * factor if tensor.values and math.prod(tensor.shape[:axis]) == 1 else None
    return replace(tensor, shape=shape, strides=strides, storage=tensor.storage * (factor if own else 1), values=values)


def _is_a_weight(place: Place) -> bool:
    return place[0] == TARGET or _WEIGHT.match(place[-1].lower()) is not None


def _word_for(name: str) -> str | None:
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
    # In capitals, BS and BLOCK_SIZE are a kernel's tile, and not a batch or a page.
    if name == "BS" or name.startswith("BLOCK_"):
        return None
    for word, pattern in _WORDS:
        if re.search(pattern, plain) and plain != "block_size":
            return word
    letter = _LETTER.fullmatch(plain)
    return "inner" if plain == "block_size" else letter and _LETTERS.get(letter[1])
