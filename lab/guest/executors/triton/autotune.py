"""Autotuning without a clock. A GPU runs every configuration that fits, to time it, so an overrun in any is a crash.

Here each gets a trial, which is then undone, and their results must agree. Of those that fit the card, the one with the
fewest programs, which is the quickest to check, wins. A kernel that changes its own inputs is then run again and again
on the real tensors, as in a card's timing.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from ...internals.compilers import replace_timing
from ...protocol import WorkNotDone
from ...reporting import note, report_finding, send_once_per_test, unchecked
from ...reporting.frames import short_place
from ...reporting.own_errors import forwards_a_call
from ...wrapping import wrap

if TYPE_CHECKING:
    from .agreement import Output
    from .memory import Region

# A result shows ten notes, and a model has dozens of tuned kernels.
MOST_NOTES = 3
# All trials with values of one tuning, and all its repeated runs, take tensors of at most this size in total.
_MOST_BYTES = 64 << 20
# Triton's benchmark launches each configuration eight times at least, and a small kernel hundreds of times.
_MOST_TIMING_RUNS = 32


class Trial:
    """What the launches of one configuration have shown."""

    def __init__(self, most_bytes_compared: int) -> None:
        self.kernels: list[Any] = []
        self.programs = self.bytes = 0
        self.most_bytes_compared = most_bytes_compared
        self.outputs: dict[str, Output] | None = {}
        """None if they cannot be compared."""
        self.changed_inputs: dict[str, Region] = {}

    def add(self, kernel: Any, programs: int) -> None:
        self.kernels.append(kernel)
        self.programs += programs


current_trial: ContextVar[Trial | None] = ContextVar("current_trial", default=None)
_current_tuner: ContextVar[Any] = ContextVar("current_tuner", default=None)
_told: set[str] = set()


def take_over(module: Any) -> None:
    wrap(module.Autotuner, "run", _run)
    wrap(module.Autotuner, "prune_configs", _choose)
    # The trials are over by the time that Triton would time the one configuration that is left.
    module.Autotuner.lab_bench = replace_timing(module, _launch_once)


@contextmanager
def trial(most_bytes_compared: int = 0) -> Iterator[Trial]:
    """Within this, launches are checked and then undone."""
    token = current_trial.set(begun := Trial(most_bytes_compared))
    try:
        yield begun
    finally:
        current_trial.reset(token)


def tuned_settings(source: Any) -> str:
    """The constants of a launch that an autotuner has chosen, such as `BLOCK=64`."""
    names = {name for config in getattr(_current_tuner.get(), "configs", ()) for name in config.kwargs}
    if not names:
        return ""
    from .arguments import constants_of

    return ", ".join(f"{name}={value}" for name, value in constants_of(source) if name in names)


def undecided_inputs() -> dict[str, str]:
    """The inputs that only some configurations of the current kernel overwrite, each with a sentence that says so."""
    return getattr(_current_tuner.get(), "lab_undecided_inputs", {})


def _run(run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _current_tuner.set(tuner)
    tuner.lab_arguments = args
    try:
        return run(tuner, *args, **kwargs)
    finally:
        _current_tuner.reset(token)
        tuner.lab_arguments = None


def _choose(prune: Callable[..., Any], tuner: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Takes the place of the pruning, and leaves only the winner."""
    configs, args = list(prune(tuner, kwargs)), getattr(tuner, "lab_arguments", None)
    if args is None or len(configs) <= 1:
        return configs
    # Warps and stages change no address, unless the kernel takes them as arguments. With few stages it is most likely
    # to fit, and with many warps each thread has little code, which is quick to compile.
    alike: dict[str, list[Any]] = {}
    for config in sorted(configs, key=lambda config: (config.num_stages or 0, -(config.num_warps or 0))):
        seen = [item for item in config.all_kwargs().items() if item[0] in (*config.kwargs, *tuner.arg_names)]
        alike.setdefault(repr(seen), []).append(config)

    def bench(config: Any) -> bool:
        """False if Triton's autotuner would skip the configuration, as it does for a failed `tl.static_assert`."""
        timing = tuner.lab_bench(*args, config=config, **kwargs)
        return math.inf not in (timing if isinstance(timing, list) else [timing])

    def tried(config: Any, most_bytes_compared: int = 0) -> Trial | None:
        with trial(most_bytes_compared) as begun:
            return begun if bench(config) else None

    def first_that_fits(first: Trial, group: list[Any]) -> Any:
        return next((config for config in group if _fits(first if config is group[0] else tried(config))), None)

    forwards_a_call(bench)
    trials: list[tuple[Trial, list[Any]]] = []
    for group in alike.values():
        # One trial with values is of no use without a second.
        room = _MOST_BYTES - sum(each.bytes for each, _ in trials) if trials else _MOST_BYTES // 2 * (len(alike) > 1)
        remaining = list(group)
        while remaining and not (first := tried(remaining[0], room)):
            del remaining[0]
        if remaining and first:
            trials.append((first, remaining))
    name = tuner.base_fn.__name__
    for first, group in sorted(trials, key=lambda pair: pair[0].programs):
        if winner := first_that_fits(first, group):
            _tell(name, winner, has_choice=len(alike) > 1)
            _compare(tuner, sorted(trials, key=lambda pair: pair[0] is not first), first_that_fits)
            _repeat_as_in_timing(tuner, first, partial(bench, winner))
            return [winner]
    # As on a card, the first configuration is then launched, and fails.
    return configs[:1]


def _compare(tuner: Any, trials: list[tuple[Trial, list[Any]]], fits: Callable[[Trial, list[Any]], Any]) -> None:
    """Each trial comes with its group of configurations, and is compared with the first that has results."""
    kernel, restored = tuner.base_fn.__name__, {f"`{name}`" for name in _restored_by(tuner)}
    with_results = [(trial, group) for trial, group in trials if trial.outputs is not None]
    if len(trials) > max(1, len(with_results)):
        unchecked("The results of some autotuned configurations were not compared with each other.")
    for other in with_results[1:]:
        tried = [(trial, group[0]) for trial, group in (with_results[0], other)]
        why, left_out = _why_results_differ(kernel, *tried), dict(_tensors_left_out(kernel, *tried))
        if not ((why or left_out) and fits(*with_results[0]) and fits(*other)):
            continue
        if why:
            report_finding("wrong-result", why, kernel=kernel)
            return
        for tensor, how in left_out.items():
            reason = f"{how}; the lab cannot tell whether the call at {short_place()} needs it"
            if tensor in restored:
                vars(tuner).setdefault("lab_undecided_inputs", {})[tensor] = reason
            else:
                send_once_per_test(WorkNotDone(reason))


def _restored_by(tuner: Any) -> list[str]:
    """The names in its `restore_value`. Triton 3.1 keeps only their positions."""
    if hasattr(tuner, "restore_idx"):
        return [tuner.arg_names[position] for position in tuner.restore_idx]
    return list(getattr(tuner, "restore_value", None) or ())


def _tensors_left_out(kernel: str, *tried: tuple[Trial, Any]) -> Iterator[tuple[str, str]]:
    """A tensor that only one configuration stores to may be a result, or scratch memory as for a split sum."""
    for (fuller, config), (less, other) in (tried, tried[::-1]):
        for tensor in sorted((fuller.outputs or {}).keys() - (less.outputs or {}).keys()):
            yield tensor, f"{kernel} stores to {tensor} with {_settings_of(config)}, but not with {_settings_of(other)}"


def _why_results_differ(kernel: str, *tried: tuple[Trial, Any]) -> str | None:
    from . import agreement

    one, other = (trial.outputs or {} for trial, _ in tried)
    # A configuration that stores nothing at all has left out results, and not scratch memory.
    one, other = one or dict.fromkeys(other, agreement.NO_OUTPUT), other or dict.fromkeys(one, agreement.NO_OUTPUT)
    for tensor in sorted(one.keys() & other.keys()):
        if not agreement.is_laid_out_alike(one[tensor], other[tensor]):
            unchecked(f"The configurations of {kernel} lay out {tensor} differently, so it was not compared.")
        elif difference := agreement.difference_between(one[tensor], other[tensor]):
            results = [
                f"{'nothing' if value is None else format(value, 'g')} with {_settings_of(config)}"
                for value, (_, config) in zip(difference.values, tried)
            ]
            place = f"{kernel} stores to offset {difference.offset} of {tensor}"
            return f"{place} {results[0]}, but {results[1]}; a card's autotuner may pick either"
    return None


def _repeat_as_in_timing(tuner: Any, trial: Trial, run: Callable[[], object]) -> None:
    """That matters only to an input that each run changes anew, and that the autotuner does not put back."""
    put_back = {*(getattr(tuner, "reset_to_zero", None) or ()), *_restored_by(tuner)}
    inputs = {name: region for name, region in trial.changed_inputs.items() if name not in put_back}
    before = None
    for _ in range(max(2, min(_MOST_TIMING_RUNS, _MOST_BYTES // max(1, trial.bytes))) if inputs else 0):
        run()
        after = {name: region.digest() for name, region in inputs.items()}
        if after == before:
            return
        if before:
            changed = next(name for name in after if after[name] != before[name])
            note(
                f"Autotuning ran {tuner.base_fn.__name__} repeatedly, as a card does, and each run changed "
                f"`{changed}`. Neither `reset_to_zero` nor `restore_value` names it."
            )
        before = after


def _fits(trial: Trial | None) -> bool:
    from triton.runtime import errors

    try:
        for kernel in trial.kernels if trial else ():
            kernel.require_fit()
    except (errors.OutOfResources, getattr(errors, "PTXASError", errors.OutOfResources)):
        return False
    return trial is not None


@forwards_a_call
def _launch_once(launch: Callable[[], None], *args: Any, **kwargs: Any) -> list[float]:
    import torch

    launch()
    # As in Triton's own benchmark. It is an error during the capture of a graph.
    torch.cuda.synchronize()
    return [1.0] * 3


def _settings_of(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in {**config.kwargs, "num_warps": config.num_warps}.items())


def _tell(kernel: str, config: Any, *, has_choice: bool) -> None:
    """`has_choice` is false if the configurations differ only in warps and stages."""
    unchecked("Of an autotuner's configurations, only the chosen one went through all of Triton's compiler.")
    text = f"Autotuning: {kernel} was checked with {_settings_of(config)}"
    if text in _told or not has_choice:
        return
    _told.add(text)
    print(f"lab: {text}", file=sys.stderr)
    note(f"{text}." if len(_told) <= MOST_NOTES else "stderr.log names the configuration of each autotuned kernel.")
