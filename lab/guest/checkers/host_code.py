"""What the checkers share that run a package's host code and none of its kernels."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from .. import events
from ..reporting import note, reached

# They stand in for a B200.
CAPABILITY = (10, 0)
PROCESSORS = 148


class Overlay:
    """A module with a few names replaced, for the one package that is handed it."""

    def __init__(self, module: object, **replaced: object) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def reached_host_code(package: str, call: str, title: str) -> None:
    reached(package, call)
    note(f"{title}: host code only; no kernel checked.")


def leave_uncomputed(package: str, *outputs: Any) -> None:
    """NaN lets no comparison pass by luck, and the lab is told not to blame the package for one that fails."""
    for output in outputs:
        if hasattr(output, "is_floating_point") and output.is_floating_point():
            output.detach().fill_(math.nan)
    _tell_uncomputed(package)


@cache
def _tell_uncomputed(package: str) -> None:
    events.emit("uncomputed", package=package)
