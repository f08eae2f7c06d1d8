"""What the checkers share that run a package's host code and none of its kernels."""

from __future__ import annotations

import math
from typing import Any

from ..kernels.call import KernelCall
from ..protocol import HostCodeOnly, OutputsNotComputed
from ..reporting import send_once

# They stand in for a B200.
CAPABILITY = (10, 0)
PROCESSORS = 148


class Overlay:
    """A module with a few names replaced, for the one package that is handed it."""

    def __init__(self, module: object, **replaced: object) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def report_host_code_only(call: KernelCall) -> None:
    send_once(HostCodeOnly(call.package, call.adapter))


def leave_uncomputed(call: KernelCall, *outputs: Any) -> None:
    """NaN lets no comparison pass by luck, and the lab is told not to blame the package for one that fails."""
    for output in outputs:
        if hasattr(output, "is_floating_point") and output.is_floating_point():
            output.detach().fill_(math.nan)
    send_once(OutputsNotComputed(call.package))
