"""Whether this process runs on the virtual GPU. There `LAB_DEVICE` is `cuda`, as it is on a real card."""

from __future__ import annotations

import os


def is_virtual() -> bool:
    return "LAB_VIRTUAL_GPU" in os.environ
