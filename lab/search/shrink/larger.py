"""The search upwards: for each count of a call, the length from which an offset wraps or a grid is too large."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lab.failures.failure import Failure
from lab.guest.protocol import GRID_EXCEPTION
from lab.guest.protocol.calls import SLOW_TRIAL
from lab.search.shrink.counts import Names
from lab.search.shrink.launch_code import is_grid_explained
from lab.search.shrink.numbers import SMALLEST_REFUSED, numbers_in, with_round_numbers
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.sizes import is_floating
from lab.search.shrink.smaller import first_tries, with_threshold
from lab.search.shrink.start import Start
from lab.search.shrink.trials import CUT_SHORT, Outcome, RunTrial
from lab.search.strategies.reducing import lowest

# An offset wraps only in a row that starts past 2**31, so the largest tensor goes well beyond that.
ELEMENTS = 3 << 30
# Integers keep their values on the virtual GPU, so they take real memory and time.
MOST_INTEGERS = 3 << 24
# If one size alone cannot reach ELEMENTS, a second size, its partner, is set to each of these lengths.
_PARTNER_LENGTHS = (4096, 256)
# The second share is just past 2**31 elements.
_SHARES_THAT_MAY_FIT = (1, 11 / 16, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 128)
# One aborted trial may come from a loop that the compiler unrolls. Two show that the call itself is slow.
_MOST_CUT_SHORT = 2
# A switch is often set at 2**31 or 2**32 bytes or elements of an input, though another tensor is larger.
_NEAR_A_SWITCH = (2**31 + 2**26, 2**31 - 1, 2**30 - 1)
_PRECISION = 1.02
_OF_MISSING_CODE = ("NameError", "ImportError", "ModuleNotFoundError")
_NO_KERNEL = "it reaches no kernel"
_TOO_MANY_INTEGERS = "it has too many integers to reach 2**31 elements"


@dataclass(frozen=True)
class Limit:
    """The smallest length of one size at which a call fails. One step below, it is clean."""

    recipe: Recipe
    size: int
    failure: Failure


@dataclass
class Growth:
    """The result of growing one call."""

    limits: list[Limit] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    """The reasons why the call, or one of its sizes, was not checked. Without any, the call counts as grown."""
    has_kernel: bool = True
    kept: list[int] = field(default_factory=list)
    """The lengths that were taken for the model's own."""
    narrowed: list[str] = field(default_factory=list)
    """The arguments that were given 32-bit integers, as the package's own callers give them."""


@dataclass(frozen=True)
class _Try:
    """The result of growing one size from one starting shape."""

    is_checked: bool = False
    """It is clean at 2**31 elements or at all that the card holds, or it has met a limit."""
    limit: Limit | None = None
    is_refused: bool = False
    """The package raises an error at that length, or does without its kernel."""
    is_cut_short: bool = False
    fault: str | None = None
    """A finding that is not shown to come from the size alone."""
    unsupported: str | None = None
    is_in_a_batch_of_one: bool = False
    """Only this try checks offsets within one sequence, so it must succeed even if the others are clean."""


class Grower:
    """Searches one call."""

    def __init__(self, run_trial: RunTrial) -> None:
        self._run_trial = run_trial
        self._outcomes: dict[str, Outcome] = {}

    def grow(self, recipe: Recipe, names: Names = ()) -> Growth:
        """`names` are those that the call's own code has for its integers."""
        recipe = next(first_tries(recipe))
        if not is_grid_explained(recipe):
            return Growth(unsupported=["its grid does not follow from its shapes"])
        start = Start(recipe, names, self._outcome)
        if not (small := self._outcome(start.recipe)).is_clean:
            return Growth(unsupported=[f"made alone, it is not clean: {_why(small)}"])
        if not small.reached_kernel:
            return Growth(has_kernel=False)
        recipe = with_round_numbers(start.recipe, lambda each: self._outcome(each) == small)
        if private := dict.fromkeys(numbers_in(recipe, SMALLEST_REFUSED).values()):
            return Growth(unsupported=[f"it is clean only with the job's real values of {' and '.join(private)}"])
        growth = Growth(unsupported=start.unsupported, kept=start.kept(), narrowed=start.narrowed)
        for size in start.growing:
            partners = (
                [] if size in start.pools else [each for each in start.growing if each not in (size, *start.pools)]
            )
            tries = list(self._tries(self._with_step(recipe, size), size, partners))
            growth.limits += [each.limit for each in tries if each.limit]
            if why := self._unsupported(recipe, size, tries):
                growth.unsupported.append(f"with a larger `{recipe.sizes.names[size]}`, {why}")
            if size != start.growing[-1] and list(self._outcomes.values()).count(CUT_SHORT) >= _MOST_CUT_SHORT:
                growth.unsupported.append("its other sizes were left, as they may take as long")
                break
        if not (start.growing or growth.unsupported):
            growth.unsupported.append("it has no count of tokens, sequences or pages")
        if growth.limits and (guard := recipe.call.guard):
            why = f"it fails at a larger size, but its caller could not be rebuilt, and may prevent that at {guard}"
            return replace(growth, limits=[], unsupported=[*growth.unsupported, why])
        return growth

    def _with_step(self, recipe: Recipe, size: int) -> Recipe:
        """A wrapper may take only multiples of a tile, and would then seem to refuse every large size."""
        now, step = recipe.sizes.now(size), recipe.sizes.steps[size]
        if step >= now & -now or not _is_a_refusal(self._outcome(recipe.with_size(size, now + step))):
            return recipe
        return recipe.resized(replace(recipe.sizes, steps={**recipe.sizes.steps, size: now}))

    def _tries(self, recipe: Recipe, size: int, partners: list[int]) -> Iterator[_Try]:
        for start in _with_partners(recipe, partners):
            yield (attempt := self._try(start, size))
            # In a batch of two, a sequence has half of the elements, which is too few for an offset within it to wrap.
            unchanged = [each for each in partners if start.sizes.now(each) == recipe.sizes.now(each)]
            if attempt.is_checked and not attempt.limit and (single := _with_one_outer(start, size, unchanged)):
                yield (within_one := replace(self._try(single, size), is_in_a_batch_of_one=True))
                attempt = within_one if within_one.limit or within_one.is_cut_short else attempt
            # Below a grid's limit or a wrapper's, a larger partner may still make an offset wrap.
            is_settled = attempt.limit.failure.wrapped if attempt.limit else attempt.is_checked
            if is_settled or attempt.is_cut_short:
                return

    def _unsupported(self, recipe: Recipe, size: int, tries: list[_Try]) -> str | None:
        if tries[-1].is_cut_short:
            return CUT_SHORT.reason
        if faults := [each.fault for each in tries if each.fault]:
            return f"it shows a fault that may come from the inputs that the lab made: {faults[0]}"
        for each in tries:
            if each.is_in_a_batch_of_one and each.unsupported and not each.is_refused:
                return f"in a batch of one, {each.unsupported}"
        if any(each.is_checked for each in tries):
            return None
        if tries[0].is_refused:
            # If twice the length is refused too, the error may come from another size that should have changed with it.
            doubled = self._outcome(recipe.with_size(size, 2 * recipe.sizes.now(size)))
            if doubled.is_clean and doubled.reached_kernel:
                return None
        return tries[0].unsupported

    def _try(self, start: Recipe, size: int) -> _Try:
        least, step = start.sizes.now(size), start.sizes.steps[size]
        full = _length_for(start, size, ELEMENTS, floats=True)
        length = min(full, _length_for(start, size, MOST_INTEGERS, floats=False))
        # If only indices grow, the call makes its own results, and so many rows of 64 reach ELEMENTS too.
        is_far_enough = full == ELEMENTS or length >= _length_for(start, size, _NEAR_A_SWITCH[0], floats=True)
        passed = _Try(is_checked=True) if is_far_enough else _Try(unsupported=_TOO_MANY_INTEGERS)
        for share in _SHARES_THAT_MAY_FIT:
            if (steps := int(length * share) // step) * step <= least:
                # The call is that large already.
                return passed
            large = start.with_size(size, steps * step)
            outcome = self._outcome(large)
            if outcome == CUT_SHORT:
                return _Try(is_cut_short=True)
            if outcome.is_clean and outcome.reached_kernel:
                return self._below_a_switch(large, size, least) or passed
            if _is_a_refusal(outcome):
                return self._below_a_refusal(large, size, least)
            if _is_a_limit(outcome.failure):
                if attempt := self._find_limit(large, size, least):
                    return attempt
            elif not _fills_the_card(outcome):
                return _stopped_by(outcome.failure, _why(outcome))
            # No user can reach a size that the card cannot hold, so a smaller clean run is a complete check.
            passed = _Try(is_checked=True)
        return _Try(unsupported="it does not fit the card at any size that was tried")

    def _below_a_switch(self, large: Recipe, size: int, least: int) -> _Try | None:
        """A wrapper may turn to 64 bits or to chunks too late, so that only a range of sizes wraps."""
        step = large.sizes.steps[size]
        for elements in _NEAR_A_SWITCH:
            length = _length_for(large, size, elements, floats=True) // step * step
            is_new = least < length < large.sizes.now(size)
            if is_new and (attempt := self._unless_clean(large.with_size(size, length), size, least)):
                return attempt
        return None

    def _below_a_refusal(self, large: Recipe, size: int, least: int) -> _Try:
        """A wrapper's own limit may be too high, so the largest size that it takes is checked."""
        step, taken, refused = large.sizes.steps[size], least, large.sizes.now(size)
        while refused > taken * _PRECISION and (length := math.isqrt(taken * refused) // step * step) > taken:
            if _is_a_refusal(self._outcome(smaller := large.with_size(size, length))):
                refused = length
            elif attempt := self._unless_clean(smaller, size, least):
                return attempt
            else:
                taken = length
        outcome = self._outcome(large)
        return _Try(is_refused=True, unsupported=f"it stops: {_why(outcome)}" if outcome.failure else _NO_KERNEL)

    def _unless_clean(self, recipe: Recipe, size: int, least: int) -> _Try | None:
        outcome = self._outcome(recipe)
        if outcome.is_clean or _is_a_refusal(outcome) or _fills_the_card(outcome):
            return None
        if outcome == CUT_SHORT:
            return _Try(is_cut_short=True)
        if _is_a_limit(outcome.failure):
            return self._find_limit(recipe, size, least)
        return _stopped_by(outcome.failure, _why(outcome))

    def _find_limit(self, large: Recipe, size: int, least: int) -> _Try | None:
        """Return None if the card is full before the limit is reached."""
        recipe = with_threshold(large, size, lambda each: _is_a_limit(self._outcome(each).failure), least)
        failure = self._outcome(recipe).failure
        assert failure is not None
        below = recipe.sizes.now(size) - recipe.sizes.steps[size]
        if below < least:
            return _stopped_by(failure, _why(self._outcome(recipe)))
        # A clean run just below shows that inputs which are made in this way are valid.
        smaller = self._outcome(recipe.with_size(size, below))
        if smaller.failure is None and not smaller.is_clean:
            # Just below a wrap, the checker's bounds clear the fewest programs.
            smaller = self._run_trial(code_of(recipe.with_size(size, below)) + SLOW_TRIAL)
        if smaller.is_clean:
            return _Try(is_checked=True, limit=Limit(recipe, size, failure))
        why = f"{_why(self._outcome(recipe))}. One step below, it is not clean either: {_why(smaller)}"
        return None if _fills_the_card(smaller) else _stopped_by(failure, why)

    def _outcome(self, recipe: Recipe) -> Outcome:
        code = code_of(recipe)
        if code not in self._outcomes:
            # The first trial imports the package and compiles its kernels.
            self._outcomes[code] = self._run_trial(code + ("" if self._outcomes else SLOW_TRIAL))
        return self._outcomes[code]


def _with_partners(recipe: Recipe, partners: list[int]) -> Iterator[Recipe]:
    yield recipe
    for length in _PARTNER_LENGTHS:
        for partner in partners:
            if recipe.sizes.now(partner) < length:
                yield recipe.with_size(partner, length)


def _with_one_outer(recipe: Recipe, size: int, others: list[int]) -> Recipe | None:
    """The sizes of `others` that come before `size` in the largest tensor are made as small as they can be."""
    sizes = recipe.sizes
    shape = max((tensor.shape for _, tensor in recipe.tensors() if size in tensor.shape), key=math.prod)
    for outer in shape[: shape.index(size)]:
        # Packed sequences cannot share a single token.
        is_packed = sizes.packing is not None and outer == sizes.packing.tokens
        if outer in others and not is_packed:
            sizes = sizes.with_size(outer, sizes.steps[outer])
    return None if sizes == recipe.sizes else recipe.resized(sizes)


def _length_for(recipe: Recipe, size: int, elements: int, *, floats: bool) -> int:
    """Compute the length at which the largest tensor of floats, or of integers, has about that many elements."""
    longest = recipe.sizes.with_size(size, ELEMENTS)
    tensors = [tensor for _, tensor in recipe.tensors() if is_floating(tensor) == floats]
    growing = [each for each in tensors if longest.shape_of(each) != recipe.sizes.with_size(size, 1).shape_of(each)]

    def is_reached(length: int) -> bool:
        return any(recipe.sizes.with_size(size, length).extent_of(tensor) > elements for tensor in growing)

    return lowest(is_reached, 1, ELEMENTS + 1) - 1


def _is_a_refusal(outcome: Outcome) -> bool:
    """The package raises an error, or does without its kernel."""
    if (failure := outcome.failure) is None:
        return outcome.is_clean and not outcome.reached_kernel
    # The host's lack of memory says nothing about the package, and nor does code that a script has failed to carry.
    is_the_labs = failure.kind == "out-of-memory" or failure.exception in _OF_MISSING_CODE
    return not (failure.is_kernel_fault or is_the_labs or _is_a_limit(failure))


def _is_a_limit(failure: Failure | None) -> bool:
    return failure is not None and (failure.wrapped or failure.exception == GRID_EXCEPTION)


def _fills_the_card(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.is_a_full_card


def _stopped_by(failure: Failure | None, why: str) -> _Try:
    return _Try(fault=why) if failure and failure.is_kernel_fault else _Try(unsupported=f"it stops: {why}")


def _why(outcome: Outcome) -> str:
    return (outcome.failure.headline if outcome.failure else outcome.reason or "").rstrip(".")
