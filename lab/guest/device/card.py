"""The virtual card's profile, which the lab passes to every process in environment variables."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import NamedTuple

DRIVER_VERSION = "595.58.03"
CUDA_VERSION = (13, 2)


class Card(NamedTuple):
    """The fields are those of the lab's own `Card`."""

    name: str
    capability: tuple[int, int]
    memory_mib: int
    processors: int
    threads_per_processor: int
    blocks_per_processor: int
    shared_kib: int
    l2_mib: int
    clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int
    watts: int

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one block can ask for."""
        return self.shared_kib * 1024

    @property
    def registers(self) -> int:
        return 65_536

    @property
    def warp_size(self) -> int:
        return 32


@cache
def current_card() -> Card:
    profile = json.loads(os.environ["LAB_VIRTUAL_GPU_PROFILE"])
    return Card(**{**profile, "capability": tuple(profile["capability"])})


def card_count() -> int:
    """How many cards the machine has, whatever CUDA_VISIBLE_DEVICES hides."""
    launched = os.environ.get("LOCAL_WORLD_SIZE", "")
    return int(os.environ["LAB_VIRTUAL_GPU_COUNT"]) or (int(launched) if launched.isdigit() else 1)
