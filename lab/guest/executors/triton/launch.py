"""One launch: bind its arguments, walk its programs, and report the first thing that goes wrong."""

from __future__ import annotations

import linecache
import math
import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...device import graphs
from ...device.grids import LARGEST_GRID, GridTooLarge
from ...device.launch import Launch
from ...internals.torch_names import current_device, on_host
from ...protocol import WorkNotDone
from ...reporting import CheckerFinding, UnsupportedCall, found, note, send_once_per_test, unsupported, working_on
from ...reporting.frames import frame_at
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from . import autotune, coverage, formats, programs
from .accesses import Accesses
from .arguments import Arguments, NotOnTheGpu, bind, describe
from .bounds import Bounds
from .budget import Budget
from .faults import Fault, NeedsUnknownValue, OutOfTime, Stop, UnsupportedKernel, Wrapped
from .integers import LOWEST_ADDRESS, Integers
from .memory import Memory, Region
from .mlir import Line, Value
from .programs import Grid
from .walker import Walker

if TYPE_CHECKING:
    from .compiled import CompiledKernel

# Running every program of a launch without values keeps the integers that it stores. That is worth a few seconds.
_MOST_WORK_FOR_INTEGERS = 600_000_000
# A launch that cannot be checked in this share of the timeout leaves the rest to later ones, which may show a fault.
_SHARE_OF_THE_TIMEOUT = 1 / 4


class TritonLaunch:
    """A kernel with its grid and its arguments."""

    @forwards_a_call
    def __init__(self, kernel: CompiledKernel, grid: tuple[Any, ...]) -> None:
        self._kernel = kernel
        self._grid: Grid = tuple(map(operator.index, grid))
        self._arguments = Arguments([], [])
        self._tuned = autotune.tuned_settings(kernel.src)
        self._trial = autotune.current_trial.get()

    def start(self, given: tuple[Any, ...]) -> None:
        """Run it now, or at each replay of the graph that is being captured."""
        if not all(0 <= length <= largest for length, largest in zip(self._grid, LARGEST_GRID)):
            raise GridTooLarge(
                f"no GPU can launch a grid of {self._grid} for {self._kernel.name}: the limits are {LARGEST_GRID}"
            )
        with self._reporting(), on_host():
            self._arguments = bind(self._kernel.src, given)
        operands = [value.operand for value in self._arguments.values if isinstance(value, Region)]
        self._launch = Launch(self._kernel.name, current_device(), reads=operands, writes=(), reports_accesses=True)
        if self._trial:
            self._trial.add(self._kernel, math.prod(self._grid))
        # While a graph is captured, the tensors do not have their values yet, and a trial is no part of the graph.
        if 0 not in self._grid and not (self._trial and graphs.is_capturing()):
            self._launch.start(self._run)

    def _run(self, has_values: bool) -> None:
        with working_on(self._kernel.name), self._reporting(), np.errstate(all="ignore"):
            try:
                self._try(has_values) if self._trial else self._walk(only_addresses=not has_values)
            except OutOfTime:
                seconds = SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
                reason = f"some programs of {self._kernel.name} were still unchecked after {seconds:g} s"
                send_once_per_test(WorkNotDone(f"{reason}, which is a quarter of the timeout; raise --timeout"))

    def _try(self, has_values: bool) -> None:
        """A trial leaves out floats, unless an address turns out to depend on them."""
        try:
            try:
                self._walk(only_addresses=True)
            except NeedsUnknownValue:
                if not has_values:
                    raise
                self._walk(only_addresses=False)
        except Fault:
            # A card never runs a configuration that does not fit.
            self._kernel.require_fit()
            raise

    def _walk(self, *, only_addresses: bool) -> None:
        plan = self._kernel.plan(only_addresses=only_addresses)
        parameters = plan.module.kernel.regions[0][0].arguments
        if len(parameters) != len(self._arguments.values):
            raise UnsupportedKernel("takes an argument of a kind that the checker does not know")
        given = dict(zip(parameters, map(self._checked_for_use, self._arguments.values)))
        regions = {parameter: value for parameter, value in given.items() if isinstance(value, Region)}
        memory = Memory(self._kernel.width_of, self._launch, casts_pointers=plan.casts_pointers)
        arguments = {parameter: _argument(parameter, value, memory) for parameter, value in given.items()}
        outputs = [region for each, region in regions.items() if only_addresses and each in plan.written_pointers]
        accesses = Accesses(memory, outputs, is_trial=bool(self._trial), makes_pointers=plan.makes_pointers)
        budget, total = Budget(), math.prod(self._grid)
        walker = Walker(plan, accesses, self._grid, list(arguments.values()), budget)

        def walk(numbers: Any) -> None:
            while len(numbers):
                # A walk that keeps an array for each lane needs smaller batches to stay within the processor's cache.
                is_light = only_addresses and budget.lanes() < walker.programs_walked * plan.largest_block
                size = programs.batch_size(plan, has_arrays_of_lanes=not is_light)
                walker.run(programs.ids_of(numbers[:size], self._grid))
                numbers = numbers[size:]

        try:
            if not only_addresses:
                walk(range(total))
            elif self._trial or not (plan.stores_integers and _walk_if_affordable(walk, total, budget)):
                accesses.give_up_values()
                budget.deadline = time.monotonic() + SETTINGS.timeout * _SHARE_OF_THE_TIMEOUT
                coverage.check_all(self._grid, Bounds(plan, self._grid, {**arguments, **regions}), budget, walk)
        finally:
            accesses.undo()
            accesses.finish()
        for view in memory.left_views:
            note(f"{self._kernel.name} reaches outside the view {view} but stays in its storage, which is legal.")

    def _checked_for_use(self, value: Region | float) -> Region | float:
        why = self._launch.why_unusable(value.operand) if isinstance(value, Region) else None
        return replace(value, why_unusable=why) if why else value  # type: ignore[type-var]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turns whatever goes wrong into a finding, or into a reason why the kernel is unsupported."""
        from triton.runtime.errors import OutOfResources

        try:
            yield
        except (CheckerFinding, UnsupportedCall, OutOfResources):
            raise
        except Exception as error:
            problem = error
        else:
            return
        if isinstance(problem, Fault):
            self._report(problem)
        if isinstance(problem, UnsupportedKernel):
            unsupported(f"the Triton checker does not support {self._place(problem)}: it {problem}")
        if isinstance(problem, NotOnTheGpu):
            raise ValueError(str(problem)) from None
        # This is the checker's own fault, which says nothing about what a GPU would have touched.
        unsupported(f"the Triton checker failed on {self._kernel.name}: {type(problem).__name__}: {problem}")

    def _report(self, fault: Fault) -> NoReturn:
        lines, lane = self._lines(fault), list(fault.position[1:])
        headline = f"{self._place(fault)} {fault}" + (f" (with {self._tuned})" if self._tuned else "")
        details = [
            *(f"{line.short}: {linecache.getline(*line).strip()}" for line in reversed(lines)),
            f"program {fault.program} of the grid {self._grid}" + (f", lane {lane}" if lane else ""),
            *describe(self._kernel.src, self._arguments),
        ]
        found(
            fault.kind,
            "\n  ".join([headline, *details]),
            line=f"{lines[0].file}:{lines[0].number}" if lines else None,
            argument=fault.argument,
            wrapped=isinstance(fault, Wrapped),
            inner_frames=[frame_at(*line, self._kernel.name) for line in reversed(lines)],
        )

    def _lines(self, stop: Stop) -> list[Line]:
        return self._kernel.module.lines_of(stop.operation) if stop.operation else []

    def _place(self, stop: Stop) -> str:
        lines = self._lines(stop)
        return f"{self._kernel.name} ({lines[0].short})" if lines else self._kernel.name


def _argument(parameter: Value, value: Region | float, memory: Memory) -> Any:
    if isinstance(value, Region):
        return memory.pointer_to(value)
    result = formats.constant(value or 0, parameter.type.element)
    if type(result) is Integers and result.low >= LOWEST_ADDRESS and formats.bits_of(parameter.type.element) == 64:
        # It may be a tensor's `data_ptr()`.
        result.provenance = result.low
    return result


def _walk_if_affordable(walk: Any, total: int, budget: Budget) -> bool:
    """The first programs show what the others will cost. Returns whether all were run in full."""
    first = min(total, 1024)
    budget.limit = 2 * _MOST_WORK_FOR_INTEGERS
    walk(range(first))
    if budget.lanes() * total > _MOST_WORK_FOR_INTEGERS * first:
        return False
    walk(range(first, total))
    return not budget.has_skipped
