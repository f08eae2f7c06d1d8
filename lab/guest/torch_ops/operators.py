"""The kernel that stands behind the CUDA dispatch key, in the place of each of torch's own.

A call takes three steps. If its shapes and dtypes are new, torch's real CUDA code is probed for errors (`probes.py`).
The CPU kernel then runs on aliases of the arguments (`computing.py`), and its results move to the device
(`results.py`). It becomes a `Launch` only if some check has state on one of its tensors, or a graph is being captured.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..device import graphs, library, streams
from ..device.host import LOWEST_ADDRESS, quick_alias, tensors_in
from ..device.tensors import allocate, has_values, known_allocation_of, note_zeroed, restore_values, shrunk_storages
from ..internals.torch_names import as_plain_tensor, has_memory, identity_of
from ..memory.table import TABLE
from ..reporting import activity
from ..settings import SETTINGS
from . import failures, host_memory, host_operators, nan_origins, ordering, probes, results, seeds, traits
from .allocations import origin_here
from .capturing import capture
from .computing import compute, compute_into
from .missing import limits
from .missing import operators as without_values
from .prepared_calls import call_on_host, device_of, generator_of, is_freed, launch_of
from .schemas import Call, Schema
from .uninitialised import Trace, mark_what_no_group_wrote

_MOST_PLANS = 1000


class Plan(NamedTuple):
    """What a probe has shown about all calls with one signature."""

    device: torch.device
    is_complete: bool
    layouts: Any
    # How far the call moves its generator's offset. It is 0 if the call draws no random numbers.
    random_step: int
    allocated_bytes: int
    makes_a_huge_tensor: bool
    seconds: float
    footprint: probes.Footprint | None
    # Whether the host waits for the stream within the call.
    waits: bool
    has_only_integers: bool


class Operator:
    """One overload of one operator."""

    def __init__(self, name: str, real_kernel: probes.RealKernel) -> None:
        self._schema = Schema(name)
        self._real_kernel = real_kernel
        self._has_out = self._schema.name in traits.WRITING_STRAIGHT_TO_THE_CARD
        self._plans: dict[object, Plan] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema, call = self._schema, Call(args, kwargs)
        if probes.state.is_probing:
            return probes.call_real_kernel(schema, self._real_kernel, call)
        library.raise_unnoticed_error()
        if streams.before_next_launch:
            streams.catch_up()
        is_plain = True
        for tensor in tensors_in(call if kwargs else args):
            if type(tensor) is not torch.Tensor and type(tensor).shape is not torch.Tensor.shape:
                # A kernel sees a tensor's memory, whatever its class says. A lazy parameter refuses to tell its shape.
                return self.call(*call.map_tensors(as_plain_tensor))
            is_plain = is_plain and _is_plain(tensor)
        if graphs.is_capturing():
            # A capture does not tell how far a call moves its generator, but a warm-up has.
            warmed_up = self._plans.get((schema.signature(call), SETTINGS.has_dropped_values))
            return capture(schema, self._real_kernel, call, warmed_up.random_step if warmed_up else seeds.SMALLEST_STEP)
        plan = self._plan_for(call)
        is_plain = not plan.makes_a_huge_tensor and (is_plain or _becomes_plain(schema, call))
        if not plan.makes_a_huge_tensor and self._drops_values(call, plan):
            return self.call(args, kwargs)
        if schema.is_a_copy:
            ordering.before_a_copy(schema, call)
        trace = nan_origins.Trace(f"`{schema.base}`", schema.read(call)) if SETTINGS.traces_nans else None
        if is_plain:
            result = self._compute(call, plan, has_marks=schema.base in traits.GROUPED_PRODUCTS)
        else:
            result = self._run_as_a_launch(call, plan)
        if schema.base == "zero_" and has_values(args[0]):
            note_zeroed(args[0])
        if trace:
            trace.finish(schema.outputs(call, result))
        ordering.after(schema, call, result, waits=plan.waits)
        return result

    def _run_as_a_launch(self, call: Call, plan: Plan) -> Any:
        def work(has_values: bool) -> Any:
            if has_values and not plan.makes_a_huge_tensor:
                return self._compute(call, plan, has_marks=True)
            return self._without_values(call, plan)

        return launch_of(self._schema, call).run(work)

    def _drops_values(self, call: Call, plan: Plan) -> bool:
        """Whether this is the call at which the job turns out too large to compute."""
        if SETTINGS.has_dropped_values:
            return False
        if plan.has_only_integers:
            # Those are computed in any case. A server copies a list of all its free slots at many steps.
            host_memory.require_room(self._schema, call, plan.allocated_bytes)
            return False
        if plan.seconds:
            limits.drop_values_if_out_of_time(plan.seconds)
        if needed := host_memory.bytes_to_check(self._schema, call, plan.allocated_bytes):
            limits.drop_values_if_out_of_ram(needed)
        return SETTINGS.has_dropped_values

    def _without_values(self, call: Call, plan: Plan) -> Any:
        activity.begin()
        try:
            without_values.check_indices(self._schema, call)
            result = self._results_without_values(call, plan)
            without_values.leave_without_values(self._schema, call, result)
            return result
        finally:
            activity.end()

    def _results_without_values(self, call: Call, plan: Plan) -> Any:
        schema, needs_a_probe = self._schema, plan.random_step or (plan.footprint and plan.footprint.needs_a_probe())
        if type(plan.layouts) is results.Layout and not needs_a_probe and not schema.may_resize:
            return call.args[0] if schema.written_names else allocate(*plan.layouts)
        if plan.is_complete or needs_a_probe:
            outcome = probes.probe(schema, self._real_kernel, call)
            if outcome.is_complete:
                return outcome.result
        return without_values.results_by_shape(schema, call, plan.device, allocate)

    def _compute(self, call: Call, plan: Plan, *, has_marks: bool) -> Any:
        written = self._schema.written(call)
        if SETTINGS.has_dropped_values:
            host_memory.require_room(self._schema, call, plan.allocated_bytes)
        if plan.footprint and plan.footprint.needs_a_probe():
            # The results stay where torch has put them among its temporaries, as they do without values.
            plan = plan._replace(layouts=results.layouts_of(self._probe(call, plan.device)[0].result, keep=True))
        try:
            return self._run(call, plan, written, [tensor for tensor in written if not tensor.numel()], has_marks)
        except RuntimeError as error:
            if not failures.is_about_resizing(error):
                raise
        return self._run(call, plan, written, written, has_marks)

    def _plan_for(self, call: Call) -> Plan:
        key = self._schema.signature(call), SETTINGS.has_dropped_values
        plan = self._plans.get(key)
        if plan is None:
            plan = self._make_plan(call)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            # If the probe has resized an argument, the next such call needs the probe to do that again.
            if not self._schema.written_names or self._schema.signature(call) == key[0]:
                self._plans[key] = plan
        return plan

    def _make_plan(self, call: Call) -> Plan:
        device = device_of(call)
        allocated_bytes = host_memory.measure_allocations(device)
        outcome, step = self._probe(call, device)
        allocated = allocated_bytes()
        makes_huge = without_values.makes_a_huge_tensor(self._schema, call, allocated)
        layouts = results.layouts_of(outcome.result)
        seconds = limits.seconds_needed_for(self._schema, call, allocated)
        waits = outcome.has_waited or (self._schema.may_fetch_from_the_card and not outcome.is_complete)
        return Plan(
            device,
            outcome.is_complete,
            layouts,
            step,
            allocated,
            makes_huge,
            seconds,
            outcome.footprint,
            waits,
            has_only_integers=all(
                each.dtype in (torch.int32, torch.int64) for each in tensors_in([call, outcome.result])
            )
            and outcome.is_complete,
        )

    def _probe(self, call: Call, device: torch.device) -> tuple[probes.Outcome, int]:
        """Also returns how far the call would move its generator."""
        if not self._schema.is_random:
            return probes.probe(self._schema, self._real_kernel, call), 0
        generator = generator_of(self._schema, call, device)
        offset = generator.get_offset()
        try:
            outcome = probes.probe(self._schema, self._real_kernel, call)
            return outcome, generator.get_offset() - offset if outcome.is_complete else seeds.SMALLEST_STEP
        finally:
            generator.set_offset(offset)

    def _run(
        self, call: Call, plan: Plan, written: list[torch.Tensor], copied: list[torch.Tensor], has_marks: bool
    ) -> Any:
        schema = self._schema
        on_host = call_on_host(self._schema, call, copied)
        trace = Trace(schema, on_host) if has_marks else None
        if self._has_out and trace is None and type(layout := plan.layouts) is results.Layout:
            result = allocate(*layout)
            if compute_into(quick_alias(result), schema, on_host):
                return result
            del result

        def calculate() -> Any:
            if trace is None:
                return compute(schema, on_host, plan.is_complete)
            return trace.compute(lambda made: compute(schema, made, plan.is_complete))

        try:
            if plan.random_step:
                with seeds.drawing_from(generator_of(self._schema, call, plan.device), plan.random_step):
                    result = calculate()
            else:
                result = calculate()
        except Exception as error:
            if failures.is_about_resizing(error) and copied is not written:
                raise
            failures.explain(error, schema, on_host, lambda: self._raise_what_a_card_would(call))
        try:
            originals = {}
            for tensor, alias in zip(written, schema.written(on_host)):
                originals[id(alias)] = tensor
                if schema.may_resize and tensor.is_cuda:
                    results.write_back(tensor, alias)
            result = results.to_device(schema, result, plan.layouts, plan.device, originals)
            if trace:
                trace.mark(written, result)
                host_operators.watch_if_marked(written)
            if trace and schema.base in traits.GROUPED_PRODUCTS:
                mark_what_no_group_wrote(schema, on_host, result, origin_here(tuple(result.shape), result.dtype))
            return result
        except Exception as error:
            failures.blame_the_virtual_gpu(error, schema)

    def _raise_what_a_card_would(self, call: Call) -> None:
        # The plan may stem from another call, and errors also depend on what a signature leaves out.
        if not self._make_plan(call).is_complete:
            probes.rerun(self._schema, self._real_kernel, call)


def _is_plain(tensor: torch.Tensor) -> bool:
    if tensor.layout is not torch.strided:
        return True
    if shrunk_storages and identity_of(tensor.untyped_storage()) in shrunk_storages:
        return False
    address = tensor.data_ptr()
    if address < LOWEST_ADDRESS and is_freed(tensor):
        return False
    allocation = TABLE.find(address)
    return allocation is None or allocation.is_plain or known_allocation_of(tensor) is None


def _becomes_plain(schema: Schema, call: Call) -> bool:
    """Most new tensors are written in full at once, after which no check has state on them."""
    if not all(map(_is_plain, schema.read(call))):
        return False
    for tensor in filter(has_memory, schema.overwritten(call)):
        if known_allocation_of(tensor):
            restore_values(tensor)
    return all(map(_is_plain, schema.written(call)))
