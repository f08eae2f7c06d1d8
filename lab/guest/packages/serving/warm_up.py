"""A server warms up on made-up batches, whose requests all share one slot of its cache, and discards the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...executors.triton.launch import is_warming_up
from ...wrapping import wrap


def mark(owner: type, *methods: str) -> None:
    """Only a race between the programs of one kernel is then no finding."""
    for method in methods:
        wrap(owner, method, _warming_up)


def _warming_up(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = is_warming_up.set(True)
    try:
        return method(*args, **kwargs)
    finally:
        is_warming_up.reset(token)
