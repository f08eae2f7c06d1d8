"""Where a run was not quite what its header asked for."""

import os
import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from lab.backends.base import Plan
from lab.environments.pins import name_of
from lab.run.job import Job
from lab.run.observation import Observation

_PYTHON_PROGRAM = re.compile(r"\b(python[\d.]*|pytest|torchrun|accelerate|deepspeed)\b")


def why_not_as_asked(job: Job, plan: Plan, seen: Observation) -> str | None:
    """Why a run says nothing about the packages that it was meant to test."""
    for name, pin in plan.resolution.pins.items() if plan.resolution and seen.python else ():
        found = seen.packages.get(name)
        if pin.version and not _same_release(found, pin.version):
            return f"{name} {pin.version} was installed, but the script saw {found or 'none'}"
    command = job.repro.command
    if command and not seen.processes and (plan.resolution or job.options.patch or _PYTHON_PROGRAM.search(command)):
        return (
            "the lab saw no Python process under the command. It attaches through PYTHONPATH, so the command may not "
            "replace that or use python -I or -E; `--env PYTHONPATH=...` adds to it"
        )
    changed = set(map(name_of, plan.wanted.changes))
    if command and seen.failure is None and changed and changed <= set(seen.never_imported):
        return f"the command never imported {' or '.join(seen.never_imported)}"
    return None


def differences(job: Job, plan: Plan, seen: Observation) -> list[str]:
    notes = list(plan.resolution.notes) if plan.resolution else []
    notes += _unmet_on_current(job, seen) if plan.is_users_own else []
    environment = job.repro.environment
    if environment and not plan.python.version.startswith(f"{environment.python}."):
        notes.append(f"This ran on Python {plan.python.version}; {environment.name} names {environment.python}.")
    if seen.failure is None and seen.never_imported:
        notes.append(f"{', '.join(seen.never_imported)} was changed, but never imported.")
    if seen.failure is None and job.device != "cuda" and not seen.kernels and b"cuda.is_available" in job.repro.content:
        notes.append(
            "The script asks for a GPU and had none, so it may have skipped its work; `must-reach` would tell."
        )
    if seen.failure is None and seen.passed_tests and seen.skipped_tests:
        were = "1 test was" if seen.skipped_tests == 1 else f"{seen.skipped_tests} tests were"
        notes.append(f"{were} skipped or expected to fail, and the verdict does not cover that.")
    if seen.local_modules:
        notes.append(f"The result does not hold {', '.join(seen.local_modules)}, imported from beside the script.")
    return notes


def beyond_the_folder(job: Job, seen: Observation | None) -> Iterator[str]:
    if job.repro.command:
        yield "The command ran in a working directory, whose code, weights and data are not included."
    elif seen and seen.used_local_files:
        yield "The script read other files of its author's, which are not included."
    if job.options.mounts:
        yield "Mounted files are not included."
    if job.options.backend == "current":
        yield "It ran in its author's own Python, whose editable and self-built packages are not included."


def _unmet_on_current(job: Job, seen: Observation) -> list[str]:
    from_environment = job.repro.environment.packages if job.repro.environment else []
    asked = {name_of(r): r for r in (*map(Requirement, from_environment), *job.wanted.requirements)}
    unmet = [
        f"{name} {seen.packages[name]}, not {requirement.specifier}" if name in seen.packages else f"no {name}"
        for name, requirement in asked.items()
        if name not in seen.packages or not requirement.specifier.contains(seen.packages[name], prereleases=True)
    ]
    notes = [f"Your Python differs from the header: it has {'; '.join(unmet)}."] if unmet else []
    if os.environ.get("PYTHONPATH") and "PYTHONPATH" not in (*job.variables, *job.options.env.passed_through):
        notes.append("Your PYTHONPATH was left out. `--env PYTHONPATH` passes it through.")
    return notes


def _same_release(found: str | None, pinned: str) -> bool:
    try:
        return found is not None and Version(Version(found).public) == Version(Version(pinned).public)
    except InvalidVersion:
        return False
