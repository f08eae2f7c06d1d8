"""Autotuning without a clock. A GPU runs every configuration that fits, to time it, so an overrun in any is a crash.

Here each gets a trial that checks its addresses, and is then undone. Of those that fit the card, the one with the
fewest programs, which is the quickest to check, wins and runs in full.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...internals.compilers import replace_timing
from ...reporting import note, unchecked
from ...reporting.own_errors import forwards_a_call
from ...wrapping import wrap

# A result shows ten notes, and a model has dozens of tuned kernels.
MOST_NOTES = 3


class Trial:
    """What the launches of one configuration have shown."""

    def __init__(self) -> None:
        self.kernels: list[Any] = []
        self.programs = 0

    def add(self, kernel: Any, programs: int) -> None:
        self.kernels.append(kernel)
        self.programs += programs


current_trial: ContextVar[Trial | None] = ContextVar("current_trial", default=None)
_tuned_names: ContextVar[tuple[str, ...]] = ContextVar("tuned_names", default=())
_told: set[str] = set()


def take_over(module: Any) -> None:
    wrap(module.Autotuner, "run", _run)
    wrap(module.Autotuner, "prune_configs", _choose)
    # The trials are over by the time that Triton would time the one configuration that is left.
    module.Autotuner.lab_bench = replace_timing(module, _launch_once)


@contextmanager
def trial() -> Iterator[Trial]:
    """Within this, launches are checked and then undone."""
    token = current_trial.set(begun := Trial())
    try:
        yield begun
    finally:
        current_trial.reset(token)


def tuned_settings(source: Any) -> str:
    """The constants of a launch that an autotuner has chosen, such as `BLOCK=64`."""
    names = _tuned_names.get()
    if not names:
        return ""
    from .arguments import constants_of

    return ", ".join(f"{name}={value}" for name, value in constants_of(source) if name in names)


def _run(run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _tuned_names.set(tuple({name for config in tuner.configs for name in config.kwargs}))
    tuner.lab_arguments = args
    try:
        return run(tuner, *args, **kwargs)
    finally:
        _tuned_names.reset(token)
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

    def tried(config: Any) -> Trial | None:
        return _try(tuner, config, args, kwargs)

    trials = []
    for group in alike.values():
        remaining = list(group)
        while remaining and not (first := tried(remaining[0])):
            del remaining[0]
        if remaining and first:
            trials.append((first, remaining))
    for first, group in sorted(trials, key=lambda pair: pair[0].programs):
        for config in group:
            if _fits(first if config is group[0] else tried(config)):
                if len(alike) > 1:
                    _tell(tuner.base_fn.__name__, config)
                return [config]
    # As on a card, the first configuration is then launched, and fails.
    return configs[:1]


@forwards_a_call
def _try(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trial | None:
    """None if Triton's autotuner would skip the configuration, as it does for a failed `tl.static_assert`."""
    with trial() as tried:
        timing = tuner.lab_bench(*args, config=config, **kwargs)
    return None if math.inf in (timing if isinstance(timing, list) else [timing]) else tried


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


def _tell(kernel: str, config: Any) -> None:
    settings = ", ".join(f"{name}={value}" for name, value in {**config.kwargs, "num_warps": config.num_warps}.items())
    text = f"Autotuning: {kernel} was checked with {settings}"
    if text in _told:
        return
    _told.add(text)
    unchecked("Of an autotuner's configurations, only the chosen one went through all of Triton's compiler.")
    print(f"lab: {text}", file=sys.stderr)
    note(f"{text}." if len(_told) <= MOST_NOTES else "stderr.log names the configuration of each autotuned kernel.")
