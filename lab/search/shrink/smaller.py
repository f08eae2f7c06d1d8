"""The moves that make a recipe smaller. A move is kept only if the script still fails in the very same way."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from lab.guest.protocol.calls import Argument, Container, Tensor, Value
from lab.search.shrink.launch_code import is_grid_explained
from lab.search.shrink.numbers import SMALLEST_REFUSED, numbers_in, with_round_numbers
from lab.search.shrink.recipe import TARGET, Place, Recipe, Test, chosen, integer_in
from lab.search.shrink.sizes import SMALLEST_FEATURE, is_floating
from lab.search.shrink.strings import with_stand_ins
from lab.search.shrink.tensor_code import is_counting, kept_positions, made_contiguous
from lab.search.strategies.reducing import lowest, needed

MOST_ROUNDS = 3
# Up to this many different integers are a pattern, such as offsets or an image's placeholder. More are the user's data.
MOST_DISTINCT_VALUES = 8
_TOKENS = re.compile(r"ids$|label|target|token|^_?input$")
_LAYERS = re.compile(r"(^n|^num|coder)_\w*layers?$|^depth$")
_COUNT = re.compile(r"(heads?|experts)$")
_WIDTH = re.compile(r"(hidden|intermediate|vocab)_size$|_dim$|_features$|^(n_embd|d_model|d_ff)$")
_WEIGHTY = re.compile(r"(hidden|intermediate|vocab)_size$")
_ATTENTION_HEADS = re.compile(r"^num_(attention_)?heads$")
_PADDING = re.compile(r"^pad_token_id$")
_NARROW_WIDTH = 1024


class Shrinker:
    """Shrinks a recipe step by step. `best` is the smallest one so far, and it always fails."""

    def __init__(self, recipe: Recipe, fails: Test, on_better: Callable[[Recipe], None] = lambda _: None) -> None:
        self.best, self._fails, self._on_better = recipe, fails, on_better

    def shrink(self, *, keeps_sizes: bool) -> None:
        """Sizes come early, as they make every later trial quick."""
        for _ in range(MOST_ROUNDS):
            before = self.best
            self._fewer_layers()
            if not keeps_sizes and is_grid_explained(self.best):
                self._fewer_sequences()
                self._smaller_sizes()
            self._plainer_call()
            self._fewer_arguments()
            self._plainer_tensors()
            if not keeps_sizes:
                self._smaller_modules()
            if keeps_sizes or self.best == before:
                break
        self.plainer_data()

    def plainer_data(self) -> None:
        """Takes out those of the job's strings and large integers that the failure does not need."""
        for text in self.best.call.users_strings:
            self._try(with_stand_ins(self.best, [text]))
        with_round_numbers(self.best, self._try)

    def _try(self, candidate: Recipe) -> bool:
        if candidate == self.best:
            return True
        if not self._fails(candidate):
            return False
        self.best = candidate
        self._on_better(candidate)
        return True

    def _fewer_layers(self) -> None:
        for place, count in _settings(self.best, _LAYERS):
            start = self.best
            if not any(self._try(_with_layers(start, place, [layer])) for layer in _one_of_each_kind(start, place)):
                lowest(partial(self._try_first_layers, start, place), 2, count, (2, 4))

    def _try_first_layers(self, start: Recipe, place: Place, count: int) -> bool:
        return self._try(_with_layers(start, place, list(range(count))))

    def _fewer_sequences(self) -> None:
        def fails_with(lengths: list[int]) -> bool:
            return sum(lengths) > 0 and self._try(self.best.resized(self.best.sizes.with_lengths(tuple(lengths))))

        def fails_at(index: int, length: int) -> bool:
            return fails_with([*lengths[:index], length, *lengths[index + 1 :]])

        if packing := self.best.sizes.packing:
            lengths = needed(fails_with, packing.lengths)
            for index in reversed(range(1, len(lengths))):
                joined = [*lengths[: index - 1], sum(lengths[index - 1 : index + 1]), *lengths[index + 1 :]]
                if fails_with(joined):
                    lengths = joined
            for index, length in enumerate(lengths):
                lengths[index] = lowest(partial(fails_at, index), 1, length, _guesses(length, 1))

    def _smaller_sizes(self) -> None:
        for family in self.best.sizes.families:
            self._shrink_family(family)

    def _shrink_family(self, family: tuple[int, ...]) -> None:
        start, smallest = self.best, family[0]
        sizes, step = start.sizes, start.sizes.steps[smallest]
        has_values = any(tensor.values and smallest in tensor.shape for _, tensor in start.tensors())

        def fails_at(steps: int) -> bool:
            for keeps_the_end in (False, True) if has_values else (False,):
                resized = sizes
                for member in family:
                    resized = resized.with_size(member, steps * step * member // smallest, keeps_the_end=keeps_the_end)
                if self._try(start.resized(resized)):
                    return True
            return False

        least = math.ceil((SMALLEST_FEATURE if sizes.features & set(family) else 1) / step)
        steps = sizes.now(smallest) // step
        lowest(fails_at, least, steps, _guesses(steps, least))

    def _plainer_call(self) -> None:
        self._try(replace(self.best, gradients={}))
        for path in self.best.gradients:
            self._try(replace(self.best, gradients={path: self.best.gradients[path]}))
            if path not in self.best.gradients or len(self.best.gradients) == 1:
                break
        plain = {path: made_contiguous(tensor) for path, tensor in self.best.gradients.items()}
        self._try(replace(self.best, gradients=plain))
        if not self.best.gradients:
            self._try(self.best.with_tensors(lambda tensor: replace(tensor, requires_grad=False)))
        self._try(replace(self.best, call=replace(self.best.call, autocast=None)))
        self._try(replace(self.best, call=replace(self.best.call, grad_enabled=True)))
        if self.best.reads_results and len(outputs := self.best.outputs) > 1:
            any(self._try(replace(self.best, outputs=[output])) for output in outputs)

    def _fewer_arguments(self) -> None:
        start = self.best
        optional = [place for place, argument in start.arguments() if argument.is_optional]
        if start.call.method == "apply":
            # `apply` takes no keywords, so only its last arguments can go.
            for place in reversed([place for place in optional if len(place) == 1]):
                if not self._try(self.best.with_values({place: None})):
                    break
            return
        needed(lambda kept: self._try(start.with_values({p: None for p in optional if p not in kept})), optional)

    def _plainer_tensors(self) -> None:
        self._try(self.best.with_tensors(made_contiguous))
        for place, _ in self.best.tensors():
            self._try(self.best.with_tensor(made_contiguous(self._tensor_at(place))))
            if _is_data(place, self._tensor_at(place), self.best):
                self._replace_values(place)

    def _replace_values(self, place: Place) -> None:
        tensor = self._tensor_at(place)
        assert tensor.values is not None
        if any(self._try(self.best.with_tensor(drawn)) for drawn in _drawn_afresh(place, tensor, self.best)):
            return
        values = tensor.values

        def fails_keeping(positions: list[int]) -> bool:
            kept = set(positions)
            plain = [value if position in kept else 0 for position, value in enumerate(values)]
            # Indexes keep their captured range, which tells what they index.
            bounds: list[float] | None = tensor.bounds if any(plain) else [0, 0]
            return self._try(self.best.with_tensor(replace(tensor, values=plain, bounds=bounds)))

        positions = [position for position in kept_positions(tensor, self.best) if values[position]]
        groups: dict[object, list[int]] = {}
        for position in positions:
            groups.setdefault(repr(values[position]), []).append(position)
        # Equal values go together first, since a model may count its placeholders.
        kept = needed(lambda some: fails_keeping([p for group in some for p in group]), list(groups.values()))
        needed(fails_keeping, sorted(position for group in kept for position in group), most_trials=16)

    def _smaller_modules(self) -> None:
        for pattern, least, step in ((_COUNT, 1, 1), (_WIDTH, SMALLEST_FEATURE, SMALLEST_FEATURE)):
            # Key heads must divide the heads, so they go first.
            for place, number in sorted(_settings(self.best, pattern), key=lambda setting: setting[1]):
                smaller = (least * 2**power for power in range(number.bit_length()) if least * 2**power < number)
                any(self._try(self.best.with_values({place: chosen(n)})) for n in smaller if n % step == 0)

    def _tensor_at(self, place: Place) -> Tensor:
        tensor = self.best.at(place)
        assert isinstance(tensor, Tensor)
        return tensor


def first_tries(recipe: Recipe) -> Iterator[Recipe]:
    """A whole model may be too large to build here, so a narrow one with few layers comes first."""
    cut = recipe
    for place, _ in _settings(recipe, _LAYERS):
        cut = _with_layers(cut, place, _one_of_each_kind(recipe, place))
    if any(width > _NARROW_WIDTH for _, width in _settings(cut, _WIDTH)) and recipe.call.level == "model":
        yield _narrowed(cut)
    yield cut
    yield recipe
    if not recipe.gradients:
        # The script's tensors are leaves, which a call may not change in place if they want a gradient.
        yield recipe.with_tensors(lambda tensor: replace(tensor, requires_grad=False))


def _narrowed(recipe: Recipe) -> Recipe:
    """Reduce the widths that hold nearly all of a model's weights. Its heads stay, since kernels depend on them."""
    heads = {place[:-1]: count for place, count in _settings(recipe, _ATTENTION_HEADS)}
    values: dict[Place, Value | None] = {}
    for place, width in _settings(recipe, _WEIGHTY):
        least = SMALLEST_FEATURE * heads.get(place[:-1], 1) if place[-1] == "hidden_size" else SMALLEST_FEATURE
        values[place] = chosen(min(width, _NARROW_WIDTH if place[-1] == "vocab_size" else least))
    # An embedding refuses a padding token that it has no row for.
    values |= {place: chosen(0) for place, token in _settings(recipe, _PADDING) if token >= _NARROW_WIDTH}
    return recipe.with_values(values)


def with_threshold(recipe: Recipe, size: int, fails: Test, least: int = 1) -> Recipe:
    """Resize the recipe to the smallest length of one size at which an offset wraps or a grid is too large."""
    sizes, step = recipe.sizes, recipe.sizes.steps[size]
    now = sizes.now(size)
    # It is usually where a tensor reaches 2**31 elements, or else at a power of two.
    counts = [sizes.extent_of(tensor) for _, tensor in recipe.tensors() if tensor.shape.count(size) == 1]
    likely = [2**31 * now // count for count in counts if count > 2**31] or [1 << (now.bit_length() - 1)]
    guesses = [length // step + offset for length in (65_535, *likely) for offset in (0, 1, 2)]

    def at(steps: int) -> Recipe:
        return recipe.with_size(size, steps * step)

    return at(lowest(lambda steps: fails(at(steps)), math.ceil(least / step), now // step, guesses))


def real_values_in(recipe: Recipe) -> list[str]:
    """List the arguments that hold the user's data."""
    names = []
    for place, tensor in recipe.tensors():
        if tensor.values and not is_counting(tensor) and not recipe.sizes.packs(tensor):
            kept = {tensor.values[position] for position in kept_positions(tensor, recipe)}
            if is_floating(tensor):
                is_real = any(value and math.isfinite(value) for value in kept)
            else:
                is_real = len(kept) > MOST_DISTINCT_VALUES
            names += [place[-1]] if is_real else []
    # Token ids may also come as a list.
    names += [name for name, count in Counter(numbers_in(recipe).values()).items() if count > MOST_DISTINCT_VALUES]
    return list(dict.fromkeys([*names, *numbers_in(recipe, SMALLEST_REFUSED).values()]))


def _is_data(place: Place, tensor: Tensor, recipe: Recipe) -> bool:
    if not tensor.values or is_counting(tensor) or recipe.sizes.packs(tensor):
        return False
    return is_floating(tensor) or _TOKENS.search(place[-1]) is not None or place[-1] in real_values_in(recipe)


def _drawn_afresh(place: Place, tensor: Tensor, recipe: Recipe) -> Iterator[Tensor]:
    assert tensor.bounds is not None
    low, high = tensor.bounds
    if is_floating(tensor):
        yield from (replace(tensor, values=None, bounds=bounds) for bounds in (None, tensor.bounds))
        return
    tables = [length for length in (*recipe.sizes.names, recipe.vocabulary or 0) if length not in tensor.shape]
    # Where some indexes are out of range, drawn ones would be out of range for another reason.
    if low < max(tables, default=0) <= high:
        return
    if _TOKENS.search(place[-1]):
        # Even the highest id is one of the user's tokens.
        low, high = 0, 2 ** max(int(high).bit_length() - 1, 1) - 1
    yield replace(tensor, values=None, bounds=[low, min(high, tensor.bounds[1])])


def _guesses(length: int, least: int) -> list[int]:
    """Propose the smallest lengths, and those that leave the same remainder by a usual block size."""
    remainders = [length % block + more for block in (16, 64) for more in (0, block)]
    return [least, least + 1, least + 2, *(guess for guess in remainders if guess >= least)]


def _settings(recipe: Recipe, pattern: re.Pattern[str]) -> list[tuple[Place, int]]:
    """List the integers that a module is built with, apart from those that follow a tensor's size."""
    return [
        (place, number)
        for place, argument in recipe.arguments()
        if len(place) > 1 and (place[0] == TARGET or "config" in place) and pattern.search(argument.name)
        if (number := integer_in(argument.value))
        if argument.value == chosen(number) or not recipe.sizes.builds(argument.name, number)
    ]


def _for_each_layer(recipe: Recipe, count_at: Place) -> dict[Place, list[Argument]]:
    """Find the lists that stand beside the number of layers and have one item for each layer."""
    return {
        place: argument.value.items
        for place, argument in recipe.arguments()
        if place[:-1] == count_at[:-1] and isinstance(argument.value, Container) and "layer" in argument.name
        if len(argument.value.items) == integer_in(recipe.at(count_at))
    }


def _one_of_each_kind(recipe: Recipe, count_at: Place) -> list[int]:
    lists = _for_each_layer(recipe, count_at).values()
    kinds = [repr([items[layer] for items in lists]) for layer in range(integer_in(recipe.at(count_at)) or 0)]
    return [kinds.index(kind) for kind in dict.fromkeys(kinds)]


def _with_layers(recipe: Recipe, count_at: Place, layers: list[int]) -> Recipe:
    values: dict[Place, Value | None] = {count_at: chosen(len(layers))}
    for place, items in _for_each_layer(recipe, count_at).items():
        values[place] = Container("list", [items[layer] for layer in layers])
    return recipe.with_values(values)
