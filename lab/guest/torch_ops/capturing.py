"""Records an operator's call in the CUDA graph that is being captured."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

from ..device import graphs
from ..device.host import host_alias, is_among, map_tensors, tensors_in
from ..device.tensors import allocate, allocation_of, forget_values, is_huge
from ..internals.torch_names import has_memory
from ..reporting import unsupported
from . import failures, host_operators, ordering, probes, results, seeds
from .computing import compute
from .missing import choices
from .missing import operators as without_values
from .prepared_calls import call_on_host, device_of, generator_of, launch_of
from .schemas import Call, Schema
from .uninitialised import Trace


def capture(schema: Schema, real_kernel: probes.RealKernel, call: Call, random_step: int) -> Any:
    """Return results that are not yet written, and record a launch that fills them in."""
    device = device_of(call)
    outcome = probes.probe(schema, real_kernel, call)
    is_accepted, written = outcome.is_complete, schema.written(call)
    lacks_values = not all(allocation_of(tensor).has_values for tensor in filter(has_memory, tensors_in(call)))
    if is_accepted:
        result = outcome.result
    elif lacks_values:
        result = without_values.results_by_shape(schema, call, device, allocate)
    else:
        # The dry run must not touch memory that was freed.
        launch_of(schema, call)
        result = _dry_run(schema, call, device)
    generator = graphs.record_generator(generator_of(schema, call, device)) if schema.is_random else None
    if lacks_values or any(is_huge(tensor.dtype, tensor.numel()) for tensor in tensors_in(result)):
        outputs = schema.outputs(call, result)
        for tensor in outputs:
            if tensor.is_cuda and tensor.numel() and tensor is not choices.indices_among(schema, outputs):
                forget_values(allocation_of(tensor))

    # A card gets a CPU scalar by value, at the time of the capture.
    if schema.base != "copy_":
        call = call.map_tensors(lambda tensor: tensor.clone() if tensor.is_cpu else tensor)
    launch = launch_of(schema, call, result)
    launch.accesses = [each for own in ordering.accesses_of(schema, call, result).values() for each in own]
    on_host = call_on_host(schema, call, copied=[])
    targets = map_tensors(lambda tensor: None if is_among(tensor, written) else host_alias(tensor), result)

    # This must hold no CUDA tensor, as a graph keeps none alive.
    def work(has_values: bool) -> None:
        if not has_values:
            without_values.check_indices(schema, on_host)
            without_values.leave_without_values(schema, on_host, targets)
            return
        trace = Trace(schema, on_host)
        try:
            # A trace may compute the call several times, and each must draw the same numbers.
            with seeds.drawing_from(generator, random_step) if generator else nullcontext():
                values = trace.compute(lambda made: compute(schema, made, is_accepted))
        except Exception as error:
            failures.explain(error, schema, on_host, lambda: None)
        results.fill_in(schema, targets, values)
        trace.mark(schema.written(on_host), targets)
        host_operators.watch_if_marked(schema.written(on_host))

    launch.start(work)
    return result


def _dry_run(schema: Schema, call: Call, device: torch.device) -> Any:
    """Compute on copies, only to get results of the right shapes."""
    written = schema.written(call)
    on_host = call_on_host(schema, call, copied=[]).map_tensors(torch.clone)
    try:
        with seeds.seeded(0):
            result = compute(schema, on_host, is_accepted=False)
    except Exception as error:
        unsupported(f"the virtual GPU cannot capture {schema} in a graph: {failures.first_line(error)}")
    originals = {}
    for tensor, copy in zip(written, schema.written(on_host)):
        originals[id(copy)] = tensor.resize_(copy.shape)
    return results.to_device(schema, result, None, device, originals)
