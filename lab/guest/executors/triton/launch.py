"""One launch: bind its arguments, walk its programs, and report the first thing that goes wrong."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...device import graphs
from ...device.card import current_card
from ...device.grids import LARGEST_GRID, GridTooLarge
from ...device.launch import Launch
from ...device.tensors import forget_values
from ...internals.compilers import scratch_allocator
from ...internals.torch_names import current_device, on_host
from ...memory.history import Access
from ...protocol import WorkNotDone
from ...reporting import (
    CheckerFinding,
    UnsupportedCall,
    is_first_in_test,
    note,
    send_once_per_test,
    unchecked,
    unsupported,
    working_on,
)
from ...reporting.frames import short_place
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from . import agreement, autotune, coverage, formats, programs, repeats, sparse
from .accesses import Accesses
from .arguments import Arguments, NotOnTheGpu, bind
from .bounds import Bounds
from .budget import Budget
from .faults import Fault, NeedsUnknownValue, OutOfTime, Stop, UnsupportedKernel, Waits
from .footprints import Footprints, accesses_through_tables, changed_inputs, possible_accesses
from .integers import LOWEST_ADDRESS, FalseHint, Integers
from .memory import Memory, Region
from .mlir import Value
from .over_reads import OverReads
from .plan import Plan
from .programs import Grid
from .races import Races, races_for
from .reports import Reports
from .walker import Walker

if TYPE_CHECKING:
    from .compiled import CompiledKernel

# Running every program of a launch without values keeps the integers that it stores. That is worth a few seconds.
_MOST_WORK_FOR_INTEGERS = 600_000_000
# A launch that cannot be checked in this share of the timeout leaves the rest to later ones, which may show a fault.
_SHARE_OF_THE_TIMEOUT = 1 / 4
_MOST_LAUNCHES_REMEMBERED = 1000
_WORK_OF_A_SAMPLE = 1_000_000

is_choosing: ContextVar[bool] = ContextVar("is_choosing", default=False)
"""A package sets this around its routing or sampling, for which it has a reference that stands in without values."""
is_warming_up: ContextVar[bool] = ContextVar("is_warming_up", default=False)
"""A package sets this while it runs a batch whose results it discards, so that a race between programs does no harm."""


class TritonLaunch:
    """A kernel with its grid and its arguments."""

    @forwards_a_call
    def __init__(self, kernel: CompiledKernel, grid: tuple[Any, ...]) -> None:
        self._kernel = kernel
        self._grid: Grid = tuple(map(operator.index, grid))
        self._arguments = Arguments([], [])
        self._trial, self._is_choosing = autotune.current_trial.get(), is_choosing.get()
        if not self._trial:
            kernel.require_fit()
        # This refuses a kernel that the checker cannot read.
        self._module = kernel.ttir
        self._tuned = autotune.tuned_settings(kernel.src)

    def start(self, stream: int, given: tuple[Any, ...]) -> None:
        """Run it now, or at each replay of the graph that is being captured."""
        # Triton's launcher does nothing unless this is positive.
        total = max(0, math.prod(self._grid))
        if total:
            self._require_launchable()
        if not self._trial:
            self._allocate_scratch(total, stream)
        with self._reporting(), on_host():
            self._arguments = bind(self._kernel.src, given)
        operands = [value.operand for value in self._arguments.values if isinstance(value, Region)]
        self._launch = Launch(self._kernel.title, current_device(), reads=operands, writes=(), reports_accesses=True)
        # A walk finds out what the kernel touches. In a capture there is none.
        self._launch.accesses = []
        if graphs.is_capturing():
            plan = self._kernel.plan(only_addresses=True)
            self._launch.accesses = [*self._possible_accesses(), *accesses_through_tables(plan)]
        if self._trial:
            self._trial.add(self._kernel, total)
        # While a graph is captured, the tensors do not have their values yet, and a trial is no part of the graph.
        if total and not (self._trial and graphs.is_capturing()):
            undecided = {} if self._trial else autotune.undecided_inputs()

            def work(has_values: bool) -> None:
                self._run(has_values)
                for operand in operands:
                    if operand.name in undecided:
                        operand.allocation.why_undecided = undecided[operand.name]

            self._launch.start(work, stream)

    def _possible_accesses(self) -> list[Access]:
        given = zip(self._module.kernel.regions[0][0].arguments, self._arguments.values)
        regions = {parameter: value for parameter, value in given if isinstance(value, Region)}
        return list(possible_accesses(self._kernel.plan(only_addresses=True), regions))

    def _require_launchable(self) -> None:
        refusal = f"no GPU can launch a grid of {self._grid} for {self._kernel.title}"
        if not all(0 < length <= largest for length, largest in zip(self._grid, LARGEST_GRID)):
            raise GridTooLarge(f"{refusal}: the limits are {LARGEST_GRID}")
        is_cooperative = not self._trial and getattr(self._kernel.metadata, "launch_cooperative_grid", False)
        if is_cooperative and math.prod(self._grid) > (most := self._kernel.most_resident()):
            raise GridTooLarge(
                f"too many blocks in cooperative launch: {self._kernel.title} has a grid of {self._grid}, "
                f"and the {current_card().name} holds {most} of its programs at once"
            )

    @forwards_a_call
    def _allocate_scratch(self, programs: int, stream: int) -> None:
        """The descriptors that a kernel makes for TMA lie in memory that the script's own allocator provides."""
        metadata = self._kernel.metadata
        if size := getattr(metadata, "global_scratch_size", 0):
            scratch_allocator()(programs * metadata.num_ctas * size, metadata.global_scratch_align, stream)

    def _run(self, has_values: bool) -> None:
        self._over_reads = OverReads(self._reports)
        with working_on(self._kernel.title), self._reporting(), np.errstate(all="ignore"):
            try:
                has_values = has_values and self._keeps_sparse_values()
                self._try(self._trial, has_values) if self._trial else self._walk(only_addresses=not has_values)
            except NeedsUnknownValue:
                if not self._is_choosing:
                    raise
                self._leave_unfinished()
            except OutOfTime:
                seconds = SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
                reason = f"some programs of {self._kernel.title} were still unchecked after {seconds:g} s"
                send_once_per_test(WorkNotDone(f"{reason}, which is a quarter of the timeout; raise --timeout"))
            finally:
                self._over_reads.report()

    def _leave_unfinished(self) -> None:
        plan = self._kernel.plan(only_addresses=True)
        for parameter, region in self._bound_to(plan)[1].items():
            if parameter in plan.written_pointers:
                forget_values(region.allocation)
        unchecked(f"{self._kernel.title} chooses among floats without values, and was checked only up to that choice.")

    def _keeps_sparse_values(self) -> bool:
        """A huge tensor of zeros loses its values, unless a few programs show that the launch touches little of it."""
        regions = [each for each in self._arguments.values if isinstance(each, Region)]
        if huge := {each.allocation for each in regions if each.allocation.is_too_much(each.operand.size)}:
            plan = self._kernel.plan(only_addresses=True)
            if self._grid not in plan.sparse_grids:
                memory, _, arguments = self._bound_to(plan)
                sparse.forget_if_touched_much(
                    huge, self._kernel, plan, memory, self._grid, list(arguments.values()), self._over_reads
                )
        return self._launch.has_values()

    def _try(self, trial: autotune.Trial, has_values: bool) -> None:
        """Unless its results are to be compared, a trial leaves out the floats that no address depends on."""
        trial.bytes += sum(each.end - each.start for each in self._arguments.values if isinstance(each, Region))
        if has_values and trial.bytes <= trial.most_bytes_compared:
            self._walk(only_addresses=False)
            return
        trial.outputs = None
        try:
            self._walk(only_addresses=True)
        except NeedsUnknownValue:
            if not has_values:
                raise
            self._walk(only_addresses=False)

    def _bound_to(self, plan: Plan) -> tuple[Memory, dict[Value, Region], dict[Value, Any]]:
        """The launch's memory, and its tensors and all its arguments by the kernel's parameters."""
        parameters = plan.module.kernel.regions[0][0].arguments
        if len(parameters) != len(self._arguments.values):
            raise UnsupportedKernel("takes an argument of a kind that the checker does not know")
        given = dict(zip(parameters, map(self._checked_for_use, self._arguments.values)))
        regions = {parameter: value for parameter, value in given.items() if isinstance(value, Region)}
        memory = Memory(self._kernel.width_of, self._launch, casts_pointers=plan.casts_pointers)
        return memory, regions, {parameter: _argument(parameter, value, memory) for parameter, value in given.items()}

    def _walk(self, *, only_addresses: bool) -> None:
        plan = self._kernel.plan(only_addresses=only_addresses)
        memory, regions, arguments = self._bound_to(plan)
        has_false_hints = self._mark_broken_promises(arguments)
        if self._trial:
            self._trial.changed_inputs |= changed_inputs(plan, regions)
        if only_addresses:
            self._launch.accesses = self._possible_accesses()
            self._sample_for_races(plan, memory, regions, arguments)
        outputs = [region for each, region in regions.items() if only_addresses and each in plan.written_pointers]
        accesses = Accesses(
            memory, outputs, self._over_reads, is_trial=bool(self._trial), makes_pointers=plan.makes_pointers
        )
        budget, total = Budget(), math.prod(self._grid)
        walk = Walker(self._kernel, plan, accesses, self._grid, list(arguments.values()), budget).run_all
        if only_addresses:
            budget.deadline = time.monotonic() + SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
            # The bounds clear no program that uses a table of pointers, so the walk sees all that the tables name.
            accesses.footprints = Footprints() if plan.makes_pointers else None
        try:
            if not only_addresses:
                accesses.races = None if is_warming_up.get() else races_for(plan, regions, total)
                accesses.footprints = Footprints()
                walk(range(total))
                self._launch.accesses = list(accesses.footprints.accesses(memory.left_views))
                self._report_races(accesses.races)
            elif has_false_hints:
                walk(range(total))
            elif self._trial or not (plan.stores_integers and _walk_if_affordable(walk, total, budget)):
                accesses.give_up_values()
                known = {**arguments, **regions}
                key_of = partial(repeats.key_of, plan, self._grid, known)
                if not any(key_of(keeps_to_views=each) in plan.sound_launches for each in (True, False)):
                    coverage.check_all(self._grid, bounds := Bounds(plan, self._grid, known), budget, walk)
                    key = key_of(keeps_to_views=not (bounds.may_leave_a_view or memory.left_views))
                    if key and not self._over_reads.accepted and len(plan.sound_launches) < _MOST_LAUNCHES_REMEMBERED:
                        plan.sound_launches.add(key)
            if only_addresses and accesses.footprints:
                reached = accesses.footprints.accesses(memory.left_views)
                self._launch.accesses += [each._replace(is_partial=True) for each in reached]
            if self._trial and self._trial.outputs is not None:
                self._trial.outputs = agreement.outputs_of(plan, regions, accesses.writes_of_the_trial)
        finally:
            accesses.undo()
            accesses.finish()
        for view in memory.left_views:
            note(f"{self._kernel.title} reaches outside the view {view} but stays in its storage, which is legal.")

    def _sample_for_races(
        self, plan: Plan, memory: Memory, regions: dict[Value, Region], arguments: dict[Value, Any]
    ) -> None:
        """Without values, a few programs are run and undone, once for each grid, set of sizes and way to alias."""
        starts, total = [region.start for region in regions.values()], math.prod(self._grid)
        sizes = [
            value.low for each, value in arguments.items() if each not in regions and _is_a_size(plan, each, value)
        ]
        key = self._grid, *map(starts.index, starts), *sizes
        if is_warming_up.get() or key in plan.sampled_for_races or races_for(plan, regions, total) is None:
            return
        if not self._launch.has_values():
            unchecked("In a launch without values, only a few of the programs were searched for races with each other.")
        # Programs that wait for all others, as at a barrier, get no further in a sample.
        for numbers in (programs.neighbours(self._grid), range(total)):
            accesses = Accesses(memory, [], self._over_reads, is_trial=True, makes_pointers=plan.makes_pointers)
            accesses.races = races = races_for(plan, regions, total)
            budget = Budget()
            if plan.must_run_serially:
                # Skipping iterations would cost the locks their values.
                budget.deadline = time.monotonic() + SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
            else:
                budget.limit, budget.end = _WORK_OF_A_SAMPLE, 10 * _WORK_OF_A_SAMPLE
            try:
                Walker(self._kernel, plan, accesses, self._grid, list(arguments.values()), budget).run_all(numbers)
            except Stop as stop:
                if isinstance(stop, Waits) and plan.must_run_serially and len(numbers) < total:
                    continue
                if isinstance(stop, OutOfTime) and plan.must_run_serially:
                    raise
                # If it is a fault, the check of all programs finds it.
                if races and not isinstance(stop, Fault):
                    races.doubts.add("the few that were searched did not get to their end")
            finally:
                accesses.undo()
            break
        plan.sampled_for_races.add(key)
        self._report_races(races)

    def _report_races(self, races: Races | None) -> None:
        if races is None:
            return
        races.finish()
        for doubt in sorted(races.doubts):
            unchecked(f"A race between the programs of {self._kernel.title} is not ruled out: {doubt}.")
        if races.undecided:
            self._kernel.require_fit()
            place = f"{self._reports.place(races.undecided)} race in its launch at {short_place()}"
            reason = f"the lab cannot tell whether the programs of {place}, since a mask is undefined or has no values"
            send_once_per_test(WorkNotDone(reason))
        if race := races.found:
            # A card never runs a configuration that does not compile or fit.
            self._kernel.require_fit()
            if is_first_in_test(tuple(map(self._reports.place, (race.access.operation, race.other)))):
                self._reports.race(race)

    def _mark_broken_promises(self, arguments: dict[Value, Any]) -> bool:
        """A kernel that was compiled for one call may be launched with other arguments. Returns whether it is."""
        is_broken = False
        each = zip(arguments.items(), self._module.promised_divisors, self._arguments.shown)
        for (parameter, value), divisor, (name, _) in each:
            if type(value) is Integers and value.low % divisor:
                is_broken, promise = True, f"it was compiled for a `{name}` that is a multiple of {divisor}"
                value.hint = FalseHint(promise, parameter.type.is_pointer, divisor, np.array([value.low]))
                if not parameter.type.is_pointer:
                    # The compiler may also have made one mask serve several lanes.
                    reason = f"{self._kernel.title} got {name}={value.low}, but {promise}, so it may do anything"
                    send_once_per_test(WorkNotDone(reason))
        return is_broken

    def _checked_for_use(self, value: Region | float) -> Region | float:
        why = self._launch.why_unusable(value.operand) if isinstance(value, Region) else None
        return replace(value, why_unusable=why) if why else value  # type: ignore[type-var]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turns whatever goes wrong into a finding, or into a reason why the kernel is unsupported."""
        try:
            yield
        except (CheckerFinding, UnsupportedCall):
            raise
        except Exception as error:
            problem = error
        else:
            return
        # A card never runs a configuration that does not compile or fit.
        self._kernel.require_fit()
        if isinstance(problem, Fault):
            self._reports.fault(problem)
        if isinstance(problem, UnsupportedKernel):
            unsupported(f"the Triton checker does not support {self._reports.place(problem.operation)}: it {problem}")
        if isinstance(problem, NotOnTheGpu):
            raise ValueError(str(problem)) from None
        # This is the checker's own fault, which says nothing about what a GPU would have touched.
        unsupported(f"the Triton checker failed on {self._kernel.title}: {type(problem).__name__}: {problem}")

    @property
    def _reports(self) -> Reports:
        return Reports(self._kernel, self._grid, self._arguments, self._tuned)


def _argument(parameter: Value, value: Region | float, memory: Memory) -> Any:
    if isinstance(value, Region):
        return memory.pointer_to(value)
    result = formats.constant(value or 0, parameter.type.element)
    if type(result) is Integers and result.low >= LOWEST_ADDRESS and formats.bits_of(parameter.type.element) == 64:
        # It may be a tensor's `data_ptr()`.
        result.provenance = result.low
    return result


def _is_a_size(plan: Plan, parameter: Value, value: Any) -> bool:
    return type(value) is Integers and plan.needs(parameter) and value.low < LOWEST_ADDRESS


def _walk_if_affordable(walk: Any, total: int, budget: Budget) -> bool:
    """The first programs show what the others will cost. Returns whether all were run in full."""
    first = min(total, 1024)
    budget.limit = 2 * _MOST_WORK_FOR_INTEGERS
    walk(range(first))
    if budget.lanes() * total > _MOST_WORK_FOR_INTEGERS * first:
        return False
    walk(range(first, total))
    return not budget.has_skipped
