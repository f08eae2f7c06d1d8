"""The card that the virtual GPU claims to be, and how many of them there are."""

from __future__ import annotations

import os

from ..protocol.settings import MOST_CARDS, Card
from ..settings import SETTINGS

DRIVER_VERSION = "595.58.03"
CUDA_VERSION = (13, 2)
REGISTERS = 65_536
WARP_SIZE = 32


def current_card() -> Card:
    assert SETTINGS.card is not None
    return SETTINGS.card


def card_count() -> int:
    """How many cards the machine has, whatever CUDA_VISIBLE_DEVICES hides.

    Unless the user has chosen a number, there are enough for the processes launched and the cards named.
    """
    named = [index + 1 for index in _numbers_in("CUDA_VISIBLE_DEVICES")]
    return SETTINGS.card_count or min(
        max([1, SETTINGS.spawned, SETTINGS.server_ranks, *_numbers_in("LOCAL_WORLD_SIZE"), *named]), MOST_CARDS
    )


def _numbers_in(variable: str) -> list[int]:
    return [int(part) for part in os.environ.get(variable, "").split(",") if part.strip().isdecimal()]
