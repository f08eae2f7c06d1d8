"""Runs torch's real CUDA code for a call, with every launch skipped, to learn what a card would do.

That code raises the true errors: mixed devices, missing dtypes, grids that are too large, memory that runs out. If it
gets to its end, its results also have the true dtypes and strides. It is stopped early where it needs a value from the
device, or one of NVIDIA's libraries for more than a matrix product.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..device import library
from ..device.host import tensors_in
from ..internals import cudnn
from ..protocol import OperatorRan
from ..reporting import send_once
from . import traits, workspaces
from .schemas import Call, Schema

RealKernel = Callable[[tuple[Any, ...], dict[str, Any]], Any]

# Some CUDA code passes another operator a number as a CUDA tensor, which torch refuses to hand to a Python kernel.
_CANNOT_PASS_THROUGH_PYTHON = "pybind_utils.cpp"
_cuda = library.load()
_blocks = library.block_counts()


class _State(threading.local):
    is_probing = False
    is_rerunning = False


state = _State()


class Footprint(NamedTuple):
    """The memory that a call needs on a card beside its results. Only a probe allocates it."""

    has_temporaries: bool
    workspaces: tuple[workspaces.Workspace, ...]

    def needs_a_probe(self) -> bool:
        """Whether the card's statistics would miss something if the next such call were not probed too."""
        return self.has_temporaries or not all(map(workspaces.Workspace.exists, self.workspaces))


class Outcome(NamedTuple):
    """The tensors in `result` hold no values."""

    is_complete: bool
    result: Any = None
    footprint: Footprint | None = None
    has_waited: bool = False
    """Whether it was stopped where the host waits for the stream."""


def call_real_kernel(schema: Schema, real_kernel: RealKernel, call: Call) -> Any:
    return real_kernel(*schema.with_numbers_as_tensors(call))


def probe(schema: Schema, real_kernel: RealKernel, call: Call) -> Outcome:
    """Raises what a card would raise for this call. Like a card, it may resize `out` arguments."""
    send_once(OperatorRan())
    allocated, freed, large_allocated = _blocks.allocated, _blocks.freed, _blocks.large_allocated
    outcome = _run_without_launches(schema, real_kernel, _sparing_cpu_tensors(schema, call))
    if outcome.is_complete:
        has_temporaries = _blocks.freed > freed
    else:
        # It has freed its results too. Stopping a probe is slow, so small temporaries are not worth another.
        has_temporaries = _blocks.large_allocated > large_allocated and _blocks.allocated - allocated > 1
        outcome = outcome._replace(has_waited=_cuda.lab_has_probe_waited())
    used = _workspaces_used_by(call)
    return outcome._replace(footprint=Footprint(has_temporaries, used)) if has_temporaries or used else outcome


def _workspaces_used_by(call: Call) -> tuple[workspaces.Workspace, ...]:
    used = []
    for is_lt, size in enumerate(workspaces.take_sizes()):
        if size:
            card = next(tensor.get_device() for tensor in tensors_in(call) if tensor.is_cuda)
            used.append(workspaces.Workspace(card, bool(is_lt)))
            workspaces.record_use(used[-1], size)
    return tuple(used)


def _run_without_launches(schema: Schema, real_kernel: RealKernel, call: Call) -> Outcome:
    # An earlier probe may have raised an error after it took a workspace.
    workspaces.take_sizes()
    state.is_probing = True
    _cuda.lab_begin_probe()
    try:
        result = _call_as_on_a_card(schema, real_kernel, call)
    except Exception as error:
        if _cuda.lab_end_probe() or _CANNOT_PASS_THROUGH_PYTHON in str(error):
            return Outcome(is_complete=False)
        raise
    else:
        return Outcome(is_complete=False) if _cuda.lab_end_probe() else Outcome(True, result)
    finally:
        _cuda.lab_end_probe()
        state.is_probing = False


def rerun(schema: Schema, real_kernel: RealKernel, call: Call) -> None:
    """Raises what a card would raise after looking at the call's values.

    The operators that the real code calls now compute their results, and it runs until it launches a kernel itself.
    """
    if state.is_rerunning:
        return
    state.is_rerunning = True
    _cuda.lab_begin_rerun()
    try:
        _call_as_on_a_card(schema, real_kernel, call)
    except Exception as error:
        if not _cuda.lab_end_rerun() and _CANNOT_PASS_THROUGH_PYTHON not in str(error):
            raise
    finally:
        _cuda.lab_end_rerun()
        state.is_rerunning = False


def _call_as_on_a_card(schema: Schema, real_kernel: RealKernel, call: Call) -> Any:
    if schema.base not in traits.CONVOLUTIONS:
        return call_real_kernel(schema, real_kernel, call)
    with cudnn.as_the_script_set_it() as is_enabled:
        return call_real_kernel(schema, real_kernel, schema.with_argument(call, "cudnn_enabled", is_enabled))


def _sparing_cpu_tensors(schema: Schema, call: Call) -> Call:
    """A list may mix devices, and its CPU tensors would really be written."""
    if not schema.base.startswith("_foreach"):
        return call
    return call.map_tensors(lambda tensor: tensor.clone() if tensor.is_cpu else tensor)
