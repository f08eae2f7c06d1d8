"""One launch: bind its arguments, walk its programs, and report the first thing that goes wrong."""

from __future__ import annotations

import linecache
import math
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...device.contents import NO_VALUES_NOTE
from ...device.host import on_host
from ...frames import frame_at
from ...kernels.triton import NAME
from ...mode import is_virtual
from ...own_errors import forwards_a_call
from ...reporting import CheckerCannotFollow, CheckerFinding, cannot_follow, found, note, working_on
from ..grids import LARGEST_GRID, GridTooLarge
from . import autotune, formats, programs, sampling
from .accesses import Accesses
from .arguments import Arguments, NotOnTheGpu, bind, describe
from .faults import Fault, NeedsUnknownValue, Stop, Unfollowable, Waits, Wrapped
from .integers import LOWEST_ADDRESS, Integers
from .memory import Memory, Region
from .mlir import Line, Value
from .plan import Plan
from .programs import Grid
from .sampling import MOST_WORK, Budget
from .walker import Walker

if TYPE_CHECKING:
    from .compiled import CompiledKernel


class Launch:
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
        if is_virtual():
            from ...device import library

            library.raise_unnoticed_gap()
        if not all(0 <= length <= largest for length, largest in zip(self._grid, LARGEST_GRID)):
            raise GridTooLarge(
                f"no GPU can launch a grid of {self._grid} for {self._kernel.name}: the limits are {LARGEST_GRID}"
            )
        with self._reporting(), on_host():
            self._arguments = bind(self._kernel.src, given)
        if self._trial:
            self._trial.add(self._kernel, math.prod(self._grid))
        if 0 in self._grid:
            return
        if not is_virtual():
            with on_host():
                self._run()
            return
        from ...device import graphs

        # While a graph is captured, the tensors do not have their values yet, and a trial is no part of the graph.
        if not (self._trial and graphs.is_capturing()):
            graphs.run_or_record(self._run)

    def _run(self) -> None:
        with working_on(NAME, self._kernel.name), self._reporting(), np.errstate(all="ignore"):
            regions = [value for value in self._arguments.values if isinstance(value, Region)]
            for region in regions:
                region.forget_origin_if_written()
            only_addresses = bool(self._trial) or not all(region.contents.has_values for region in regions)
            plan = self._kernel.plan(only_addresses=only_addresses)
            parameters = plan.module.kernel.regions[0][0].arguments
            if len(parameters) != len(self._arguments.values):
                raise Unfollowable("takes an argument of a kind that the checker does not know")
            bound = list(zip(parameters, self._arguments.values))
            memory = Memory(self._kernel.width_of, casts_pointers=plan.casts_pointers)
            written = plan.written_pointers if only_addresses else set()
            outputs = [value for parameter, value in bound if parameter in written and isinstance(value, Region)]
            accesses = Accesses(memory, outputs, is_trial=bool(self._trial), makes_pointers=plan.makes_pointers)
            budget = Budget(MOST_WORK / 100 if self._trial else 2 * MOST_WORK if only_addresses else math.inf)
            walker = Walker(plan, accesses, self._grid, [_argument(*pair, memory) for pair in bound], budget)
            size = programs.batch_size(plan, only_addresses=only_addresses)
            if self._trial:
                self._try_corners(walker, accesses, size)
            elif only_addresses:
                self._walk_within_limit(walker, accesses, plan, budget)
            else:
                self._walk(walker, range(math.prod(self._grid)), size)
            if budget.has_skipped_turns and not self._trial:
                note(f"Of the long loops of {self._kernel.name}, a sample was checked: their first and last turns.")
            for view in memory.left_views:
                note(f"{self._kernel.name} reaches outside the view {view} but stays in its storage, which is legal.")

    def _walk(self, walker: Walker, numbers: Any, size: int) -> None:
        for batch in programs.in_batches(numbers, size):
            walker.run(programs.ids_of(batch, self._grid))

    def _try_corners(self, walker: Walker, accesses: Accesses, size: int) -> None:
        """A trial leaves out floats and most programs, so it ends early where it would need what those produce."""
        try:
            self._walk(walker, sampling.corners(self._grid), size)
        except (Waits, NeedsUnknownValue):
            note(f"Some configurations of {self._kernel.name} could be checked only in part.")
        except Fault as fault:
            if fault.kind != "uninitialised-read":
                # A card never runs a configuration that does not fit.
                self._kernel.require_fit()
                raise
        finally:
            accesses.undo()

    def _walk_within_limit(self, walker: Walker, accesses: Accesses, plan: Plan, budget: Budget) -> None:
        """The first batch shows what the others will cost, and how large they should be."""
        note(NO_VALUES_NOTE if is_virtual() else "Shapes only: tensors had no values.")
        note("Triton kernels that took a tensor without values had their addresses checked, and computed no floats.")
        total, size = math.prod(self._grid), programs.batch_size(plan, only_addresses=True)
        self._walk(walker, range(min(size, total)), size)
        affordable = max(1, MOST_WORK // max(budget.work(), 1)) * size
        has_arrays_of_lanes = budget.lanes() >= size * plan.largest_block
        later_size = programs.batch_size(plan, only_addresses=not has_arrays_of_lanes)
        if total <= size + affordable:
            self._walk(walker, range(size, total), later_size)
            return
        accesses.begin_sample()
        chosen = sampling.sample(self._grid, affordable)
        chosen = chosen[chosen >= size]
        note(
            f"Of the {total:,} programs of {self._kernel.name}, a sample of {size + len(chosen):,} was checked: "
            f"the first {size:,}, the first and last on each axis, and others from the whole grid."
        )
        self._walk(walker, chosen, later_size)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turns whatever goes wrong into a finding, or into a reason why the kernel cannot be followed."""
        from triton.runtime.errors import OutOfResources

        try:
            yield
        except (CheckerFinding, CheckerCannotFollow, OutOfResources):
            raise
        except Exception as error:
            problem = error
        else:
            return
        if isinstance(problem, Fault):
            self._report(problem)
        if isinstance(problem, Unfollowable):
            cannot_follow(f"the Triton checker cannot follow {self._place(problem)}: it {problem}")
        if isinstance(problem, NotOnTheGpu):
            raise ValueError(str(problem)) from None
        # This is the checker's own fault, which says nothing about what a GPU would have touched.
        cannot_follow(f"the Triton checker cannot follow {self._kernel.name}: {type(problem).__name__}: {problem}")

    def _report(self, fault: Fault) -> NoReturn:
        lines, lane = self._lines(fault), list(fault.position[1:])
        headline = f"{self._place(fault)} {fault}" + (f" (with {self._tuned})" if self._tuned else "")
        details = [
            *(f"{_short(line)}: {linecache.getline(*line).strip()}" for line in reversed(lines)),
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
        return f"{self._kernel.name} ({_short(lines[0])})" if lines else self._kernel.name


def _argument(parameter: Value, value: Region | float, memory: Memory) -> Any:
    if isinstance(value, Region):
        return memory.pointer_to(value)
    result = formats.constant(value or 0, parameter.type.element)
    if type(result) is Integers and result.low >= LOWEST_ADDRESS and formats.bits_of(parameter.type.element) == 64:
        # It may be a tensor's `data_ptr()`.
        result.anchor = result.low
    return result


def _short(line: Line) -> str:
    return f"{os.path.basename(line.file)}:{line.number}"
