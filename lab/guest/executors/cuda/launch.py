"""One launch: copy its arguments, run its threads, and serve what the runtime asks for on the way."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence

from ...device import graphs, library
from ...device.launch import Launch, access_for
from ...internals.torch_names import current_device, on_host, untraced
from ...memory.allocation import Operand
from ...memory.history import Access, Use
from ...protocol import WorkNotDone
from ...reporting import note, send_once_per_test, unchecked
from ...reporting.frames import short_place
from ...reporting.overdue import stop_if_overdue
from ...reporting.own_errors import forwards_a_call
from .allocations import allocation_around
from .calls import Configuration, PassOn, Symbol
from .kernels import Kernel, kernel_of, title_of, unit_at
from .lowering.ir import rounded_up
from .printing import print_for_kernel
from .refusals import Refusal, refusal_of_resources, refusal_of_sizes
from .regions import Regions
from .reports import Reports
from .runtime import SPARE_STACK_BYTES, Runtime, Stop, runtime_for
from .toolkit.tools import Tools


@untraced
def start(tools: Tools, symbol: Symbol, configuration: Configuration, arguments: Sequence[int], pass_on: PassOn) -> int:
    """Returns the error code of the call that has launched it."""
    unit, name = unit_at(symbol.code), symbol.name.decode()
    if refusal := refusal_of_sizes(configuration, unit.architecture):
        return _refuse(title_of(name), refusal, has_threads=0 not in (*configuration.grid, *configuration.block))
    kernel = kernel_of(tools, unit, name)
    if refusal := refusal_of_resources(configuration, kernel, symbol.bytes):
        return _refuse(kernel.title, refusal, has_threads=True)
    pass_on(kernel.title, CudaLaunch(runtime_for(tools), kernel, configuration, arguments).start)
    return 0


def _refuse(kernel: str, refusal: Refusal, *, has_threads: bool) -> int:
    """The error is the program's to handle. If nothing asks for it, whatever comes next raises it."""
    sentence = f"card refuses the launch at {short_place()}: {kernel} {refusal.reason}"
    note(f"A {sentence}.")
    if has_threads:
        send_once_per_test(WorkNotDone(f"a {sentence}"))
    return library.keep_for_next_launch(refusal.as_error(kernel), refusal.code, is_only_torchs=not has_threads)


class CudaLaunch:
    """A kernel with its grid and a copy of its arguments."""

    def __init__(
        self, runtime: Runtime, kernel: Kernel, configuration: Configuration, arguments: Sequence[int]
    ) -> None:
        self._runtime, self._kernel = runtime, kernel
        self._configuration = Configuration.from_buffer_copy(configuration)
        self._arguments = bytearray()
        for index, parameter in enumerate(kernel.built.parameters):
            self._arguments += bytes(parameter.offset - len(self._arguments))
            self._arguments += ctypes.string_at(arguments[index], parameter.size)
        names = kernel.built.pointer_names
        self._pointers = {name: struct.unpack_from("Q", self._arguments, offset)[0] for offset, name in names.items()}

    @forwards_a_call
    def start(self) -> None:
        """Run it now, or at each replay of the graph that is being captured."""
        stream = self._configuration.stream
        # A run finds what it needs by itself. A graph must know now which tensors these addresses belong to.
        with on_host():
            operands = self._operands() if graphs.is_capturing(stream) else {}
        self._launch = Launch(
            self._kernel.title, current_device(), reads=list(operands.values()), writes=(), reports_accesses=True
        )
        self._launch.accesses = list(self._possible_accesses(operands)) if graphs.is_capturing(stream) else []
        self._launch.start(self._run, stream)

    def _operands(self) -> dict[str, Operand]:
        found = ((name, allocation_around(address)) for name, address in self._pointers.items())
        return {name: Operand(f"`{name}`", each.start, each.end, each) for name, each in found if each}

    def _possible_accesses(self, operands: dict[str, Operand]) -> Iterator[Access]:
        """For the search for races among the branches of a graph, whose capture runs nothing."""
        built = self._kernel.built
        uses: dict[Use, list[int | None]] = {"reads": built.read, "writes": built.written}
        for use, offsets in uses.items():
            for offset in offsets:
                if offset is None:
                    yield Access(use, 0, 2**64, shown="whatever a pointer in memory names", is_partial=True)
                elif operand := operands.get(built.pointer_names.get(offset, "")):
                    yield from filter(None, [access_for(use, operand, is_partial=True)])

    def _run(self, _: bool) -> None:
        with self._runtime.lock:
            regions = Regions(self._runtime, self._kernel, self._launch, self._pointers, self._configuration)
            self._prepare()
            is_complete = False
            try:
                self._serve(
                    regions, Reports(self._runtime, self._kernel, self._configuration, regions, self._arguments)
                )
                is_complete = True
            finally:
                regions.finish(is_complete=is_complete)
                self._launch.accesses = list(regions.accesses())
            self._say_what_is_unchecked()

    def _prepare(self) -> None:
        kernel, state = self._kernel, self._runtime.state
        self._runtime.reset()
        ctypes.memmove(kernel.address("lab_parameters"), bytes(self._arguments), len(self._arguments))
        state.grid, state.block = self._configuration.grid, self._configuration.block
        state.prepare = kernel.address("lab_prepare")
        setattr(state, "run_thread" if kernel.built.threads_wait else "run_block", kernel.address("lab_run"))
        state.stack_bytes = rounded_up(kernel.built.stack_bytes, 1024) + SPARE_STACK_BYTES
        state.cell_bits = kernel.built.cell_bytes.bit_length() - 1
        # Most faults of a large launch lie at its end. A block that waits does so for an earlier one.
        state.starts_at_the_last_block = not kernel.built.blocks_may_wait

    def _serve(self, regions: Regions, reports: Reports) -> None:
        runtime, request = self._runtime, self._runtime.request
        stop = runtime.start()
        while stop is not Stop.FINISHED:
            if stop is Stop.NEEDS_REGION:
                request.region = regions.at(request.address)
            elif stop is Stop.NEEDS_SHADOW:
                regions.give_shadow(request.region, reports.origin_of_marks())
            elif stop is Stop.PRINTS:
                print_for_kernel(request.address, request.detail, regions)
            elif stop is Stop.RACES:
                reports.race()
            elif stop is Stop.TIME_PASSED:
                stop_if_overdue()
            else:
                reports.fault(stop)
            stop = runtime.resume()
        reports.settle_underrun()

    def _say_what_is_unchecked(self) -> None:
        if self._runtime.state.has_sampled_races:
            unchecked(
                "Of a large launch of a CUDA kernel, only the first accesses to global memory were searched for races."
            )
        if self._kernel.built.copies_asynchronously:
            unchecked(
                f"The asynchronous copies of {self._kernel.title} were done at once, so a missing wait goes unseen."
            )
