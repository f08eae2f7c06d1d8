"""The public functions. They return plain JSON data, so that the stored format is the only shape to keep."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lab.options import RunOptions
from lab.progress import Progress
from lab.repro import find_repro
from lab.results.folder import open_result
from lab.running import run_repro


def run(
    repro: str | os.PathLike[str],
    *,
    with_packages: Iterable[str] = (),
    without: Iterable[str] = (),
    backend: str = "auto",
    python: str | os.PathLike[str] | None = None,
    device: str = "auto",
    env: Iterable[str] = (),
    expect: str | None = None,
    timeout: float | None = None,
    sanitizer: str = "auto",
) -> dict[str, Any]:
    """Do what `lab run` does, and return what `lab run --json` prints. Raises LabError where it has no verdict."""
    options = RunOptions.checked(
        with_packages=with_packages,
        without=without,
        backend=backend,
        python=None if python is None else os.fspath(python),
        device=device,
        env=env,
        expect=expect,
        timeout=timeout,
        sanitizer=sanitizer,
    )
    return run_repro(find_repro(os.fspath(repro)), options, Progress()).as_json()


def read_result(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Open a run's folder, whichever release of the lab wrote it."""
    return open_result(Path(folder)).as_json()
