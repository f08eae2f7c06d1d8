"""Words what a kernel has done wrong, with its lines, its block and thread, and its arguments."""

from __future__ import annotations

import ctypes
import linecache
import os
import struct
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...device.launch import report_missing_values
from ...internals.torch_names import has_memory
from ...memory.allocation import Allocation
from ...memory.shadow import Origin, summary
from ...reporting import found, is_first_in_test, report_finding, unsupported
from ...reporting.frames import frame_at
from .allocations import require_known_owner
from .calls import Configuration
from .kernels import Kernel
from .lowering.sites import Line
from .regions import Regions
from .runtime import READ, WRITE, Region, Runtime, Space, Stop

_REASONS_FOR_NO_VERDICT = {
    Stop.WAITS: "waits for another block, another stream or the host, and only one block runs at a time",
    Stop.OVERFLOWS_STACK: "recurses deeper than the checker's stacks allow",
}


class Finding(NamedTuple):
    kind: str
    details: dict[str, Any]


class Reports:
    """For one run of a kernel. Each method reads the runtime's current request."""

    def __init__(
        self, runtime: Runtime, kernel: Kernel, configuration: Configuration, regions: Regions, arguments: bytearray
    ) -> None:
        self._runtime, self._request, self._state = runtime, runtime.request, runtime.state
        self._kernel, self._configuration, self._regions, self._arguments = kernel, configuration, regions, arguments
        self._underrun: tuple[Region, Finding] | None = None

    def fault(self, stop: Stop) -> None:
        """It returns only if the fault is in doubt, and the rest of the launch may settle that."""
        request, early = self._request, self._state.site_outside_an_array
        self.settle_underrun()
        if early and (stop is Stop.LEAVES_AN_ARRAY or self._lines(early) != self._lines(request.site)):
            finding = self._finding(
                "illegal-address", early, "reaches outside a local array, a variable or an argument"
            )
        elif stop in (Stop.OUT_OF_BOUNDS, Stop.WRAPPED, Stop.MISALIGNED, Stop.READ_ONLY):
            finding = self._of_an_access(stop)
            if stop is Stop.OUT_OF_BOUNDS and self._may_start_at_an_end():
                self._underrun = Region.from_address(request.region), finding
                self._underrun[0].tolerates_underruns = True
                return
        elif stop in (Stop.USES_MARKS, Stop.UPDATES_MARKS):
            finding = self._of_marks(stop)
        elif stop in (Stop.SKIPS_BARRIER, Stop.NOT_IN_MASK, Stop.DEADLOCKS):
            finding = self._of_waiting(stop)
        elif stop is Stop.FAILS_ASSERT:
            finding = self._finding("device-assert", request.site, f"fails `assert({self._text()})`")
        elif stop is Stop.TRAPS:
            finding = self._finding("launch-failure", request.site, "executes a trap")
        else:
            reason = _REASONS_FOR_NO_VERDICT.get(stop) or f"reaches {self._text()}"
            unsupported(f"the CUDA checker does not support {self._place(request.site)}: it {reason}")
        found(finding.kind, **finding.details)

    def settle_underrun(self) -> None:
        """A pointer that the kernel also uses within the tensor that starts there is that tensor's."""
        if self._underrun:
            region, finding = self._underrun
            if region.touched_to[READ] or region.touched_to[WRITE]:
                found(finding.kind, **finding.details)
            what = finding.details["message"].partition("\n")[0]
            unsupported(f"{what}, unless that pointer is the end of the tensor before it; the lab cannot tell")

    def race(self) -> None:
        request = self._request
        region, site, other_site = Region.from_address(request.region), request.site, request.other_site
        name, is_shared = self._regions.name_for(request.region, request.address), region.space == Space.SHARED
        other = "stores to" if request.other_use == WRITE else "loads from"
        what = (
            f"{self._verb()} byte {request.address - region.start} of {name}, which another thread {other} in any order"
        )
        other_block = _position(request.other_block, self._configuration.grid)
        is_of_one_block = other_block == tuple(self._runtime.block)
        more = [
            f"the other is {self._thread(other_block, request.other_thread)}, at {self._source(other_site)}",
            "put `__syncthreads()` between them, or `__syncwarp()` within a warp, or use atomics"
            if is_shared or is_of_one_block
            else "blocks run in any order: give each its own elements, or use atomics or a second launch",
        ]
        if is_first_in_test((self._place(site), self._place(other_site))):
            report_finding("race", **self._finding("race", site, what, name, more).details)

    def origin_of_marks(self) -> Origin:
        state = self._state
        known = self._regions.known.get(state.marked_region)
        if known and known.operand and known.operand.allocation.shadow:
            return known.operand.allocation.shadow.origin
        site = self._kernel.built.sites[state.marked_site]
        is_a_read = known or site.verb in ("loads from", "updates", "copies")
        cause = f"a read of unwritten bytes of {known.name if known else 'a local array'}" if is_a_read else site.verb
        line = next(iter(self._lines(state.marked_site or self._request.site)), Line(self._kernel.title, 0, ""))
        cause = cause or "the use of a local variable that was never set"
        return Origin((), None, line.file, line.number, self._kernel.title, is_computed=True, cause=cause)

    def _of_an_access(self, stop: Stop) -> Finding:
        request, region = self._request, Region.from_address(self._request.region)
        name, verb, size = self._regions.name_for(request.region, request.address), self._verb(), request.size
        known, offset = self._regions.known.get(request.region), request.address - region.start
        offset -= 2**64 * (offset >= 2**63)
        if region.space == Space.NOWHERE:
            require_known_owner(request.address)
            pointer = self._regions.pointer_before(request.address)
            what = f"{verb} address {request.address:#x}" + (f", through {pointer}" if pointer else "")
            return self._finding(
                "illegal-address", request.site, f"{what}, which is in no memory that a card can reach", pointer
            )
        if stop is Stop.MISALIGNED:
            what = f"{verb} byte {offset} of {name}, with an access that needs a multiple of {request.detail}"
            return self._finding("misaligned-address", request.site, what, name)
        if stop is Stop.READ_ONLY or (known and known.why_unusable):
            what = f"{verb} {name}, {(known and known.why_unusable) or 'which is constant'}"
            return self._finding("illegal-address", request.site, what, name)
        tensor = _tensor_in(known.operand.allocation) if known and known.operand else None
        length, element = region.end - region.start, tensor.element_size() if tensor is not None else size
        element, unit = (1, "bytes") if length % element or offset % element else (element, "elements")
        if unit == "elements" and tensor is None:
            unit = f"elements of {element} bytes"
        extent = f" to {(offset + size - 1) // element}" if size > element else ""
        what = f"{verb} offset {offset // element}{extent} of {name}, which has {length // element} {unit}"
        if stop is Stop.WRAPPED:
            what += f": a 32-bit offset has wrapped, and {(request.detail - region.start) // element} was meant"
        return self._finding("illegal-address", request.site, what, name, wrapped=stop is Stop.WRAPPED)

    def _may_start_at_an_end(self) -> bool:
        """One tensor's end can be the next one's start. If both are arguments, the pointer may be either."""
        request, region = self._request, Region.from_address(self._request.region)
        if region.space != Space.GLOBAL or region.touched_to[READ] or region.touched_to[WRITE]:
            return False
        before = self._regions.around(request.address) if request.address < region.start else 0
        return bool(before) and Region.from_address(before).end == region.start and self._regions.is_an_argument(before)

    def _of_marks(self, stop: Stop) -> Finding:
        request = self._request
        if self._state.has_read_missing_values:
            report_missing_values(f"{'a branch' if request.detail else 'an address'} in {self._place(request.site)}")
        origin, name = self.origin_of_marks(), self._regions.name_for(self._state.marked_region, 0)
        use = "takes a branch" if request.detail else "takes an address"
        what = "adds to, or otherwise updates," if stop is Stop.UPDATES_MARKS else f"{use} from a value that comes from"
        return self._finding("uninitialised-read", request.site, f"{what} {origin.describe()}", name)

    def _of_waiting(self, stop: Stop) -> Finding:
        request = self._request
        other = f"thread {_position(request.other_thread, self._configuration.block)}"
        if stop is Stop.NOT_IN_MASK:
            what = f"synchronises with the mask {request.detail:#010x}, which leaves out the thread's own lane"
        elif stop is Stop.DEADLOCKS:
            what = f"waits for {other}, which waits elsewhere, at {self._source(request.other_site)}"
        elif request.other_site:
            what = f"waits at a barrier, while {other} of the same warp waits at {self._source(request.other_site)}"
        else:
            what = f"waits at a barrier that only some threads reach: {other} has gone around it"
        return self._finding("race", request.site, what)

    def _finding(
        self,
        kind: str,
        site: int,
        what: str,
        name: str | None = None,
        more: Sequence[str] = (),
        *,
        wrapped: bool = False,
    ) -> Finding:
        lines, launch = self._lines(site), self._configuration
        for line in lines:
            _remember(line)
        where = f"block {tuple(self._runtime.block)} of the grid {tuple(launch.grid)}"
        where += f", thread {tuple(self._runtime.thread)} of {tuple(launch.block)}"
        sources = [f"{_short(line)}: {line.text}" for line in reversed(lines)]
        details = {
            "message": "\n  ".join(
                [f"{self._place(site)} {what}", *sources, where, *more, *self._describe_arguments()]
            ),
            "line": f"{lines[0].file}:{lines[0].number}" if lines else None,
            "argument": name.split("`")[1] if name and "`" in name else None,
            "inner_frames": [frame_at(line.file, line.number, self._kernel.title) for line in reversed(lines)],
        }
        return Finding(kind, {**details, "wrapped": wrapped, "kernel": self._kernel.title})

    def _describe_arguments(self) -> list[str]:
        described = []
        for name, allocation, address in self._regions.arguments():
            tensor, offset = _tensor_in(allocation), address - allocation.start
            held = (
                summary(tensor.dtype, tuple(tensor.shape))
                if tensor is not None
                else f"{allocation.end - allocation.start} bytes"
            )
            described.append(f"{name}: {held}" + (f", from byte {offset} of its storage" if offset else ""))
        for parameter in self._kernel.built.parameters:
            if parameter.format:
                (value,) = struct.unpack_from(parameter.format, self._arguments, parameter.offset)
                described.append(
                    f"{parameter.name}: {value:g}" if isinstance(value, float) else f"{parameter.name}: {value}"
                )
        return described

    def _verb(self) -> str:
        is_atomic = self._kernel.built.sites[self._request.site].verb == "updates"
        return "updates" if is_atomic else "stores to" if self._request.use == WRITE else "loads from"

    def _text(self) -> str:
        return ctypes.string_at(self._request.detail).decode(errors="replace")

    def _thread(self, block: tuple[int, ...], number: int) -> str:
        return f"thread {_position(number, self._configuration.block)} of block {block}"

    def _place(self, site: int) -> str:
        lines = self._lines(site)
        return f"{self._kernel.title} ({_short(lines[0])})" if lines else self._kernel.title

    def _source(self, site: int) -> str:
        return next((f"{_short(line)}: {line.text}" for line in self._lines(site)), "a line of a library's header")

    def _lines(self, site: int) -> list[Line]:
        return self._kernel.built.sites[site].lines


def _short(line: Line) -> str:
    return f"{os.path.basename(line.file)}:{line.number}"


def _position(number: int, sizes: Sequence[int]) -> tuple[int, ...]:
    return number % sizes[0], number // sizes[0] % sizes[1], number // sizes[0] // sizes[1]


def _remember(line: Line) -> None:
    """A finding quotes its lines through `linecache`, and the file that was compiled may be gone or patched."""
    cached = linecache.cache.get(line.file, ())
    lines = list(cached[2]) if len(cached) == 4 and cached[1] is None else []
    lines += ["\n"] * (line.number - len(lines))
    lines[line.number - 1] = f"{line.text}\n"
    linecache.cache[line.file] = (0, None, lines, line.file)


def _tensor_in(allocation: Allocation) -> torch.Tensor | None:
    """A kernel is given only addresses, but the Python code that has launched it usually holds the tensor."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        for value in list(frame.f_locals.values()):
            is_on_a_card = type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cuda and has_memory(value)
            if is_on_a_card and value.untyped_storage().data_ptr() == allocation.start:
                return value
    return None
