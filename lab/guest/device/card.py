"""The virtual card's profile, which the lab passes to every process in environment variables."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import NamedTuple

DRIVER_VERSION = "595.58.03"
CUDA_VERSION = (13, 2)
MOST_CARDS = 64
# In the children of `torch.multiprocessing.spawn`, this variable says how many they are.
SPAWNED = "LAB_VIRTUAL_GPU_SPAWNED"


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
    """How many cards the machine has, whatever CUDA_VISIBLE_DEVICES hides.

    Unless the user has chosen a number, there are enough for the processes launched and the cards named.
    """
    if chosen := int(os.environ["LAB_VIRTUAL_GPU_COUNT"]):
        return chosen
    launched = [count for name in ("LOCAL_WORLD_SIZE", SPAWNED) for count in _numbers_in(name)]
    named = [index + 1 for index in _numbers_in("CUDA_VISIBLE_DEVICES")]
    return min(max([1, *launched, *named]), MOST_CARDS)


def _numbers_in(variable: str) -> list[int]:
    return [int(part) for part in os.environ.get(variable, "").split(",") if part.strip().isdecimal()]
