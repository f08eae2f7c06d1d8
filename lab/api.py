"""The public functions. They return plain JSON data, so that the stored format is the only shape to keep."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lab.options import RunOptions
from lab.progress import Progress
from lab.repro import required_repro
from lab.results.folder import open_result
from lab.running import run_repro


def run(
    repro: str | os.PathLike[str] | None = None,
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
    patch: str | os.PathLike[str] | None = None,
    command: str | None = None,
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
        patch=None if patch is None else os.fspath(patch),
        command=command,
    )
    return run_repro(
        required_repro(None if repro is None else os.fspath(repro), command), options, Progress()
    ).as_json()


def read_result(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Open a run's or a search's folder, whichever release of the lab wrote it."""
    return open_result(Path(folder)).as_json()
