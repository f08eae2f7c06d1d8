"""Records the calls that lead to kernels, so that the lab can write a script that makes one of them again.

- `hooks`, `functions` and `own_functions` intercept calls, `recording` follows them, and `ring` stores them.
- `values` describes an argument as data, with `tensors`, `names` and `own_code`.
- `strings` finds the user's own strings in a call.
- `callers` and `index_types` tell `--grow` how a call is really made.
- `trials` runs the lab's candidate scripts one after another, in one process.

Only this file and `functions` load before torch does.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType

from ..imports import after_import
from ..protocol.calls import CapturePlan
from ..reporting import unsupported
from ..settings import SETTINGS
from .functions import record_calls_of


def read_plan() -> CapturePlan:
    assert SETTINGS.capture is not None
    return SETTINGS.capture


def install() -> None:
    after_import("torch", _hook_torch)
    for function in read_plan().functions:
        module, _, name = function.partition(":")
        if module.partition(".")[0] != "torch":
            after_import(module, partial(record_calls_of, name))


def _hook_torch(torch: ModuleType) -> None:
    try:
        from . import hooks

        hooks.install()
    except Exception as error:
        unsupported(f"the calls of torch {torch.__version__} cannot be recorded: {type(error).__name__}: {error}")
    # torch's own modules load before the hooks can.
    for function in read_plan().functions:
        module, _, name = function.partition(":")
        if module.partition(".")[0] == "torch":
            after_import(module, partial(record_calls_of, name))
