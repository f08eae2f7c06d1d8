"""Refuses a run whose temporary folder is full."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.support.errors import MachineFault

LEAST_FREE_BYTES = 1 << 20


@contextmanager
def needing_space_in(scratch: Path) -> Iterator[None]:
    """A full disk cuts logs, events and answers short, so it takes the place of any result or error of the block."""
    _require_space(scratch)
    try:
        yield
    finally:
        _require_space(scratch)


def _require_space(scratch: Path) -> None:
    if shutil.disk_usage(scratch).free < LEAST_FREE_BYTES:
        raise MachineFault(f"The temporary folder {scratch.parent} is full. Free some space, or set TMPDIR to another.")
