"""The public functions. They return plain JSON data, so that the stored format is the only shape to keep."""

import inspect
import os
from pathlib import Path
from typing import Any

from lab.model.options import RunOptions
from lab.model.repro import required_repro
from lab.results.folder import open_result
from lab.search.dispatch import run_as_asked
from lab.support.progress import Progress


def run(repro: str | os.PathLike[str] | None = None, **options: Any) -> dict[str, Any]:
    """Do what `lab run` does, and return what `lab run --json` prints. Raises LabError where it has no verdict."""
    checked = RunOptions.checked(**options)
    found = required_repro(None if repro is None else os.fspath(repro), checked.command)
    return run_as_asked(found, checked, Progress()).as_json()


# So that `help(lab.run)` lists the options.
vars(run)["__signature__"] = inspect.Signature(
    [
        inspect.signature(run).parameters["repro"],
        *(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in RunOptions.declared().items()
        ),
    ]
)


def read_result(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Open a run's or a search's folder, whichever release of the lab wrote it."""
    return open_result(Path(folder)).as_json()
