"""Words what a launch has done wrong, with the kernel's lines, its programs and its arguments."""

from __future__ import annotations

import linecache
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ...memory.shadow import Origin
from ...protocol import StackFrame
from ...reporting import found, is_first_in_test, report_finding
from ...reporting.accepted import is_accepted
from ...reporting.frames import frame_at
from .arguments import Arguments, describe
from .faults import Fault, Wrapped
from .mlir import Line, Operation
from .programs import Grid, ids_of
from .races import Race
from .undefined import unspecified_at

if TYPE_CHECKING:
    from .compiled import CompiledKernel


class Reports(NamedTuple):
    """For one launch. `tuned` has the constants that an autotuner has chosen."""

    kernel: CompiledKernel
    grid: Grid
    arguments: Arguments
    tuned: str

    def fault(self, fault: Fault) -> NoReturn:
        found(fault.kind, **self._finding(fault))

    def accepted_fault(self, fault: Fault) -> None:
        # A card never runs a configuration that does not compile or fit.
        self.kernel.require_fit()
        if is_first_in_test((fault.kind, self.place(fault.operation), fault.argument)):
            report_finding(fault.kind, **self._finding(fault))

    def is_accepted(self, fault: Fault) -> bool:
        return is_accepted(fault.kind, self.kernel.title, fault.argument, self._frames(fault.operation))

    def origin(self, operation: Operation, cause: str) -> Origin:
        return unspecified_at(self._lines(operation), self.kernel.title, cause)

    def _finding(self, fault: Fault) -> dict[str, Any]:
        lane = list(fault.position[1:])
        program = f"program {fault.program} of the grid {self.grid}" + (f", lane {lane}" if lane else "")
        message = self._message(fault.operation, str(fault), [*self._sources(fault.operation), program])
        details = self._details(fault.operation, fault.argument)
        return {"message": message, "wrapped": isinstance(fault, Wrapped), **details}

    def race(self, race: Race) -> None:
        operation, element = race.access.operation, f"offset {race.region.offset(race.address)} of {race.region.name}"
        value = "a different value " if operation.name == "tt.store" else ""
        lines = [
            f"program {ids_of(program, self.grid)} of the grid {self.grid} at {source}"
            for program, its_operation in ((race.program, operation), (race.other_program, race.other))
            for source in self._sources(its_operation)[-1:]
        ]
        lines.append("programs run in any order: give each its own elements, or use atomics, a lock or a second launch")
        what = f"{race.access.verb} {element}, which another program stores {value}to"
        report_finding("race", self._message(operation, what, lines), **self._details(operation, race.region.argument))

    def place(self, operation: Operation | None) -> str:
        lines = self._lines(operation)
        return f"{self.kernel.title} ({lines[0].short})" if lines else self.kernel.title

    def _message(self, operation: Operation | None, what: str, lines: list[str]) -> str:
        headline = f"{self.place(operation)} {what}" + (f" (with {self.tuned})" if self.tuned else "")
        return "\n  ".join([headline, *lines, *describe(self.kernel.src, self.arguments)])

    def _details(self, operation: Operation | None, argument: str | None) -> dict[str, Any]:
        lines = self._lines(operation)
        return {
            "line": f"{lines[0].file}:{lines[0].number}" if lines else None,
            "argument": argument,
            "inner_frames": self._frames(operation),
        }

    def _frames(self, operation: Operation | None) -> list[StackFrame]:
        return [frame_at(*line, self.kernel.title) for line in reversed(self._lines(operation))]

    def _sources(self, operation: Operation | None) -> list[str]:
        return [f"{line.short}: {linecache.getline(*line).strip()}" for line in reversed(self._lines(operation))]

    def _lines(self, operation: Operation | None) -> list[Line]:
        return self.kernel.ttir.lines_of(operation) if operation else []
