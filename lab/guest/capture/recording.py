"""Keeps track of the recorded calls that each thread is in, and writes each one down before it is made.

A call is recorded where it enters a package, from the user's code or from another package. What the package then calls
of its own is left out, which keeps the cost low.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from .. import reporting
from ..internals.torch_names import current_backward_pass
from ..packages.call import KernelCall
from ..packages.triton import grid_of
from ..protocol.calls import Call, Imported, Launched, Moment, Returned, Tensor
from ..reporting.own_errors import forwards_a_call
from ..settings import SETTINGS
from . import callers, index_types, names, read_plan, ring, strings, values

# A model's loss and logits are among its first few outputs.
MOST_OUTPUTS = 4

_plan = read_plan()
_numbers = itertools.count()
_walked: dict[tuple[str, str], bool] = {}


@dataclass
class Intercepted:
    """A call that is about to be made, with its live arguments."""

    target: Any
    method: str | None
    function: Callable[..., Any]
    """Its signature names the arguments."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_receiver: bool = False
    """Whether `function` takes `self` or `ctx` first."""
    grid: list[int] | None = None


@dataclass
class _Record:
    entry: ring.Entry
    package: str
    can_be_rebuilt: bool
    gradients: dict[str, Tensor] = field(default_factory=dict)
    kernels: set[str] = field(default_factory=set)


class _Thread(threading.local):
    chain: tuple[_Record, ...] = ()
    differentiated: tuple[_Record, ...] = ()
    """The nested calls whose backward pass began last. `task` is the number of that pass."""
    task = -2


_thread = _Thread()


def is_wanted(package: str | None) -> bool:
    chain = _thread.chain
    return package is not None and not (chain and chain[-1].package == package and chain[-1].can_be_rebuilt)


@contextmanager
def harmlessly() -> Iterator[None]:
    """Turn an error of the recorder into a note, so that it is never taken for the job's own."""
    try:
        yield
    except Exception as error:
        reporting.note(f"A call could not be recorded: {type(error).__name__}: {str(error)[:200]}")


@forwards_a_call
def run(intercepted: Intercepted, make_call: Callable[[], Any]) -> Any:
    with entered(intercepted) as chain:
        result = make_call()
    watch_outputs(chain, result)
    return result


@contextmanager
def entered(intercepted: Intercepted) -> Iterator[tuple[_Record, ...]]:
    """Yield the nested calls that end in this one, or none if the call could not be recorded."""
    outer = _thread.chain
    # What a backward pass calls belongs to the forward call, unless it is a checkpoint's second forward pass.
    is_backward = _thread.task == current_backward_pass() and not torch.is_grad_enabled()
    above = _thread.differentiated if is_backward else ()
    chain: tuple[_Record, ...] = ()
    with harmlessly():
        chain = _thread.chain = (*outer, _record(intercepted))
        _announce((*above, *chain))
    try:
        yield chain
    except Exception as error:
        # The innermost call has the whole chain, so those above it add nothing.
        if chain and not vars(error).get("_lab_announced"):
            vars(error)["_lab_announced"] = True
            _announce((*above, *chain), has_failed=True)
        raise
    finally:
        _thread.chain = outer


def watch_outputs(chain: tuple[_Record, ...], result: Any) -> None:
    if not chain:
        return
    with harmlessly():
        outputs = dict(itertools.islice(_tensors_in(result, ""), MOST_OUTPUTS))
        ring.add(chain[-1].entry, Returned(chain[-1].entry.call.number, list(outputs)))
        for path, tensor in outputs.items():
            if tensor.grad_fn is not None:
                tensor.register_hook(partial(_enter_backward, chain, path))


def note_names(call: KernelCall) -> None:
    """The names tell `--grow` which of a call's sizes count data, and which are the model's."""
    records = [each for each in _thread.chain if each.entry.is_kept and call.name not in each.kernels]
    if _plan.every_call and records:
        with harmlessly():
            kernel, args = (call.args[0], call.args[1:]) if call.args else (None, ())
            grid = grid_of(kernel, args, call.kwargs) if isinstance(call.kwargs.get("grid"), (tuple, list)) else []
            named = callers.named_numbers(kernel, args, call.kwargs, grid)
            for record in records:
                record.kernels.add(call.name)
                ring.add(record.entry, Launched(record.entry.call.number, call.name, *named))


def note_launch(package: str, kernel: str) -> None:
    if is_wanted(package):
        with harmlessly():
            if _plan.every_call and not _thread.chain:
                callers.report_own_callers(is_launch=False)
            _is_below_a_function(kernel)


def _is_below_a_function(title: str) -> bool:
    """Walking the stack is slow, so a call that repeats within the same outer call reuses its first walk."""
    is_backward = _thread.task == current_backward_pass()
    chain = _thread.chain or (_thread.differentiated if is_backward else ())
    if not chain:
        return names.report_functions_above()
    if (key := (chain[-1].entry.call.title, title)) not in _walked:
        _walked[key] = names.report_functions_above()
    return _walked[key]


def _record(intercepted: Intercepted) -> _Record:
    target, title, level = values.describe_target(intercepted.target)
    title += f".{intercepted.method}" if intercepted.method else ""
    receiver = (None,) if intercepted.has_receiver else ()
    arguments = values.arguments_of(
        intercepted.function, (*receiver, *intercepted.args), intercepted.kwargs, with_floats=title in _plan.floats_of
    )[len(receiver) :]
    autocast = str(torch.get_autocast_dtype("cuda")) if torch.is_autocast_enabled() else None
    call = Call(
        next(_numbers), title, level, target, intercepted.method, arguments, intercepted.grid,
        torch.is_grad_enabled(), autocast, _is_below_a_function(title), strings.users_strings(target, arguments),
    )  # fmt: skip
    call = _with_its_callers(call, intercepted) if _plan.every_call else call
    can_be_rebuilt = values.can_be_rebuilt(target) and all(
        argument.is_optional or values.can_be_rebuilt(argument.value) for argument in arguments
    )
    # A call may not fail without the user's strings, so those below it are recorded too.
    return _Record(ring.Entry(call), values.package_in(target), can_be_rebuilt and not call.users_strings)


def _with_its_callers(call: Call, intercepted: Intercepted) -> Call:
    is_launch = call.grid is not None
    callers.report_own_callers(is_launch=is_launch)
    wide = [each.name for each in call.arguments if getattr(each.value, "dtype", None) == "torch.int64"]
    is_a_function = isinstance(call.target, Imported) and not call.method
    narrow = [name for name in wide if is_a_function and index_types.is_passed_narrow(intercepted.function, name)]
    return replace(call, guard=callers.possible_guard(intercepted.function, is_launch=is_launch), narrow=narrow)


def _enter_backward(chain: tuple[_Record, ...], path: str, gradient: torch.Tensor | None) -> None:
    if gradient is not None and type(described := values.describe(gradient)) is Tensor:
        chain[-1].gradients[path] = described
        _thread.differentiated, _thread.task = chain, current_backward_pass()
        _announce(chain, is_backward=True)


def _announce(chain: tuple[_Record, ...], *, has_failed: bool = False, is_backward: bool = False) -> None:
    entries = [record.entry for record in chain]
    gradients = [record.gradients for record in chain]
    numbers = [entry.call.number for entry in entries]
    moment = Moment(numbers, gradients, has_failed, reporting.rank(), SETTINGS.test, time.time())
    ring.write(entries, moment)
    if has_failed:
        ring.keep(entries, moment, ("failed", SETTINGS.test, entries[-1].call.title))
    elif _plan.every_call and not any(record.can_be_rebuilt for record in chain[:-1]):
        ring.keep(entries, moment, (entries[-1].signature(), is_backward and tuple(chain[-1].gradients)))


def _tensors_in(result: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        yield path, result
    elif isinstance(result, (tuple, list)):
        for index, item in enumerate(result):
            yield from _tensors_in(item, f"{path}[{index}]")
    elif isinstance(result, Mapping):
        for key, item in result.items():
            if isinstance(key, str) and key.isidentifier():
                yield from _tensors_in(item, f"{path}.{key}" if hasattr(result, key) else f'{path}["{key}"]')
