"""This process's settings."""

from __future__ import annotations

import os

from .protocol.settings import SETTINGS_VARIABLE, Settings

SETTINGS = Settings.from_text(os.environ[SETTINGS_VARIABLE]) if SETTINGS_VARIABLE in os.environ else Settings()
# The user sets this one, in a header, an option or the command itself.
SETTINGS.huge_elements = int(os.environ.get("LAB_HUGE_ELEMENTS") or SETTINGS.huge_elements)
SETTINGS.may_drop_values &= SETTINGS.huge_elements <= Settings.huge_elements


def hand_down(**changes: object) -> None:
    """Change settings for this process and for those that it starts from now on."""
    vars(SETTINGS).update(changes)
    os.environ[SETTINGS_VARIABLE] = SETTINGS.as_text()
