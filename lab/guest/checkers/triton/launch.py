"""One launch: bind its arguments as Triton does, run its programs, and report the first thing that goes wrong."""

from __future__ import annotations

import itertools
import math
import operator
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import triton
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.interpreter import TensorHandle
from triton.runtime.jit import mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ...kernels.triton import NAME, TypedScalar
from ...mode import is_virtual
from ...reporting import CheckerFinding, cannot_follow, found, note, working_on
from . import autotune
from .builder import Builder
from .language import Language, Report
from .loops import Waits
from .memory import BadAccess, Memory
from .placements import NotOnTheGpu, Placement, placed
from .rewriting import is_kernel_frame, rewritten
from .values import ANCHOR, LOWEST_ADDRESS, Unfollowable, computed

LARGEST_GRID = (2**31 - 1, 65_535, 65_535)
DEFAULT_WARPS = 4

SAMPLE_NOTE = (
    "Shapes only: a sample of each Triton kernel was checked, the first and last programs on each axis and the two "
    "ends of each loop. Loaded values were unknown."
)


def launch(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in kernel.arg_names})
    bound.apply_defaults()
    lengths = _lengths(grid(dict(bound.arguments)) if callable(grid) else grid)
    if 0 in lengths:
        return
    with _reporting(kernel, ""):
        arguments = dict(bound.arguments)
        for parameter in kernel.params:
            if not parameter.is_constexpr:
                arguments[parameter.name] = placed(parameter.name, arguments[parameter.name])
    options = {name: kwargs[name] for name in ("debug", "sanitize_overflow", "num_warps") if name in kwargs}
    tuned = ", ".join(f"{name}={kwargs[name]}" for name in autotune.tuned_names.get() if name in kwargs)
    trial_sizes = autotune.trial_sizes.get()
    is_trial = trial_sizes is not None
    if trial_sizes is not None:
        trial_sizes.append(math.prod(lengths))

    # This must hold no tensor, since a CUDA graph may keep it.
    def run() -> None:
        with working_on(NAME, kernel.fn.__name__), _reporting(kernel, tuned) as report, np.errstate(all="ignore"):
            _run(kernel, lengths, arguments, options, report, is_trial=is_trial)

    if not is_virtual():
        run()
        return
    from ...device import graphs

    # While a graph is captured, the tensors do not have their values yet, and a trial is no part of the graph.
    if not (is_trial and graphs.is_capturing()):
        graphs.run_or_record(run)


@contextmanager
def _reporting(kernel: Any, tuned: str) -> Iterator[Report]:
    """Turns whatever goes wrong into a finding, or into a reason why the kernel cannot be followed."""

    def report(access: BadAccess) -> NoReturn:
        message = f"{_place(kernel, access)} {access}" + (f" (with {tuned})" if tuned else "")
        found(access.kind, message, line=_line_of(access), argument=access.argument)

    try:
        yield report
    except (CheckerFinding, CompileTimeAssertionFailure):
        # A static assertion fails on a GPU too, and the autotuner moves on to its next configuration.
        raise
    except NotOnTheGpu as refusal:
        raise ValueError(str(refusal)) from None
    except BadAccess as access:
        report(access)
    except Unfollowable as obstacle:
        cannot_follow(f"the Triton checker cannot follow {_place(kernel, obstacle)}: it {obstacle}")
    except Exception as error:
        # This may be a compile error or the checker's own fault. Neither says what a GPU would have touched.
        cannot_follow(f"the Triton checker cannot follow {_place(kernel, error)}: {type(error).__name__}: {error}")


def _lengths(grid: Any) -> tuple[int, ...]:
    lengths = (*map(operator.index, grid), 1, 1)[:3]
    if not all(0 <= length <= largest for length, largest in zip(lengths, LARGEST_GRID)):
        raise RuntimeError(f"no GPU can launch a grid of {lengths}: the limits are {LARGEST_GRID}")
    return lengths


def _run(
    kernel: Any, lengths: tuple[int, ...], arguments: dict[str, Any], options: dict[str, Any], report: Report,
    *, is_trial: bool,
) -> None:  # fmt: skip
    if kernel.is_gluon():
        raise Unfollowable("is written in Gluon")
    memory = Memory(kernel.fn.__name__)
    debug = bool(options.get("debug", kernel.debug) or triton.knobs.runtime.debug)
    builder = Builder(memory, debug=debug, num_warps=options.get("num_warps", DEFAULT_WARPS), undoable=is_trial)
    if not options.get("sanitize_overflow", True):
        builder.options.sanitize_overflow = False
    language = Language(builder, report)
    values = [_parameter(parameter, arguments[parameter.name], language) for parameter in kernel.params]
    if memory.is_shapes_only:
        note(SAMPLE_NOTE)
    function = rewritten(kernel)
    builder.set_grid_dim(*lengths)
    try:
        for program in _programs(lengths, only_ends=is_trial or memory.is_shapes_only):
            builder.set_grid_idx(*program)
            function(language, *values)
    except Waits:
        # In a trial, the program that another waits for may have been left out.
        if not is_trial:
            raise
    finally:
        builder.undo()


def _programs(lengths: tuple[int, ...], *, only_ends: bool) -> Iterator[tuple[int, ...]]:
    """In a GPU's usual order: the first axis runs fastest."""
    axes = [sorted({0, length - 1}) if only_ends else range(length) for length in reversed(lengths)]
    return (program[::-1] for program in itertools.product(*axes))


def _parameter(parameter: Any, value: Any, language: Language) -> Any:
    if parameter.is_constexpr:
        return value
    if isinstance(value, TypedScalar):
        return _scalar(value.value, value.type_name)
    if parameter.annotation_type and isinstance(value, (int, float)):
        return _scalar(value, parameter.annotation_type)
    return _argument(parameter.name, value, language, specialise=not parameter.do_not_specialize)


def _argument(name: str, value: Any, language: Language, *, specialise: bool = True) -> Any:
    if isinstance(value, (int, float)):
        # Triton compiles a 1 in as a constant.
        return value if specialise and type(value) is int and value == 1 else _scalar(value, mangle_type(value))
    if isinstance(value, tuple):
        items = [_argument(f"{name}[{index}]", item, language) for index, item in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, TensorDescriptor):
        base = _argument(name, value.base, language)
        layout = (list(value.shape), list(value.strides), list(value.block_shape))
        return language.call(tl.make_tensor_descriptor, base, *layout, padding_option=value.padding)
    if isinstance(value, Placement):
        address, anchor = language.memory.add_argument(name, value)
        dtype = tl.str_to_ty(value.pointer_type, None)
        return tl.tensor(TensorHandle(np.array([address], np.uint64), dtype, {ANCHOR: anchor}), dtype)
    # This refuses what a real launch refuses, such as a list.
    mangle_type(value)
    return value


def _scalar(number: float, type_name: str) -> Any:
    dtype = tl.str_to_ty(type_name, None)
    if dtype.is_ptr():
        return tl.tensor(TensorHandle(np.array([number], np.uint64), dtype, {ANCHOR: number}), dtype)
    handle = computed(np.array([number]), dtype)
    if dtype.is_int() and LOWEST_ADDRESS <= number < 2**62:
        # It may be a tensor's `data_ptr()`.
        handle.attr[ANCHOR] = int(number)
    return tl.tensor(handle, dtype)


def _place(kernel: Any, error: Exception) -> str:
    line = _line_of(error)
    return f"{kernel.fn.__name__} ({os.path.basename(line)})" if line else str(kernel.fn.__name__)


def _line_of(error: Exception) -> str | None:
    """The innermost line of the kernel, or of a helper that is not Triton's own."""
    stack = [*reversed(list(traceback.walk_stack(None))), *traceback.walk_tb(error.__traceback__)]
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in stack
        if is_kernel_frame(frame) and not frame.f_globals.get("__name__", "").startswith("triton.")
    ]
    return lines[-1] if lines else None
