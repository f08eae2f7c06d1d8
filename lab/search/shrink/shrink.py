"""`lab shrink`: from a job that fails to a short script that fails in the same way."""

from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from lab.backends.base import Backend
from lab.backends.choice import choose_backend
from lab.environments.resolution import Resolver
from lab.environments.wanted import LATEST
from lab.failures.failure import FRAMEWORKS, Failure
from lab.failures.sameness import is_same
from lab.guest.protocol import OWN_CODE
from lab.model.machine import this_machine
from lab.model.options import RunOptions, options_for_a_script
from lab.model.packages import group_of, is_known
from lab.model.repro import Repro
from lab.results.record import Result
from lab.run.job import Job
from lab.search.shrink.confirming import Confirmed, Confirmer, job_in_empty_folder
from lab.search.shrink.finder import Finder, NoScript, place_in_kernel
from lab.search.shrink.header import distributions_used, is_local, script_of
from lab.search.shrink.matters import threshold_of, what_matters
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.script_file import ScriptFile
from lab.search.shrink.smaller import Shrinker, real_values_in, with_threshold
from lab.search.shrink.strings import without_stand_ins
from lab.search.shrink.trials import Outcome, one_process
from lab.search.shrink.variables import JobVariables
from lab.search.strategies.reducing import lowest
from lab.support.errors import CannotTest, LabError
from lab.support.progress import Progress


@dataclass
class Shrunk:
    """The result of a shrink. Without a `path`, `reason` says why there is no script."""

    verdict: str = "untestable"
    reason: str = ""
    failure: Failure | None = None
    path: Path | None = None
    level: str | None = None
    call: str | None = None
    needs: list[str] = field(default_factory=list)
    trials: int = 0
    notes: list[str] = field(default_factory=list)
    confirmed: Confirmed | None = None
    job_to_search: Result | None = None
    """The job's result, if the script lacks the package that made the bad argument."""


class Shrink:
    """One shrink. `shrunk` is up to date at every moment, and so is the script, in case the user interrupts."""

    def __init__(
        self, repro: Repro, options: RunOptions, target: Path, progress: Progress, *, real_values: bool
    ) -> None:
        self._job = Job.of(repro, options, this_machine())
        self._backend: Backend = choose_backend(self._job.options, self._job.wanted, Resolver())
        self._target, self._progress, self._may_hold_values = target, progress, real_values
        self._file = ScriptFile(target, self._job.secrets.for_code())
        self._settings = JobVariables.of(self._job).settings
        self._exit = ExitStack()
        self._finder = Finder(self._job, self._backend, progress, self._exit, real_values=real_values)
        self._history: list[Recipe] = []
        self.shrunk = Shrunk()

    def run(self) -> None:
        try:
            with self._exit:
                recipe = self._smallest(self._found())
            self._confirm(recipe)
        except NoScript as why:
            self._file.remove()
            self.shrunk.path, self.shrunk.reason = None, str(why)
        finally:
            if self.shrunk.path not in (None, self._target):
                self.shrunk.notes.append(f"Another file was saved as {self._target.name} meanwhile, and it was kept.")

    def _found(self) -> Recipe:
        try:
            recipe, self._failure = self._finder.find()
        finally:
            self.shrunk.trials = self._finder.trials_run
            if result := self._finder.result:
                self.shrunk.verdict, self.shrunk.failure, self._result = result.verdict, result.failure, result
        return recipe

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
                if below and self._passes(recipe.with_size(size, below)):
                    self.shrunk.needs = [f"a large input: it {threshold_of(recipe, size, 'wraps')}"]
                    break
        return recipe

    def _outcome(self, recipe: Recipe) -> Outcome:
        outcome = self._finder.outcome(recipe)
        self.shrunk.trials = self._finder.trials_run
        self._progress.counted(f"{self.shrunk.trials} trials, {max(len(self._history) - 1, 0)} of them smaller")
        return outcome

    def _fails(self, recipe: Recipe) -> bool:
        failure = self._outcome(recipe).failure
        return (
            failure is not None
            and is_same(without_stand_ins(failure), without_stand_ins(self._failure))
            and _exact_place(failure) == _exact_place(self._failure)
        )

    def _passes(self, recipe: Recipe) -> bool:
        return self._outcome(recipe).is_clean

    def _keep(self, recipe: Recipe) -> None:
        self._history.append(recipe)
        if self._may_hold_values or not real_values_in(recipe):
            self.shrunk.path = self._file.write(self._text(recipe, self._settings))

    def _last_valid(self) -> Recipe:
        """A step that made the inputs invalid still fails on a release with the fix, where the job's call passes."""
        history = self._history
        called = distributions_used(history[-1], self._failure, self._result)[:1]
        if not called or len(history) == 1 or self._failure.wrapped or history[0].call.level == "kernel":
            return history[-1]
        if called[0] in self._unpublished(history[-1]):
            return history[-1]
        self._progress.stage(f"Checking on the newest {called[0]} that the inputs are still valid")
        with suppress(CannotTest, LabError), ExitStack() as stack:
            options, newest = options_for_a_script(self._job.options), f"{called[0]}=={LATEST}"
            kept = [text for text in options.with_packages if group_of(text.partition("=")[0]) != group_of(called[0])]
            text, options = self._text(history[-1], self._settings), replace(options, with_packages=(*kept, newest))
            job, backend = job_in_empty_folder(self._job, "witness.py", text, options, stack)
            run_on_newest = stack.enter_context(one_process(job, backend, self._finder.trial_seconds, {}))

            def is_valid(recipe: Recipe) -> bool:
                return run_on_newest(code_of(recipe)).is_clean

            last = run_on_newest(code_of(history[-1]))
            if last.is_clean:
                self.shrunk.notes.append(f"The script is clean on the newest {called[0]}, so its inputs are valid.")
            elif last.failure and last.failure.is_kernel_fault and is_valid(history[0]):
                invalid = lowest(lambda step: not is_valid(history[step]), 1, len(history) - 1)
                self.shrunk.notes.append(f"A smaller script also failed on the newest {called[0]}, so it was not kept.")
                # That step may be from before the user's data was taken out.
                valid = Shrinker(history[invalid - 1], lambda each: self._fails(each) and is_valid(each))
                valid.plainer_data()
                self._keep(valid.best)
        return history[-1]

    # The script

    def _text(self, recipe: Recipe, variables: dict[str, str], result: Result | None = None) -> str:
        title, addresses = f"{self._failure.kind} in {recipe.call.title}", self._finder.addresses
        return script_of(recipe, self._failure, title, self._job, result or self._result, variables, addresses)

    def _unpublished(self, recipe: Recipe) -> list[str]:
        """List the packages that the index may lack. In the user's own Python, any unknown package may be one."""
        addresses, is_own_python = self._finder.addresses, self._job.options.backend == "current"
        return [
            name
            for name in distributions_used(recipe, self._failure, self._result)
            if (is_local(addresses[name]) if name in addresses else is_own_python and not is_known(name))
        ]

    def _confirm(self, recipe: Recipe) -> None:
        shrunk, text = self.shrunk, partial(self._text, recipe)
        try:
            with Confirmer(self._job, self._failure, self._file.path.name, text, self._progress) as confirmer:
                confirmed = confirmer.confirm(self._unpublished(recipe))
        except NoScript:
            shrunk.verdict = "untestable"
            raise
        shrunk.path, shrunk.confirmed = self._file.write(confirmed.content), confirmed
        shrunk.failure, shrunk.reason = confirmed.result.failure, confirmed.result.reason
        shrunk.notes += confirmed.notes
        if (maker := self._result.blamed_maker) and shrunk.failure and shrunk.failure.made_by == OWN_CODE:
            shrunk.job_to_search = self._result
            shrunk.notes.append(
                f"In the job, {maker} made the indices that this call is given. The script only holds their values, "
                f"so it cannot show which release of {maker} has a fix. Search with the job for that."
            )


def _exact_place(failure: Failure) -> Hashable:
    """All candidates run on one release, so their failures can be compared by exact lines."""
    lines = [(frame.file, frame.line) for frame in failure.frames if frame.package not in (None, *FRAMEWORKS)]
    return place_in_kernel(failure), tuple(lines[-1:])
