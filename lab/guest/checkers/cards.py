"""The card that flash-attn-4 and FlashInfer choose their kernels for."""

from __future__ import annotations

from ..device.card import Card, current_card
from ..mode import is_virtual


def card_in_use() -> Card:
    if is_virtual():
        return current_card()
    from ..device.cpu_only.cards import FOR_HOST_CODE

    return FOR_HOST_CODE
