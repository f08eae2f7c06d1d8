"""`lab run --grow`: tries each distinct call of a clean run at sizes that fit the card, and reach 2**31 elements."""

import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

from lab.backends.base import Backend, Plan
from lab.backends.choice import choose_backend
from lab.backends.output import Output
from lab.environments.resolution import Resolver
from lab.environments.wanted import Wanted
from lab.failures.failure import Failure, Finding
from lab.guest.protocol.calls import CapturePlan
from lab.model.machine import this_machine
from lab.model.options import RunOptions
from lab.model.repro import Repro
from lab.results.folder import draft_folder, folder_name, publish
from lab.results.record import GrownCall, Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.run.verdict import Decision, after_growing
from lab.search.shrink.captured import Candidate, Captured
from lab.search.shrink.counts import names_in
from lab.search.shrink.header import addresses_in, script_of
from lab.search.shrink.larger import Grower, Growth, Limit
from lab.search.shrink.matters import threshold_of
from lab.search.shrink.recipe import Recipe
from lab.search.shrink.script import code_of
from lab.search.shrink.strings import versions_of
from lab.search.shrink.trials import ADDRESSES_ONLY, one_process
from lab.search.shrink.variables import JobVariables
from lab.support.errors import CannotTest
from lab.support.outputs import write_file
from lab.support.progress import Progress

TRIAL_SECONDS = 25
TRIAL_BYTES = 3 << 30
# The first run finds the functions, the second the classes of their arguments, and the third records both.
_MOST_RUNS = 3
_NOT_REBUILT = "no script could make its arguments again"


def run_and_grow(repro: Repro, options: RunOptions, progress: Progress) -> Result:
    job = Job.of(repro, replace(options, grow=False), this_machine())
    backend = choose_backend(job.options, job.wanted, Resolver())
    plan = CapturePlan([], [], every_call=True)
    runs = itertools.count(1)
    while True:
        with draft_folder() as draft:
            run = _GrowingRun(replace(job, capture=plan), backend, draft, progress, is_last=next(runs) == _MOST_RUNS)
            result = run_job(run.job, backend, draft, progress, run.note_plan, run.follow_up)
            if not run.not_wrapped:
                return publish(draft, result, repro.name)
        progress.stage("Recording the calls of plain functions in another run")
        plan = replace(plan, functions=[*plan.functions, *run.not_wrapped])


class _GrowingRun:
    def __init__(self, job: Job, backend: Backend, folder: Path, progress: Progress, *, is_last: bool) -> None:
        self._is_last = is_last
        self.job, self._backend, self._folder, self._progress = job, backend, folder, progress
        self.not_wrapped: list[str] = []
        """If this is not empty, the run must be repeated to record the calls of these functions."""
        self._addresses: dict[str, str] = {}

    def note_plan(self, plan: Plan) -> None:
        self._addresses = addresses_in(plan)

    def follow_up(self, result: Result, outputs: list[Output], wanted: Wanted) -> Result:
        self.job = replace(self.job, wanted=wanted)
        if result.verdict != "clean":
            return result
        captured = Captured(outputs[:1])
        if captured.not_wrapped and not self._is_last:
            self.not_wrapped = captured.not_wrapped
            return result
        findings: dict[object, Finding] = {}
        growths: list[tuple[str, Growth]] = []
        groups = captured.distinct()
        try:
            with one_process(
                self.job, self._backend, TRIAL_SECONDS, ADDRESSES_ONLY, most_bytes=TRIAL_BYTES, tunes_afresh=False
            ) as run_trial:
                for number, group in enumerate(groups, 1):
                    recipes = [(recipe, each) for each in group if (recipe := each.recipe())]
                    recipe, candidate = max(recipes, key=lambda pair: _merit(pair[0]))
                    self._progress.stage(f"Growing {candidate.call.title}, call {number} of {len(groups)}")
                    names = names_in(candidate.launches)
                    growth = Grower(run_trial).grow(next(versions_of(recipe, self.job.secrets.for_code())), names)
                    growths.append((candidate.call.title, growth))
                    for limit in growth.limits:
                        if (key := _key(limit.failure)) not in findings:
                            findings[key] = self._finding(limit, candidate, growth, result)
        except CannotTest as obstacle:
            growths += [(group[0].call.title, Growth(unsupported=[str(obstacle)])) for group in groups[len(growths) :]]
        growths += [(title, Growth(unsupported=[_NOT_REBUILT])) for title in captured.not_rebuilt()]
        found = sorted(findings.values(), key=lambda finding: not finding.wrapped)
        grown = tuple(GrownCall(call=title, gaps=tuple(each.unsupported)) for title, each in growths if each.has_kernel)
        complete = [not each.gaps for each in grown]
        decision = after_growing(Decision("clean", result.reason), found, sum(complete), complete.count(False))
        facts = {"verdict": decision.verdict, "reason": decision.reason, "failure": decision.failure, "reusable": False}
        notes = (*_notes_on(growths), *(self._left_out() if found else ()), *result.notes)
        details = {"findings": (*found, *result.findings), "notes": notes, "grown": grown}
        return result.model_copy(update=facts | details)

    def _left_out(self) -> list[str]:
        variables = JobVariables.of(self.job)
        names = ", ".join([*variables.if_needed, *variables.withheld])
        note = f"The grown scripts do not hold your values of {names}. Add any that matter with --env."
        return [note] if names else []

    def _finding(self, limit: Limit, candidate: Candidate, growth: Growth, result: Result) -> Finding:
        failure = limit.failure
        verb = "wraps" if failure.wrapped else "passes the limit of a grid"
        threshold = f"{candidate.call.title} {threshold_of(limit.recipe, limit.size, verb)}"
        if failure.wrapped and growth.narrowed:
            threshold += f" (with int32 {' and '.join(growth.narrowed)}, as in the package's own calls)"
        name = folder_name(f"{candidate.call.title}-{len(list(self._folder.glob('grown/*'))) + 1}")
        script = self._folder / "grown" / f"{name}.py"
        settings = JobVariables.of(self.job).settings
        text = script_of(limit.recipe, failure, threshold, self.job, result, settings, self._addresses)
        write_file(script, text, self.job.secrets.for_code())
        header_lines = text.count("\n") - code_of(limit.recipe).count("\n")
        facts = {
            "message": f"{threshold}: {_in_the_script(failure.message, script, header_lines)}",
            "kernel_line": failure.kernel_line and _in_the_script(failure.kernel_line, script, header_lines),
            "frames": tuple(frame for frame in failure.frames if frame.package),
            "kernel": _kernel_of(failure),
            "found_by": "checker",
        }
        finding = Finding.of(failure.model_copy(update={**facts, "test": candidate.test}), [candidate.test])
        return self.job.marked(finding.model_copy(update={"script": str(script.relative_to(self._folder))}))


def _notes_on(growths: list[tuple[str, Growth]]) -> list[str]:
    notes = [f"{title} was not fully grown: {why}." for title, growth in growths for why in growth.unsupported]
    if kept := [f"{title} {', '.join(map(str, each.kept))}" for title, each in growths if each.kept]:
        notes.append(f"These lengths were kept, as the model's own: {'; '.join(dict.fromkeys(kept))}.")
    if plain := sorted({title for title, growth in growths if not growth.has_kernel}):
        notes.append(f"These calls reach no kernel that the lab checks, so they were not grown: {', '.join(plain)}.")
    return list(dict.fromkeys(notes))


def _merit(recipe: Recipe) -> tuple[int, ...]:
    """Prefer a call with a backward pass, then the most distinct sizes, then 16-bit floats, then the widest rows."""
    tensors = [tensor for _, tensor in recipe.tensors()]
    is_narrow = any("float16" in tensor.dtype for tensor in tensors)
    elements = [math.prod(tensor.shape) for tensor in tensors]
    width = max((tensor.shape[-1] for tensor in tensors if tensor.shape), default=0)
    return bool(recipe.gradients), len(recipe.sizes.names), is_narrow, width, -sum(elements)


def _key(failure: Failure) -> object:
    """A kernel of the user's lies in another file in each trial, so a place is known by its text."""
    if failure.wrapped:
        return failure.kernel, failure.kernel_source, failure.argument
    return _kernel_of(failure)


def _kernel_of(failure: Failure) -> str | None:
    """A grid that is too large is an exception, which names its kernel only in its message."""
    named = re.search(r" for (\w+): ", failure.message)
    return failure.kernel or (named[1] if named else None)


def _in_the_script(text: str, script: Path, header_lines: int) -> str:
    return re.sub(r"[^\s(]*trial_\d+\.py:(\d+)", lambda place: f"{script.name}:{int(place[1]) + header_lines}", text)
