"""The kernel that stands behind the CUDA dispatch key, in the place of each of torch's own.

A call takes three steps. If its shapes and dtypes are new, torch's real CUDA code is probed for errors (`probes.py`).
The CPU kernel then runs on aliases of the arguments (`computing.py`), and its results move to the device
(`results.py`).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import _C

from ..reporting import cannot_follow
from . import failures, graphs, host_memory, huge, library, probes, results, seeds, unwritten
from .computing import WITH_OUT, compute, compute_into
from .contents import Contents
from .host import CPU, LOWEST_ADDRESS, host_alias, map_tensors, quick_alias, tensors_in
from .schemas import Call, Schema

_MOST_PLANS = 1000
_has_names = getattr(torch.Tensor, "has_names", lambda tensor: False)


class Plan(NamedTuple):
    """What a probe has shown about all calls with one signature."""

    device: torch.device
    is_complete: bool
    layouts: Any
    # How far the call moves its generator's offset. It is 0 if the call draws no random numbers.
    random_step: int
    allocated_bytes: int


class Operator:
    """One overload of one operator."""

    def __init__(self, name: str, real_kernel: probes.RealKernel) -> None:
        self._schema = Schema(name)
        self._real_kernel = real_kernel
        self._has_out = self._schema.name in WITH_OUT
        self._plans: dict[object, Plan] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema, call = self._schema, Call(args, kwargs)
        if probes.state.is_probing:
            return probes.call_real_kernel(schema, self._real_kernel, call)
        library.raise_unnoticed_gap()
        call = call.map_tensors(_plain)
        if graphs.is_capturing():
            return self._capture(call)
        plan = self._plan_for(call)
        if huge.may_exist() and huge.is_involved(schema, call, plan.allocated_bytes):
            return huge.skip(schema, call, self._real_kernel, plan.device)
        written = schema.written(call)
        host_memory.check(schema, written, plan.allocated_bytes)
        try:
            return self._run(call, plan, written, copied=[tensor for tensor in written if not tensor.numel()])
        except RuntimeError as error:
            if not failures.is_about_resizing(error):
                raise
        return self._run(call, plan, written, copied=written)

    def _plan_for(self, call: Call) -> Plan:
        key = self._signature(call)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._make_plan(call)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            # If the probe has resized an argument, the next such call needs the probe to do that again.
            if not self._schema.written_names or self._signature(call) == key:
                self._plans[key] = plan
        return plan

    def _signature(self, call: Call) -> object:
        settings = _C._get_deterministic_algorithms(), _C._cuda_get_sync_debug_mode(), _C.get_default_dtype()
        keywords = call.kwargs and (*call.kwargs, _describe(call.kwargs.values(), self._schema.is_random))
        return _describe(call.args, self._schema.is_random), keywords or None, settings

    def _make_plan(self, call: Call) -> Plan:
        device = self._device_of(call)
        allocated_bytes = host_memory.measure_allocations(device)
        if self._schema.is_random:
            outcome, step = self._probe_random(call, self._generator_of(call, device))
        else:
            outcome, step = probes.probe(self._schema, self._real_kernel, call), 0
        return Plan(device, outcome.is_complete, results.layouts_of(outcome.result), step, allocated_bytes())

    def _probe_random(self, call: Call, generator: torch.Generator) -> tuple[probes.Outcome, int]:
        offset = generator.get_offset()
        try:
            outcome = probes.probe(self._schema, self._real_kernel, call)
            return outcome, generator.get_offset() - offset if outcome.is_complete else seeds.SMALLEST_STEP
        finally:
            generator.set_offset(offset)

    def _device_of(self, call: Call) -> torch.device:
        for tensor in tensors_in(call):
            if tensor.is_cuda:
                return tensor.device
        return call.kwargs.get("device") or torch.device("cuda")

    def _generator_of(self, call: Call, device: torch.device) -> torch.Generator:
        generator = self._schema.named(call).get("generator")
        if generator is None:
            return torch.cuda.default_generators[device.index or 0]
        if generator.device.type != "cuda":
            raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
        return generator

    def _on_host(self, call: Call, copied: list[torch.Tensor]) -> Call:
        """The call for the CPU kernel. An alias cannot grow, so the tensors in `copied` get memory of their own."""
        schema = self._schema
        storages: dict[int, torch.UntypedStorage] = {}

        def alias(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_cuda:
                return tensor
            if tensor.data_ptr() < LOWEST_ADDRESS and tensor.numel():
                failures.report_freed(schema, tensor)
            if not schema.may_resize:
                return quick_alias(tensor)
            shared = host_alias(tensor, storages)
            return shared.clone() if any(tensor is other for other in copied) else shared

        if not schema.takes_numbers_as_tensors:
            call = schema.with_numbers_as_tensors(call)
        call = call.map_tensors(alias)
        if schema.is_random:
            call = schema.with_argument(call, "generator", None)
        if "device" in call.kwargs:
            call.kwargs["device"] = CPU
        return call

    def _run(self, call: Call, plan: Plan, written: list[torch.Tensor], copied: list[torch.Tensor]) -> Any:
        schema = self._schema
        trace = unwritten.trace(schema, call) if Contents.any_marked else None
        calculate = trace.compute if trace else compute
        try:
            on_host = self._on_host(call, copied)
        except Exception as error:
            failures.blame_the_virtual_gpu(error, schema)
        if self._has_out and trace is None and type(layout := plan.layouts) is results.Layout:
            result = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=layout.device)
            if compute_into(quick_alias(result), schema, on_host):
                return result
            del result
        try:
            if plan.random_step:
                with seeds.drawing_from(self._generator_of(call, plan.device), plan.random_step):
                    result = calculate(schema, on_host, plan.is_complete)
            else:
                result = calculate(schema, on_host, plan.is_complete)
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
            return result
        except Exception as error:
            failures.blame_the_virtual_gpu(error, schema)

    def _raise_what_a_card_would(self, call: Call) -> None:
        # The plan may stem from another call, and errors also depend on what a signature leaves out.
        if not self._make_plan(call).is_complete:
            probes.rerun(self._schema, self._real_kernel, call)

    def _capture(self, call: Call) -> Any:
        """Return results without values, and record a launch that fills them in."""
        schema, device = self._schema, self._device_of(call)
        huge.require_values(f"capturing {schema} in a graph", call)
        outcome = probes.probe(schema, self._real_kernel, call)
        is_accepted = outcome.is_complete
        result = outcome.result if is_accepted else self._dry_run(call, device)
        generator = self._generator_of(call, device) if schema.is_random else None
        written = schema.written(call)

        # A card gets a CPU scalar by value, at the time of the capture.
        if schema.base != "copy_":
            call = call.map_tensors(lambda tensor: tensor.clone() if tensor.is_cpu else tensor)
        on_host = self._on_host(call, copied=[])
        targets = map_tensors(lambda tensor: None if any(tensor is w for w in written) else host_alias(tensor), result)

        # This must hold no CUDA tensor, as a graph keeps none alive.
        def launch() -> None:
            try:
                if generator is None:
                    values = compute(schema, on_host, is_accepted)
                else:
                    with seeds.drawing_from(generator, seeds.SMALLEST_STEP):
                        values = compute(schema, on_host, is_accepted)
            except Exception as error:
                failures.explain(error, schema, on_host, lambda: None)
            results.fill_in(schema, targets, values)

        graphs.run_or_record(launch)
        return result

    def _dry_run(self, call: Call, device: torch.device) -> Any:
        """Compute on copies, only to get results of the right shapes."""
        schema, written = self._schema, self._schema.written(call)
        on_host = self._on_host(call, copied=[]).map_tensors(torch.clone)
        try:
            with seeds.seeded(0):
                result = compute(schema, on_host, is_accepted=False)
        except Exception as error:
            cannot_follow(f"the virtual GPU cannot capture {schema} in a graph: {failures.first_line(error)}")
        originals = {}
        for tensor, copy in zip(written, schema.written(on_host)):
            originals[id(copy)] = tensor.resize_(copy.shape)
        return results.to_device(schema, result, None, device, originals)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """A kernel sees a tensor's memory, whatever its Python class says. A lazy parameter refuses to tell its shape."""
    if _has_names(tensor):
        cannot_follow("the virtual GPU has no named tensors")
    is_plain = type(tensor).shape is torch.Tensor.shape
    return tensor if is_plain else torch.Tensor._make_subclass(torch.Tensor, tensor)


def _describe(values: Any, with_floats: bool) -> tuple[object, ...]:
    """What a probe's outcome depends on. Floats change at every training step, and matter only to random operators."""
    description: list[object] = []
    for value in values:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            description.append((value.dtype, value.get_device(), value.shape, value.stride()))
        elif kind is list or kind is tuple:
            description.append(_describe(value, with_floats))
        elif kind is complex or kind is torch.Generator or (kind is float and not with_floats):
            description.append(kind)
        else:
            # The type tells True from 1.
            description.append((kind, value))
    return tuple(description)
