"""Autotuning without a clock. A GPU runs every configuration to time it, so an overrun in any one is a crash.

Here each gets a trial of a few programs, which is then undone. The one with the fewest programs, which is the
quickest to interpret, wins and runs in full.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from ...reporting import note

# A result shows ten notes, and a model has dozens of tuned kernels.
MOST_NOTES = 3

trial_sizes: ContextVar[list[int] | None] = ContextVar("trial_sizes", default=None)
"""During a trial, where its launch puts the number of its programs."""
tuned_names: ContextVar[tuple[str, ...]] = ContextVar("tuned_names", default=())

_told: set[str] = set()


def take_over(module: Any) -> None:
    tuner_class = module.Autotuner
    run, prune = tuner_class.run, tuner_class.prune_configs

    @wraps(run)
    def run_and_tell(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        token = tuned_names.set(tuple(dict.fromkeys(name for config in tuner.configs for name in config.kwargs)))
        try:
            result = run(tuner, *args, **kwargs)
        finally:
            tuned_names.reset(token)
        if tuner._do_bench is _trial:
            _tell(tuner.base_fn.__name__, tuner.best_config)
        return result

    def distinct_configs(tuner: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Warps and stages change no address, unless the kernel takes them as arguments."""
        distinct: dict[str, Any] = {}
        for config in prune(tuner, kwargs):
            seen = [item for item in config.all_kwargs().items() if item[0] in (*config.kwargs, *tuner.arg_names)]
            distinct.setdefault(repr(seen), config)
        tuner._do_bench = _trial if len(distinct) > 1 else _no_trial
        return list(distinct.values())

    tuner_class.run = run_and_tell
    tuner_class.prune_configs = distinct_configs
    tuner_class.do_bench = property(lambda tuner: tuner._do_bench or _trial, _keep_benchmarker)
    # These timings must never reach the cache that the user's GPU runs read.
    tuner_class.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()


def _keep_benchmarker(tuner: Any, benchmarker: object) -> None:
    """Older releases of Triton assign `do_bench` itself."""
    tuner._do_bench = benchmarker


def _trial(launch: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    sizes: list[int] = []
    token = trial_sizes.set(sizes)
    try:
        launch()
    finally:
        trial_sizes.reset(token)
    return [float(sum(sizes))] * len(quantiles)


def _no_trial(launch: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    return [1.0] * len(quantiles)


def _tell(kernel: str, config: Any) -> None:
    settings = ", ".join(f"{name}={value}" for name, value in {**config.kwargs, "num_warps": config.num_warps}.items())
    text = f"Autotuning: {kernel} was checked with {settings}"
    if text in _told:
        return
    _told.add(text)
    print(f"lab: {text}", file=sys.stderr)
    note("Of an autotuned kernel's other configurations, only the first and last programs were checked.")
    note(f"{text}." if len(_told) <= MOST_NOTES else "stderr.log names the configuration of each autotuned kernel.")
