"""`lab run --grow`: tries each distinct call of a clean run at sizes that fit the card, and reach 2**31 elements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lab.backends.base import Backend
from lab.backends.choice import choose_backend
from lab.backends.output import Output
from lab.environments.resolution import Resolver
from lab.failures.failure import Failure, Finding
from lab.failures.sameness import identity
from lab.guest.protocol import GRID_EXCEPTION, CapturePlan
from lab.model.machine import this_machine
from lab.model.options import RunOptions
from lab.model.repro import Repro
from lab.results.folder import draft_folder, folder_name, publish
from lab.results.record import Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.run.verdict import Decision, after_growing
from lab.search.shrink.captured import Candidate, Captured
from lab.search.shrink.header import script_of
from lab.search.shrink.launch_code import is_grid_explained
from lab.search.shrink.matters import threshold_of
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.sizes import is_floating
from lab.search.shrink.smaller import first_tries, with_threshold
from lab.search.shrink.tensor_code import is_counting
from lab.search.shrink.trials import ADDRESSES_ONLY, Outcome, Trials, one_process
from lab.support.errors import CannotTest
from lab.support.progress import Progress

# An offset wraps only in a row that starts past 2**31, so the largest tensor goes well beyond that.
ELEMENTS = 3 << 30
# Integers keep their values on the virtual GPU, so they take real memory and time.
MOST_INTEGERS = 1 << 22
TRIAL_SECONDS = 60
# A second size is made this large, and then less so, where one size alone cannot get there.
_PARTNER_LENGTHS = (4096, 256)
_HALVINGS = 5


@dataclass(frozen=True)
class Limit:
    """The smallest length of one size at which a call fails. One step below, it is clean."""

    recipe: Recipe
    size: int
    failure: Failure


def run_and_grow(repro: Repro, options: RunOptions, progress: Progress) -> Result:
    job = Job.of(repro, replace(options, grow=False), this_machine())
    backend = choose_backend(job.options, job.wanted, Resolver())
    plan = CapturePlan([], [], every_call=True)
    while True:
        with draft_folder() as draft:
            growth = _Growth(replace(job, capture=plan), backend, draft, progress)
            result = run_job(growth.job, backend, draft, progress, follow_up=growth.follow_up)
            if not growth.not_wrapped:
                return publish(draft, result, repro.name)
        progress.stage("Recording the calls of plain functions in another run")
        plan = replace(plan, functions=growth.not_wrapped)


class _Growth:
    def __init__(self, job: Job, backend: Backend, folder: Path, progress: Progress) -> None:
        self.job, self._backend, self._folder, self._progress = job, backend, folder, progress
        self.not_wrapped: list[str] = []
        """Set if the run must be made again, to record the calls of these."""

    def follow_up(self, result: Result, outputs: list[Output]) -> Result:
        if result.verdict != "clean":
            return result
        captured = Captured(outputs[:1])
        if captured.not_wrapped and not (self.job.capture and self.job.capture.functions):
            self.not_wrapped = captured.not_wrapped
            return result
        findings: dict[object, Finding] = {}
        obstacles: dict[str, str] = {}
        groups, grown = captured.distinct(), 0
        try:
            with one_process(self.job, self._backend, TRIAL_SECONDS, ADDRESSES_ONLY) as trials:
                for number, group in enumerate(groups, 1):
                    candidate, grower = _best_example(group), Grower(trials)
                    self._progress.stage(f"Growing {candidate.call.title}, call {number} of {len(groups)}")
                    for limit in grower.limits_of(candidate):
                        if (key := _key(limit.failure)) not in findings:
                            findings[key] = self._finding(limit, candidate, result)
                    grown += grower.obstacle is None
                    if grower.obstacle:
                        obstacles.setdefault(candidate.call.title, grower.obstacle)
        except CannotTest as obstacle:
            obstacles["No call"] = str(obstacle)
        found = sorted(findings.values(), key=lambda finding: not finding.wrapped)
        decision = after_growing(Decision("clean", result.reason), found, grown)
        notes = [f"{title} could not be grown to 2**31 elements: {why}." for title, why in obstacles.items()]
        facts = {"verdict": decision.verdict, "reason": decision.reason, "failure": decision.failure, "reusable": False}
        return result.model_copy(
            update={**facts, "findings": (*found, *result.findings), "notes": (*notes, *result.notes)}
        )

    def _finding(self, limit: Limit, candidate: Candidate, result: Result) -> Finding:
        failure = limit.failure
        verb = "wraps" if failure.wrapped else "passes the limit of a grid"
        threshold = f"{candidate.call.title} {threshold_of(limit.recipe, limit.size, verb)}"
        name = folder_name(f"{candidate.call.title}-{len(list(self._folder.glob('grown/*'))) + 1}")
        script = self._folder / "grown" / f"{name}.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(script_of(limit.recipe, failure, threshold, self.job, result), encoding="utf-8")
        frames = tuple(frame for frame in failure.frames if frame.package)
        facts = {"message": f"{threshold}: {failure.message}", "frames": frames, "found_by": "checker"}
        finding = Finding.of(failure.model_copy(update={**facts, "test": candidate.test}), [candidate.test])
        return self.job.marked(finding.model_copy(update={"script": str(script.relative_to(self._folder))}))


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
                if is_settled:
                    break

    def _search(self, start: Recipe, size: int) -> tuple[bool, Limit | None]:
        """Whether the size has reached 2**31 elements or a wrap, and the limit that it has met, if any."""
        least, step = start.sizes.now(size), start.sizes.steps[size]
        length = full = _length_for(start, size, ELEMENTS, floats=True) // step * step
        length = min(length, _length_for(start, size, MOST_INTEGERS, floats=False) // step * step)
        for _ in range(_HALVINGS):
            if length <= least:
                break
            large = start.resized(start.sizes.with_size(size, length))
            outcome = self._outcome(large)
            if outcome.is_clean:
                # A shorter length that memory forced is as far as any user of this card can go.
                is_settled = length == full or self._outcome_is_short_of_memory
                self.obstacle = None if is_settled else self.obstacle
                return is_settled, None
            if _is_a_limit(outcome.failure):
                limit = self._limit(large, size, least)
                self.obstacle = None if limit else self.obstacle
                return limit is not None and limit.failure.wrapped, limit
            self.obstacle = self.obstacle and _why(outcome)
            self._outcome_is_short_of_memory = outcome.failure is not None and outcome.failure.kind == "out-of-memory"
            if not self._outcome_is_short_of_memory:
                break
            length = length * 3 // 4 // step * step if length == full else length // 2 // step * step
        return False, None

    _outcome_is_short_of_memory = False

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


def _best_example(group: list[Candidate]) -> Candidate:
    """With a backward pass, the fewest sizes that are equal by chance, and the dtype of which most fits the card."""

    def merit(candidate: Candidate) -> tuple[int, ...]:
        recipe = candidate.recipe()
        assert recipe is not None
        tensors = [tensor for _, tensor in recipe.tensors()]
        is_narrow = any("float16" in tensor.dtype for tensor in tensors)
        elements = sum(math.prod(tensor.shape) for tensor in tensors)
        return bool(candidate.gradients), len(recipe.sizes.names), is_narrow, -elements

    return max(group, key=merit)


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


def _key(failure: Failure) -> object:
    return identity(failure) if failure.wrapped else tuple(frame for frame in failure.frames if frame.package)[-8:]


def _why(outcome: Outcome) -> str:
    return (outcome.failure.headline if outcome.failure else outcome.reason or "").rstrip(".")
