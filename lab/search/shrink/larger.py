"""The search upwards: for each size of a call, the length from which an offset wraps or a grid is too large."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lab.failures.failure import Failure
from lab.guest.protocol import GRID_EXCEPTION
from lab.search.shrink.captured import Candidate
from lab.search.shrink.launch_code import is_grid_explained
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.sizes import is_floating
from lab.search.shrink.smaller import first_tries, with_threshold
from lab.search.shrink.tensor_code import is_counting
from lab.search.shrink.trials import CUT_SHORT, Outcome, Trials

# An offset wraps only in a row that starts past 2**31, so the largest tensor goes well beyond that.
ELEMENTS = 3 << 30
# Integers keep their values on the virtual GPU, so they take real memory and time.
MOST_INTEGERS = 1 << 22
# A second size is made this large, and then less so, where one size alone cannot get there.
_PARTNER_LENGTHS = (4096, 256)
_SHARES_THAT_MAY_FIT = (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 128)


@dataclass(frozen=True)
class Limit:
    """The smallest length of one size at which a call fails. One step below, it is clean."""

    recipe: Recipe
    size: int
    failure: Failure


class Grower:
    """Searches one call."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._outcomes: dict[str, Outcome] = {}
        self.obstacle: str | None = "it has no size that can be changed alone"
        """None once the call has been checked at a size that is large enough, or has shown a limit."""

    def limits_of(self, candidate: Candidate) -> Iterator[Limit]:
        recipe = candidate.recipe()
        assert recipe is not None
        recipe = next(first_tries(_without_data(recipe)))
        if not is_grid_explained(recipe):
            self.obstacle = "its grid does not follow from its shapes"
            return
        if not (small := self._outcome(recipe)).is_clean:
            self.obstacle = f"made alone, it is not clean: {_why(small)}"
            return
        sizes = recipe.sizes
        free = [*([sizes.packing.tokens] if sizes.packing else ()), *(f[0] for f in sizes.families if len(f) == 1)]
        for size in sorted(free, key=lambda each: each in sizes.features):
            partners = sorted((each for each in free if each != size), key=lambda each: each not in sizes.features)
            # A package takes few features, so one of those is never the size that goes all the way with a partner.
            for start in _with_partners(recipe, [] if size in sizes.features else partners):
                is_settled, limit = self._search(start, size)
                yield from filter(None, [limit])
                if CUT_SHORT in self._outcomes.values():
                    # The other sizes would take as long.
                    self.obstacle = CUT_SHORT.reason
                    return
                if is_settled:
                    break

    def _search(self, start: Recipe, size: int) -> tuple[bool, Limit | None]:
        """Whether the size has gone as far as it can or has wrapped, and the limit that it has met, if any."""
        least, step = start.sizes.now(size), start.sizes.steps[size]
        full = _length_for(start, size, ELEMENTS, floats=True)
        length = min(full, _length_for(start, size, MOST_INTEGERS, floats=False))
        goes_all_the_way = length == full
        for share in _SHARES_THAT_MAY_FIT:
            if (steps := int(length * share) // step) * step <= least:
                break
            large = start.resized(start.sizes.with_size(size, steps * step))
            outcome = self._outcome(large)
            if outcome.is_clean:
                self.obstacle = None if goes_all_the_way else self.obstacle and "it has too many integers"
                return goes_all_the_way, None
            if _is_a_limit(outcome.failure):
                limit = self._limit(large, size, least)
                self.obstacle = None if limit else self.obstacle and "it is not clean just below a size that fails"
                return limit is not None and limit.failure.wrapped, limit
            self.obstacle = self.obstacle and _why(outcome)
            if not (outcome.failure and outcome.failure.kind == "out-of-memory"):
                break
            # What the card cannot hold, none of its users can reach.
            goes_all_the_way = True
        return False, None

    def _limit(self, large: Recipe, size: int, least: int) -> Limit | None:
        recipe = with_threshold(large, size, lambda each: _is_a_limit(self._outcome(each).failure), least)
        below = recipe.sizes.now(size) - recipe.sizes.steps[size]
        # A clean run just below shows that inputs which are made in this way are valid.
        if below < least or not self._outcome(recipe.resized(recipe.sizes.with_size(size, below))).is_clean:
            return None
        failure = self._outcome(recipe).failure
        assert failure is not None
        return Limit(recipe, size, failure)

    def _outcome(self, recipe: Recipe) -> Outcome:
        code = code_of(recipe)
        if code not in self._outcomes:
            self._outcomes[code] = self._trials.run(code)
        return self._outcomes[code]


def _without_data(recipe: Recipe) -> Recipe:
    """Indexes are drawn from their recorded range, so they stay valid at any length."""
    return recipe.with_tensors(
        lambda tensor: tensor if is_counting(tensor) or recipe.sizes.packs(tensor) else replace(tensor, values=None)
    )


def _with_partners(recipe: Recipe, partners: list[int]) -> Iterator[Recipe]:
    yield recipe
    for length in _PARTNER_LENGTHS:
        for partner in partners:
            if recipe.sizes.now(partner) < length:
                yield recipe.resized(recipe.sizes.with_size(partner, length))


def _length_for(recipe: Recipe, size: int, elements: int, *, floats: bool) -> int:
    """The length at which the largest tensor of floats, or of integers, has about that many elements."""
    now, lengths = recipe.sizes.now(size), []
    doubled = recipe.sizes.with_size(size, 2 * now)
    for _, tensor in recipe.tensors():
        count = math.prod(recipe.sizes.shape_of(tensor))
        power = round(math.log2(math.prod(doubled.shape_of(tensor)) / count)) if count else 0
        if power and is_floating(tensor) == floats:
            lengths.append(int(now * (elements / count) ** (1 / power)))
    return min(lengths, default=elements if floats else ELEMENTS)


def _is_a_limit(failure: Failure | None) -> bool:
    return failure is not None and (failure.wrapped or failure.exception == GRID_EXCEPTION)


def _why(outcome: Outcome) -> str:
    return (outcome.failure.headline if outcome.failure else outcome.reason or "").rstrip(".")
