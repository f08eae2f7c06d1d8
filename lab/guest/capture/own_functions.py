"""Records the calls of the user's own functions that the plan names.

A script's function cannot be wrapped before its first call, since no import ends in between. So this traces calls.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

import torch

from . import callers, names, own_code, read_plan, recording
from .recording import Intercepted

_planned = frozenset(read_plan().functions)
_names = frozenset(each.partition(":")[2] for each in _planned)
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def install() -> None:
    if read_plan().every_call and _planned:
        sys.settrace(_on_call)
        threading.settrace(_on_call)


def is_planned(thing: type) -> bool:
    return f"{thing.__module__}:{thing.__name__}" in _planned and names.is_jobs_class(thing)


def _on_call(frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
    code = frame.f_code
    if code.co_name not in _names or code.co_flags & _RESUMES or not names.is_jobs_file(code.co_filename):
        return None
    if callers.name_of(frame) not in _planned or torch.compiler.is_compiling():
        return None
    with recording.harmlessly():
        return _follow(frame)
    return None


def _follow(frame: FrameType) -> Callable[..., Any]:
    """Begin the call's record, and return the frame's own tracer, which ends it."""
    entered = recording.entered(_intercepted(frame))
    chain, errors = entered.__enter__(), []

    def on_event(frame: FrameType, event: str, value: Any) -> Callable[..., Any]:
        if event == "exception":
            errors.append(frame.f_lasti)
        elif event == "return":
            # An exception leaves through here too, from the instruction that raised it.
            if errors[-1:] == [frame.f_lasti]:
                entered.__exit__(Exception, Exception(), None)
            else:
                entered.__exit__(None, None, None)
                recording.watch_outputs(chain, value)
        return on_event

    frame.f_trace_lines = False
    return on_event


def _intercepted(frame: FrameType) -> Intercepted:
    code, (given, star, stars, variables) = frame.f_code, inspect.getargvalues(frame)
    args = (*(variables[name] for name in given[: code.co_argcount]), *variables.get(star or "", ()))
    kwargs = {**{name: variables[name] for name in given[code.co_argcount :]}, **variables.get(stars or "", {})}
    # A frame does not know its function, and this one has the same signature.
    cells = tuple((lambda: code).__closure__ or ()) * len(code.co_freevars)
    function = FunctionType(code, frame.f_globals, closure=cells)
    if given[:1] == ["self"]:
        method = None if code.co_name == "forward" and isinstance(args[0], torch.nn.Module) else code.co_name
        return Intercepted(args[0], method, function, args[1:], kwargs, has_receiver=True)
    return Intercepted(own_code.describe_function(frame), None, function, args, kwargs)
