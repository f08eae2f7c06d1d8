"""Lets a launch go on after a load out of bounds that the user has accepted.

On a card such lanes hold whatever lies next to the tensor, so here they are undefined. A kernel may mask them away. If
they decide an address or a branch, or reach a result that is used, that is a finding of its own.
"""

from __future__ import annotations

from .faults import Fault
from .integers import Array
from .programs import ids_of
from .reports import Reports
from .undefined import Undefined


class OverReads:
    """Those of one launch."""

    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self.accepted: dict[object, Fault] = {}
        """The first fault of each load from each argument."""

    def undefined_lanes(self, fault: Fault, batch: Array) -> Undefined | None:
        """None if the fault must end the launch. `batch` has the numbers of the programs that are being walked."""
        if fault.overrun is None:
            return None
        access, region = fault.overrun
        fault.operation, key = access.operation, (access.operation, fault.argument)
        if access.operation.name != "tt.load" or not (key in self.accepted or self._reports.is_accepted(fault)):
            return None
        fault.program = tuple(map(int, ids_of(batch[fault.position[0]], self._reports.grid)))
        self.accepted.setdefault(key, fault)
        addresses = access.pointers.array()
        lanes = access.where_on((addresses < region.storage_start) | (addresses > region.storage_end - access.size))
        return Undefined(None, lanes, self._reports.origin(access.operation, f"a load outside {region.name}"))

    def report(self) -> None:
        """Call this from the script's own thread, whose stack the findings show."""
        for fault in self.accepted.values():
            self._reports.accepted_fault(fault)
