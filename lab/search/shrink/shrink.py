"""`lab shrink`: from a job that fails to a short script that fails in the same way."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.backends.base import Backend
from lab.backends.choice import choose_backend
from lab.backends.output import Output
from lab.environments.resolution import Resolver
from lab.environments.wanted import LATEST
from lab.failures.failure import FRAMEWORKS, Failure, is_own_code
from lab.failures.sameness import is_same
from lab.guest.protocol import CapturePlan
from lab.model.machine import this_machine
from lab.model.options import RunOptions, options_for_a_script
from lab.model.packages import group_of
from lab.model.repro import Repro, read_repro
from lab.results.folder import draft_folder, publish
from lab.results.record import Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.search.shrink.captured import Candidate, Captured
from lab.search.shrink.header import distributions_used, script_of
from lab.search.shrink.matters import threshold_of, what_matters
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.smaller import Shrinker, first_tries, real_values_in, with_threshold
from lab.search.shrink.trials import ADDRESSES_ONLY, NewProcesses, Outcome, Trials, one_process
from lab.search.strategies.reducing import lowest
from lab.support.errors import CannotTest, LabError
from lab.support.progress import Progress

RERUNS = 3


class NoScript(Exception):
    """There is nothing to write. The message says why."""


@dataclass
class Shrunk:
    """What a shrink has come to. Without a `path`, `reason` says why there is no script."""

    verdict: str = "untestable"
    reason: str = ""
    failure: Failure | None = None
    path: Path | None = None
    level: str | None = None
    call: str | None = None
    needs: list[str] = field(default_factory=list)
    runs: int = 0
    failed_runs: int = 0
    trials: int = 0
    notes: list[str] = field(default_factory=list)
    result: Result | None = None
    """Of the script's last run."""


class Shrink:
    """One shrink. `shrunk` is up to date at every moment, and so is the script, in case the user interrupts."""

    def __init__(
        self, repro: Repro, options: RunOptions, target: Path, progress: Progress, *, real_values: bool
    ) -> None:
        self._job = Job.of(repro, options, this_machine())
        self._backend: Backend = choose_backend(self._job.options, self._job.wanted, Resolver())
        self._target, self._progress, self._may_hold_values = target, progress, real_values
        self._exit = ExitStack()
        self._ways: list[Trials] = []
        self._outcomes: dict[tuple[int, str], Outcome] = {}
        self._history: list[Recipe] = []
        self.shrunk = Shrunk()

    def run(self) -> None:
        try:
            with self._exit:
                recipe = self._smallest(self._find_the_call())
            self._confirm(recipe)
        except NoScript as why:
            if self.shrunk.path:
                self._target.unlink()
            self.shrunk.path, self.shrunk.reason = None, str(why)

    # Finding the call

    def _find_the_call(self) -> Recipe:
        """Each further run of the job records more, and is made only if the one before it was not enough."""
        plan = CapturePlan([], [], every_call=False)
        while True:
            captured, failure = self._capture(plan)
            candidates = captured.leading_to(failure)
            functions = sorted({*plan.functions, *captured.not_wrapped, *_functions_on_the_stack(failure)})
            misses_the_outermost = candidates and candidates[0].call.is_below_a_function and not plan.functions
            if not misses_the_outermost:
                # A lower call would fail too, but it may blame the wrong package.
                only_outermost = not plan.functions and bool(captured.not_wrapped)
                if recipe := self._first_that_fails(candidates[:1] if only_outermost else candidates, failure):
                    return recipe
            if functions and not plan.functions:
                plan = replace(plan, functions=functions)
            elif candidates and not plan.floats_of:
                plan = replace(plan, floats_of=sorted({each.call.title for each in candidates}))
            else:
                raise NoScript(_why_no_call(candidates))

    def _capture(self, plan: CapturePlan) -> tuple[Captured, Failure]:
        captured: list[Captured] = []

        def read(result: Result, outputs: list[Output]) -> Result:
            captured.append(Captured(outputs))
            return result

        if self.shrunk.failure:
            self._progress.stage(f"Recording {'values' if plan.floats_of else 'more calls'} in another run")
        with tempfile.TemporaryDirectory(prefix="lab-capture-") as folder:
            job = replace(self._job, capture=plan)
            result = run_job(job, self._backend, Path(folder), self._progress, follow_up=read)
        earlier, failure = self.shrunk.failure, result.failure
        if earlier and not (failure and is_same(earlier, failure)):
            raise NoScript(f"the job did not fail in the same way when it was run again: {result.reason}")
        self.shrunk.verdict, self.shrunk.failure, self._result = result.verdict, failure, result
        if result.verdict != "reproduced" or failure is None:
            raise NoScript(f"there is no failure to shrink, as the job is {result.verdict}: {result.reason}")
        if failure.kind == "hang":
            raise NoScript("the job hangs, and a hang cannot be told from a slow call, so it is not shrunk")
        return captured[0], failure

    def _first_that_fails(self, candidates: list[Candidate], failure: Failure) -> Recipe | None:
        for trials in self._ways_to_try(failure) if candidates else ():
            self._trials = trials
            for candidate in candidates:
                if (recipe := candidate.recipe()) is None:
                    continue
                self._progress.stage(f"Trying {candidate.call.title} alone")
                recipe = replace(recipe, reads_results=failure.kind == "uninitialised-read")
                for attempt in first_tries(recipe):
                    if (shown := self._outcome(attempt).failure) and _is_the_jobs(shown, failure):
                        self._failure = shown
                        return attempt
        return None

    def _ways_to_try(self, failure: Failure) -> list[Trials]:
        """The virtual GPU is far quicker, so a real card is used only for what does not show there."""
        if not self._ways:
            is_a_crash = not (failure.exception or failure.found_by)
            if not is_a_crash and (self._result.virtual_gpu or self._result.device == "cuda"):
                variables = ADDRESSES_ONLY if failure.wrapped else {}
                with suppress(CannotTest):
                    server = one_process(self._job, self._backend, self._job.timeout, variables)
                    self._ways.append(self._exit.enter_context(server))
            if not self._ways or self._result.device == "cuda":
                self._ways.append(NewProcesses(self._job, self._backend))
        return self._ways

    # Making it smaller

    def _smallest(self, recipe: Recipe) -> Recipe:
        self.shrunk.level, self.shrunk.call = recipe.call.level, recipe.call.title
        self._progress.stage(f"Shrinking {recipe.call.title}")
        self._keep(recipe)
        shrinker = Shrinker(recipe, self._fails, self._keep)
        shrinker.shrink(keeps_sizes=self._failure.wrapped)
        recipe = self._last_valid()
        if (names := real_values_in(recipe)) and not self._may_hold_values:
            raise NoScript(
                f"{recipe.call.title} fails only with the job's real values of {' and '.join(names)}. "
                "Pass --real-values to write them into the script"
            )
        self._progress.stage("Finding out what matters")
        if not self._failure.wrapped:
            self.shrunk.needs = what_matters(recipe, self._fails, self._passes)
            return recipe
        # An overflow cannot be made small, so the answer is where it begins.
        for size, *others in recipe.sizes.families:
            if not others and size not in recipe.sizes.features:
                recipe = with_threshold(recipe, size, self._fails)
                self._keep(recipe)
                below = recipe.sizes.now(size) - recipe.sizes.steps[size]
                if below and self._passes(recipe.resized(recipe.sizes.with_size(size, below))):
                    self.shrunk.needs = [f"a large input: it {threshold_of(recipe, size, 'wraps')}"]
                    break
        return recipe

    def _outcome(self, recipe: Recipe) -> Outcome:
        key = (id(self._trials), code_of(recipe))
        if key not in self._outcomes:
            self._outcomes[key] = self._trials.run(key[1])
            self.shrunk.trials += 1
            self._progress.counted(f"{self.shrunk.trials} trials, {max(len(self._history) - 1, 0)} of them smaller")
        return self._outcomes[key]

    def _fails(self, recipe: Recipe) -> bool:
        failure = self._outcome(recipe).failure
        return failure is not None and is_same(failure, self._failure) and _spot(failure) == _spot(self._failure)

    def _passes(self, recipe: Recipe) -> bool:
        return self._outcome(recipe).is_clean

    def _keep(self, recipe: Recipe) -> None:
        self._history.append(recipe)
        if self._may_hold_values or not real_values_in(recipe):
            self._write(recipe, self._result)

    def _last_valid(self) -> Recipe:
        """A step that made the inputs invalid still fails on a release with the fix, where the job's call passes."""
        history = self._history
        called = distributions_used(history[-1], self._failure, self._result)[:1]
        if not called or len(history) == 1 or self._failure.wrapped or history[0].call.level == "kernel":
            return history[-1]
        self._progress.stage(f"Checking on the newest {called[0]} that the inputs are still valid")
        with suppress(CannotTest, LabError), ExitStack() as stack:
            script = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-witness-")), "witness.py")
            script.write_text(self._text(history[-1], self._result), encoding="utf-8")
            job, backend = self._own_job(script, also=(f"{called[0]}=={LATEST}",))
            witness = stack.enter_context(one_process(job, backend, self._job.timeout, {}))
            last = witness.run(code_of(history[-1]))
            if last.is_clean:
                self.shrunk.notes.append(f"The script is clean on the newest {called[0]}, so its inputs are valid.")
            elif last.failure and last.failure.is_finding and witness.run(code_of(history[0])).is_clean:
                invalid = lowest(lambda step: not witness.run(code_of(history[step])).is_clean, 1, len(history) - 1)
                self.shrunk.notes.append(f"A smaller script also failed on the newest {called[0]}, so it was not kept.")
                self._keep(history[invalid - 1])
        return history[-1]

    # The script

    def _text(self, recipe: Recipe, result: Result) -> str:
        title = f"{self._failure.kind} in {recipe.call.title}"
        return script_of(recipe, self._failure, title, self._job, result)

    def _write(self, recipe: Recipe, result: Result) -> None:
        draft = self._target.with_name(f".{self._target.name}.partial")
        draft.write_text(self._text(recipe, result), encoding="utf-8")
        self.shrunk.path = draft.replace(self._target)

    def _own_job(self, script: Path, also: tuple[str, ...] = ()) -> tuple[Job, Backend]:
        """The script as another person would run it. The user's own Python is kept, to spare them a second torch."""
        options = options_for_a_script(self._job.options)
        kept = [text for text in options.with_packages if not any(_names(text) == _names(new) for new in also)]
        job = Job.of(read_repro(script), replace(options, with_packages=(*kept, *also)), self._job.machine)
        return job, choose_backend(job.options, job.wanted, Resolver())

    def _confirm(self, recipe: Recipe) -> None:
        shrunk = self.shrunk
        for number in range(1, RERUNS + 1):
            self._progress.stage(f"Running the script in a new process, {number} of {RERUNS}")
            result = self._rerun(recipe, is_last=number == RERUNS)
            shrunk.runs += 1
            if result.verdict == "reproduced" and result.failure and _is_the_jobs(result.failure, self._failure):
                shrunk.failed_runs += 1
                shrunk.result, shrunk.failure, shrunk.reason = result, result.failure, result.reason
        if not shrunk.failed_runs:
            shrunk.verdict = "untestable"
            raise NoScript(f"the script of {recipe.call.title} did not fail in a new process: {result.reason}")

    def _rerun(self, recipe: Recipe, *, is_last: bool) -> Result:
        """The last run is stored, for `lab pack`."""
        with draft_folder() as draft:
            self._write(recipe, self.shrunk.result or self._result)
            job, backend = self._own_job(self._target)
            result = run_job(job, backend, draft, Progress())
            return publish(draft, result, job.repro.name) if is_last else result


def _names(requirement: str) -> str:
    return group_of(requirement.partition("=")[0])


def _is_the_jobs(failure: Failure, of_the_job: Failure) -> bool:
    """A script's stack is not the job's, so a fault in a kernel is known by the kernel alone."""
    if failure.kernel_source and of_the_job.kernel_source and failure.found_by == of_the_job.found_by:
        return _in_the_kernel(failure) == _in_the_kernel(of_the_job)
    return is_same(failure, of_the_job)


def _in_the_kernel(failure: Failure) -> Hashable:
    return failure.kind, failure.kernel, failure.kernel_source, failure.argument, failure.wrapped


def _spot(failure: Failure) -> Hashable:
    """All candidates run on one release, so they can be held to its very lines."""
    lines = [(frame.file, frame.line) for frame in failure.frames if frame.package not in (None, *FRAMEWORKS)]
    return _in_the_kernel(failure), tuple(lines[-1:])


def _functions_on_the_stack(failure: Failure) -> Iterator[str]:
    """For a failure in one of torch's own operators, where no kernel of a package is there to be seen."""
    for frame in reversed(failure.frames):
        if is_own_code(frame):
            return
        module = frame.file.rpartition("-packages/")[2].removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        is_public = frame.function.isidentifier() and frame.function[0] != "_" and frame.function != "forward"
        if is_public and frame.package not in (None, "triton") and (frame.package != "torch" or "functional" in module):
            yield f"{module}:{frame.function}"


def _why_no_call(candidates: list[Candidate]) -> str:
    if not candidates:
        return (
            "no single call shows the failure: it lies in the job's own code, and not in a package or a Triton kernel"
        )
    titles = list(dict.fromkeys(each.call.title for each in candidates))[:4]
    return (
        f"no single call shows the failure. Made alone, none of these fails in that way: {', '.join(titles)}. "
        "It may need the job's weights, its earlier calls or its other ranks"
    )
