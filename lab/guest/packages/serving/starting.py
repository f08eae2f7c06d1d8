"""What the lab does when a server has read its arguments, before it starts any worker."""

from __future__ import annotations

from typing import Any

from ...device import library
from ...settings import SETTINGS
from ..checkpoints.skipping import report_skipped_model


def prepare(arguments: Any, model: str, ranks: int) -> None:
    """Both servers can build a model from its config alone, and call that the `dummy` format."""
    if SETTINGS.weights == "none":
        report_skipped_model(model)
        if arguments.load_format == "auto":
            arguments.load_format = "dummy"
    # This also hands the settings down to the workers.
    library.add_cards_for_server(ranks)
