"""Stored verdicts: a run's whole folder, kept under a key of all that could change it."""

import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from lab import __version__
from lab.backends.base import Plan
from lab.backends.local import inherited_variables
from lab.cache import content_key, discard, only_builder
from lab.environments.pins import write_pins
from lab.errors import LabError
from lab.job import Job
from lab.machine import find_cuda_program
from lab.paths import GUEST, cache_folder
from lab.progress import Progress
from lab.results.folder import open_run
from lab.results.record import Result


def verdict_key(job: Job, plan: Plan) -> str | None:
    """None where something that could change the verdict is not known by its content."""
    if plan.resolution is None or plan.is_users_own or job.repro.command or job.options.mounts or job.options.network:
        return None
    pins = plan.resolution.pins
    if any(pin.version is None and cache_folder("wheels").as_uri() not in pin.text for pin in pins.values()):
        return None
    sanitizer = (job.sanitizer, find_cuda_program("compute-sanitizer")) if job.device == "cuda" else None
    return content_key(
        _lab_itself(), job.repro.name, job.repro.content, write_pins(pins), plan.python, plan.image,
        job.variables, job.options.passed_through, inherited_variables(), job.machine, sanitizer,
        job.expected, job.must_reach, job.timeout, job.options.patch, job.wanted.uv,
    )  # fmt: skip


def recall_run(key: str, folder: Path) -> Result | None:
    """Copy a stored run into `folder`."""
    stored = cache_folder("verdicts") / key
    with only_builder("verdicts", key, Progress()), suppress(LabError):
        result = open_run(stored)
        shutil.copytree(stored, folder, dirs_exist_ok=True)
        return result
    return None


def store_run(key: str, folder: Path) -> None:
    forget_run(key)
    stored = cache_folder("verdicts") / key
    with only_builder("verdicts", key, Progress()):
        if not stored.exists():
            shutil.copytree(folder, stored.with_suffix(".new"), dirs_exist_ok=True).rename(stored)


def forget_run(key: str) -> None:
    discard(cache_folder("verdicts") / key)


@cache
def _lab_itself() -> str:
    """The checkers and the verdict table can change in a checkout while the version stays."""
    return content_key(__version__, [file.read_text() for file in sorted(GUEST.parent.rglob("*.py"))])
