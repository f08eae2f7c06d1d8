"""Runs the job while its calls are recorded, and finds the outermost call that fails when it is made alone."""

import itertools
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lab.backends.base import Backend, Plan
from lab.backends.output import Output
from lab.environments.wanted import Wanted
from lab.failures.failure import TEST_RUNNERS, Failure, is_own_code
from lab.failures.sameness import is_same
from lab.guest.protocol.calls import CapturePlan
from lab.results.record import Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.search.shrink.captured import Candidate, Captured
from lab.search.shrink.header import addresses_in
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.smaller import first_tries
from lab.search.shrink.strings import versions_of, without_stand_ins
from lab.search.shrink.trials import ADDRESSES_ONLY, Outcome, RunTrial, one_process, run_in_new_process
from lab.support.errors import CannotTest
from lab.support.progress import Progress

_FEWEST_TRIAL_SECONDS = 90


class NoScript(Exception):
    """There is nothing to write. The message says why."""


class Finder:
    """Finds the failing call. Its attributes hold what it has learnt so far, also after it raises NoScript."""

    def __init__(
        self, job: Job, backend: Backend, progress: Progress, servers: ExitStack, *, real_values: bool
    ) -> None:
        """`servers` ends the processes that run trials."""
        self._job, self._backend, self._progress, self._servers = job, backend, progress, servers
        self._real_values = real_values
        self._runners: list[RunTrial] = []
        self._outcomes: dict[tuple[RunTrial, str], Outcome] = {}
        self.result: Result | None = None
        """The result of the job's last run."""
        self.addresses: dict[str, str] = {}
        """The addresses of the job's packages that are not from an index."""

    @property
    def trials_run(self) -> int:
        return len(self._outcomes)

    def outcome(self, recipe: Recipe) -> Outcome:
        """Try a recipe on the trial runner on which the job's call failed."""
        key = (self._runner, code_of(recipe))
        if key not in self._outcomes:
            self._outcomes[key] = self._runner(key[1])
        return self._outcomes[key]

    def find(self) -> tuple[Recipe, Failure]:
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
                if found := self._first_that_fails(candidates[:1] if only_outermost else candidates, failure):
                    return found
            if functions and not plan.functions:
                plan = replace(plan, functions=functions)
            elif candidates and not plan.floats_of:
                plan = replace(plan, floats_of=sorted({each.call.title for each in candidates}))
            else:
                raise NoScript(_why_no_call(candidates, self._real_values))

    def _capture(self, plan: CapturePlan) -> tuple[Captured, Failure]:
        captured: list[Captured] = []

        def read(result: Result, outputs: list[Output], wanted: Wanted) -> Result:
            self._job = replace(self._job, wanted=wanted)
            captured.append(Captured(outputs))
            return result

        def note(installed: Plan) -> None:
            self.addresses = addresses_in(installed)

        if self.result:
            self._progress.stage(f"Recording {'values' if plan.floats_of else 'more calls'} in another run")
        with tempfile.TemporaryDirectory(prefix="lab-capture-") as folder:
            job = replace(self._job, capture=plan)
            result = run_job(job, self._backend, Path(folder), self._progress, note, read)
        earlier, failure = self.result.failure if self.result else None, result.failure
        if earlier and not (failure and is_same(earlier, failure)):
            raise NoScript(f"the job did not fail in the same way when it was run again: {result.reason}")
        self.result = result
        if result.verdict != "reproduced" or failure is None:
            raise NoScript(f"there is no failure to shrink, as the job is {result.verdict}: {result.reason}")
        if failure.kind == "hang":
            raise NoScript("the job hangs, and a hang cannot be told from a slow call, so it is not shrunk")
        return captured[0], _with_main_as_own_code(failure)

    def _first_that_fails(self, candidates: list[Candidate], failure: Failure) -> tuple[Recipe, Failure] | None:
        for runner in self._runners_for(failure) if candidates else ():
            self._runner: RunTrial = runner
            for candidate in candidates:
                if (recipe := candidate.recipe()) is None:
                    continue
                self._progress.stage(f"Trying {candidate.call.title} alone")
                recipe = replace(recipe, reads_results=failure.kind == "uninitialised-read")
                versions = versions_of(recipe, self._job.secrets.for_code(), real_values=self._real_values)
                for attempt in (each for version in versions for each in first_tries(version)):
                    if (shown := self.outcome(attempt).failure) and is_same_as_in_job(shown, failure):
                        return attempt, shown
        return None

    @property
    def trial_seconds(self) -> float:
        """A trial does less than the job, but for some odd sizes Triton's compiler never ends."""
        assert self.result is not None
        of_the_job = max((each.seconds for each in self.result.passes), default=0)
        # The job's time on a real card says nothing about the virtual one's.
        if self.result.device == "cuda":
            return self._job.timeout
        return min(self._job.timeout, max(_FEWEST_TRIAL_SECONDS, 3 * of_the_job))

    def _runners_for(self, failure: Failure) -> list[RunTrial]:
        """The virtual GPU is far quicker, so a real card is used only for what does not show there."""
        assert self.result is not None
        if not self._runners:
            is_a_crash = not (failure.exception or failure.found_by)
            if not is_a_crash and (self.result.virtual_gpu or self.result.device == "cuda"):
                variables = ADDRESSES_ONLY if failure.wrapped else {}
                with suppress(CannotTest):
                    server = one_process(self._job, self._backend, self.trial_seconds, variables)
                    self._runners.append(self._servers.enter_context(server))
            if not self._runners or self.result.device == "cuda":
                self._runners.append(partial(run_in_new_process, self._job, self._backend))
        return self._runners


def is_same_as_in_job(failure: Failure, of_the_job: Failure) -> bool:
    """A script's stack is not the job's, so a fault in a kernel is known by the kernel alone."""
    if failure.kernel_source and of_the_job.kernel_source and failure.found_by == of_the_job.found_by:
        return place_in_kernel(failure) == place_in_kernel(of_the_job)
    return is_same(without_stand_ins(failure), without_stand_ins(of_the_job))


def place_in_kernel(failure: Failure) -> Hashable:
    # A script has the user's kernel without its comments.
    code = (failure.kernel_source or "").partition("#")[0].rstrip()
    return failure.kind, failure.kernel, code, failure.argument, failure.wrapped


def _with_main_as_own_code(failure: Failure) -> Failure:
    """The module that `python -m` runs is the job, even if it is installed. No script can import it."""
    started = (frame for runner, frame in itertools.pairwise(failure.frames) if runner.function == "_run_code")
    if (main := next(started, None)) is None or main.package in (None, *TEST_RUNNERS):
        return failure
    frames = tuple(
        each.model_copy(update={"package": None}) if each.file == main.file else each for each in failure.frames
    )
    return failure.with_frames(frames)


def _functions_on_the_stack(failure: Failure) -> Iterator[str]:
    """List the public functions to record when torch's own operator fails, and no package's kernel is seen."""
    for frame in reversed(failure.frames):
        if is_own_code(frame):
            return
        module = frame.import_path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        is_public = frame.function.isidentifier() and frame.function[0] != "_" and frame.function != "forward"
        if is_public and frame.package not in (None, "triton") and (frame.package != "torch" or "functional" in module):
            yield f"{module}:{frame.function}"


def _why_no_call(candidates: list[Candidate], real_values: bool) -> str:
    if not candidates:
        return (
            "no single call shows the failure: it lies in the job's own code, and not in a package or a Triton kernel"
        )
    titles = list(dict.fromkeys(each.call.title for each in candidates))[:4]
    has_strings = not real_values and any(each.call.users_strings for each in candidates)
    return (
        f"no single call shows the failure. Made alone, none of these fails in that way: {', '.join(titles)}. "
        "It may need the job's weights, its earlier calls or its other ranks"
        + (". The job's own strings were left out; pass --real-values to try them" if has_strings else "")
    )
