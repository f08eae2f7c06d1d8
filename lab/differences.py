"""Where a run was not quite what its header asked for."""

import os

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from lab.backends.base import Plan
from lab.environments.pins import name_of
from lab.job import Job
from lab.observation import Observation


def wrong_package(plan: Plan, seen: Observation) -> str | None:
    """A package that the script saw in another version than was installed for it."""
    for name, pin in plan.resolution.pins.items() if plan.resolution and seen.python else ():
        found = seen.packages.get(name)
        if pin.version and not _same_release(found, pin.version):
            return f"{name} {pin.version} was installed, but the script saw {found or 'none'}"
    return None


def differences(job: Job, plan: Plan, seen: Observation) -> list[str]:
    notes = list(plan.resolution.notes) if plan.resolution else _unmet_on_current(job, seen)
    environment = job.repro.environment
    if environment and not plan.python.version.startswith(f"{environment.python}."):
        notes.append(f"This ran on Python {plan.python.version}; {environment.name} names {environment.python}.")
    if "uv" in (job.repro.header.tool.model_extra or {}):
        notes.append("The header's [tool.uv] table was not applied.")
    if seen.local_modules:
        notes.append(f"The result does not hold {', '.join(seen.local_modules)}, imported from beside the script.")
    return notes


def _unmet_on_current(job: Job, seen: Observation) -> list[str]:
    from_environment = job.repro.environment.packages if job.repro.environment else []
    asked = {name_of(r): r for r in (*map(Requirement, from_environment), *job.wanted.requirements)}
    unmet = [
        f"{name} {seen.packages[name]}, not {requirement.specifier}" if name in seen.packages else f"no {name}"
        for name, requirement in asked.items()
        if name not in seen.packages or not requirement.specifier.contains(seen.packages[name], prereleases=True)
    ]
    notes = [f"Your Python differs from the header: it has {'; '.join(unmet)}."] if unmet else []
    if os.environ.get("PYTHONPATH") and "PYTHONPATH" not in (*job.variables, *job.options.passed_through):
        notes.append("Your PYTHONPATH was left out. `--env PYTHONPATH` passes it through.")
    return notes


def _same_release(found: str | None, pinned: str) -> bool:
    try:
        return found is not None and Version(Version(found).public) == Version(Version(pinned).public)
    except InvalidVersion:
        return False
