"""Replaces the job's large integers, any of which may be an id, a date or an account, with round ones."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from lab.guest.protocol.calls import Constant, Tensor, Value
from lab.search.shrink.recipe import TARGET, Place, Recipe, Test, chosen, integer_in
from lab.search.shrink.script import code_of
from lab.search.shrink.sizes import is_floating

# A smaller integer says little about anyone.
SMALLEST_REPLACED = 1_000
# A failure may need an exact token, such as an image's placeholder. No vocabulary is this large.
SMALLEST_REFUSED = 1_000_000
# Each number costs a few trials.
_MOST_REPLACED = 16


def with_round_numbers(recipe: Recipe, still_holds: Test) -> Recipe:
    """The numbers keep their order, so offsets stay valid. A change is kept only if `still_holds` accepts it."""
    for number in sorted(numbers_in(recipe), key=abs)[:_MOST_REPLACED]:
        candidates = (_replaced(recipe, {number: guess}) for guess in _guesses(number, recipe))
        recipe = next(filter(still_holds, candidates), recipe)
    if len(rest := sorted(numbers_in(recipe))) > _MOST_REPLACED:
        ranks = _replaced(recipe, {number: rank for rank, number in enumerate(rest)})
        return ranks if still_holds(ranks) else recipe
    return recipe


def numbers_in(recipe: Recipe, least: int = SMALLEST_REPLACED) -> dict[int, str]:
    """Map each of the job's integers that the script spells out, unless it is round or a size, to its argument."""
    found = {number: place[0] for place, value in _holders(recipe) for number in _held(value) if abs(number) >= least}
    if not found:
        return {}
    written = {int(digits) for digits in re.findall(r"(?<![\w.])\d+(?![\w.])", code_of(recipe))}
    sizes = _sizes_of(recipe)
    return {
        number: name
        for number, name in found.items()
        # A range is written with the number after its last.
        if {abs(number), number + 1} & written and not _is_round(abs(number), sizes)
    }


def _holders(recipe: Recipe) -> Iterator[tuple[Place, Value]]:
    """Yield the arguments that may hold the user's data. A module's constructor arguments do not."""
    for place, argument in recipe.arguments():
        value = argument.value
        is_data = isinstance(value, Tensor) and not (is_floating(value) or recipe.sizes.packs(value))
        is_given = isinstance(value, Constant) and not value.code and place[0] != TARGET and "config" not in place
        if is_data or is_given:
            yield place, value


def _held(value: Value) -> list[int]:
    if isinstance(value, Tensor):
        return [int(number) for number in (*(value.values or ()), *(value.bounds or ()))]
    return [] if (number := integer_in(value)) is None else [number]


def _sizes_of(recipe: Recipe) -> set[int]:
    tensors = [tensor for _, tensor in recipe.tensors()]
    captured = (size for each in tensors for size in (*each.shape, *each.strides, math.prod(each.shape), each.storage))
    return {*captured, *map(recipe.sizes.now, recipe.sizes.names), recipe.vocabulary or 0}


def _is_round(number: int, sizes: set[int]) -> bool:
    nearby = range(number - _MOST_REPLACED, number + 2)
    return len(str(number).rstrip("0")) <= 2 or any(each in sizes or each.bit_count() == 1 for each in nearby)


def _guesses(number: int, recipe: Recipe) -> list[int]:
    """Propose the first index past every table, then the neighbouring powers of two, then two significant digits."""
    size, sign = abs(number), 1 if number > 0 else -1
    others = {sign * each for _, value in _holders(recipe) for each in _held(value)} - {size}
    below = max((each for each in others if each < size), default=-1)
    above = min((each for each in others if each > size), default=math.inf)
    lengths = [recipe.vocabulary or 0, *(length for _, tensor in recipe.tensors() for length in tensor.shape)]
    # An index that was within a table stays within it, and one that was past it stays past it.
    floor = max((length for length in lengths if length <= size), default=0)
    ceiling = min([above, *(length for length in lengths if length > size)])
    unit, power = 10 ** (len(str(size)) - 2), 1 << (size.bit_length() - 1)
    guesses = (floor, power, size - size % unit, size + -size % unit, 2 * power - 1)
    lifted = (max(guess, floor, below + 1) for guess in guesses)
    sizes = _sizes_of(recipe)
    plain = (each for each in lifted if each < SMALLEST_REPLACED or _is_round(each, sizes))
    return [sign * each for each in dict.fromkeys(plain) if each < ceiling]


def _replaced(recipe: Recipe, new: dict[int, int]) -> Recipe:
    def changed(numbers: list[float] | None) -> list[float] | None:
        return numbers and [new.get(int(number), number) for number in numbers]

    values: dict[Place, Value | None] = {}
    for place, value in _holders(recipe):
        if isinstance(value, Tensor):
            values[place] = replace(value, values=changed(value.values), bounds=changed(value.bounds))
        elif (number := integer_in(value)) in new:
            values[place] = chosen(new[number])
    return recipe.with_values(values)
