"""Intercepts calls of modules, of autograd functions, of kernels and of the functions that the plan names."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from .. import packages
from ..internals.any_torch import around_calls_of_modules
from ..packages.call import KernelCall
from ..reporting.own_errors import forwards_a_call
from ..wrapping import wrap
from . import functions, names, own_functions, recording, values
from .recording import Intercepted


def install() -> None:
    wrap(torch.nn.Module, "__init__", _construct_module)
    around_calls_of_modules(torch.nn.Module, _call_module)
    # It is written in Python in some releases, and in C++ in others.
    own_apply = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return _apply(own_apply.__get__(None, cls), cls, *args, **kwargs)

    torch.autograd.Function.apply = classmethod(apply)
    packages.witnesses.append(_launching)
    own_functions.install()
    functions.recorders.update({"constructor": _construct, "function": _call_function, "method": _call_method})


def _construct_module(construct: Callable[..., None], module: Any, /, *args: Any, **kwargs: Any) -> None:
    construct(module, *args, **kwargs)
    if not torch.compiler.is_compiling():
        with recording.harmlessly():
            values.remember_construction(module, sys._getframe().f_back)


@forwards_a_call
def _construct(construct: Callable[..., None], thing: Any, /, *args: Any, **kwargs: Any) -> None:
    construct(thing, *args, **kwargs)
    # A base class's constructor returns first, so the outermost one is remembered last.
    with recording.harmlessly():
        values.remember_arguments(thing, values.arguments_of(construct, (thing, *args), kwargs)[1:])


def _call_module(call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not recording.is_wanted(values.package_of_object(module)):
        return call(module, *args, **kwargs)
    intercepted = Intercepted(module, None, type(module).forward, args, kwargs, has_receiver=True)
    return recording.run(intercepted, partial(call, module, *args, **kwargs))


@forwards_a_call
def _call_method(name: str, method: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_of_a_module = isinstance(module, torch.nn.Module) and not torch.compiler.is_compiling()
    if not is_of_a_module or not recording.is_wanted(values.package_of_object(module)):
        return method(module, *args, **kwargs)
    intercepted = Intercepted(module, name, method, args, kwargs, has_receiver=True)
    return recording.run(intercepted, partial(method, module, *args, **kwargs))


@forwards_a_call
def _apply(apply: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not (
        recording.is_wanted(names.package_of(function)) or own_functions.is_planned(function)
    ):
        return apply(*args, **kwargs)
    takes_context = function.setup_context is torch.autograd.Function.setup_context
    intercepted = Intercepted(function, "apply", function.forward, args, kwargs, has_receiver=takes_context)
    return recording.run(intercepted, partial(apply, *args, **kwargs))


@forwards_a_call
def _call_function(public: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not recording.is_wanted(function.__module__.partition(".")[0]):
        return function(*args, **kwargs)
    return recording.run(Intercepted(public, None, function, args, kwargs), partial(function, *args, **kwargs))


@contextmanager
def _launching(call: KernelCall) -> Iterator[None]:
    # Inductor's kernels lie in a cache folder and belong to torch. Each is written for one set of sizes.
    is_written_by_hand = call.entry == packages.triton.PACKAGE.name and call.package != "torch"
    if is_written_by_hand and names.is_jobs_file(call.args[0].fn.__code__.co_filename):
        kernel, args = call.args[0], call.args[1:]
        grid = packages.triton.grid_of(kernel, args, call.kwargs)
        kwargs = {name: value for name, value in call.kwargs.items() if name not in ("grid", "warmup")}
        with recording.entered(Intercepted(kernel, None, kernel.fn, args, kwargs, grid=grid)):
            recording.note_names(call)
            yield
    else:
        recording.note_launch(call.package, call.name)
        recording.note_names(call)
        yield
