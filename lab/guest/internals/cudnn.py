"""cuDNN is off underneath, so that torch picks its own operators, which have CPU kernels. Scripts see it as on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ..wrapping import replace, wrap

_set_enabled = torch._C._set_cudnn_enabled
_seems_enabled = True


def turn_off_underneath() -> None:
    def set_enabled(enabled: bool) -> None:
        global _seems_enabled
        _seems_enabled = enabled

    def get_enabled() -> bool:
        return _seems_enabled

    def select_as_on_a_card(select: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        with as_the_script_set_it():
            return select(*args, **kwargs)

    _set_enabled(False)
    # torch.compile asks this for the layout of a convolution's result, and later asserts that layout.
    wrap(torch._C, "_select_conv_backend", select_as_on_a_card)
    replace(torch._C, "_set_cudnn_enabled", set_enabled)
    replace(torch._C, "_get_cudnn_enabled", get_enabled)
    setting = vars(type(torch.backends.cudnn))["enabled"]
    setting.setter, setting.getter = set_enabled, get_enabled
    # Recurrent layers ask this before they hand their weights to cuDNN.
    replace(torch.backends.cudnn.m, "is_acceptable", lambda tensor: False)


@contextmanager
def as_the_script_set_it() -> Iterator[bool]:
    """For probing convolutions: without cuDNN they have limits and need memory that they would not on a card."""
    _set_enabled(_seems_enabled)
    try:
        yield _seems_enabled
    finally:
        _set_enabled(False)
