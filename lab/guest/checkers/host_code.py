"""What the checkers share that run a package's host code and none of its kernels."""

from __future__ import annotations

import math
from typing import Any

from ..device.card import Card, current_card
from ..kernels.call import KernelCall
from ..mode import is_virtual
from ..protocol import HostCodeOnly, OutputsNotComputed
from ..reporting import send_once


def card_in_use() -> Card:
    """The card that the host code runs for."""
    if is_virtual():
        return current_card()
    from ..device.cpu_only.cards import FOR_HOST_CODE

    return FOR_HOST_CODE


def report_host_code_only(call: KernelCall) -> None:
    send_once(HostCodeOnly(call.package, call.adapter))


def leave_uncomputed(call: KernelCall, *outputs: Any) -> None:
    """NaN lets no comparison pass by luck, and the lab is told not to blame the package for one that fails."""
    for output in outputs:
        if hasattr(output, "is_floating_point") and output.is_floating_point():
            output.detach().fill_(math.nan)
    send_once(OutputsNotComputed(call.package))
