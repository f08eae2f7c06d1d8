"""Packages forget to declare dependencies. A run adds those whose distribution the lab knows."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from lab.environments.pins import name_of
from lab.failures.failure import Failure, is_own_code
from lab.model.packages import BUILT_FOR_ONE_TORCH, NOT_ON_THE_INDEX, distribution_of
from lab.run.job import Job
from lab.run.observation import Observation
from lab.run.verdict import Decision

# Each costs another start of the script.
MOST_ADDED = 6
_NO_MODULE = re.compile(r"^ModuleNotFoundError: No module named '(\w+)'", re.MULTILINE)


def with_undeclared_added(job: Job, decision: Decision, seen: Observation) -> tuple[Job, str] | None:
    """The job to run in this one's place, and a note. None if no package has lacked a module that can be added."""
    # Exact pins stay exact, and a missing module may be the very failure that is looked for.
    if job.wanted.locked or (decision.verdict == "reproduced" and job.expected.is_given):
        return None
    taken = {*job.wanted.without, *map(name_of, job.wanted.changes), *seen.packages}
    for failure in (*seen.failures, *seen.not_counted, *seen.of_helpers):
        module, importer = _missing_module(failure), _importer(failure)
        name = distribution_of(module) if module and importer else None
        if name and name not in (*taken, *NOT_ON_THE_INDEX, *BUILT_FOR_ONE_TORCH):
            wanted = job.wanted
            # An added package is no change that the user asked for, so it does not set the day.
            dated_by = frozenset(map(name_of, wanted.dating_changes))
            wanted = replace(wanted, changes=(*wanted.changes, Requirement(name)), dated_by=dated_by)
            return replace(
                job, wanted=wanted
            ), f"{importer} imports {module} without requiring it, so the lab added {name}."
    return None


def _missing_module(failure: Failure) -> str | None:
    found = _NO_MODULE.search(f"{failure.message}\n{failure.cause or ''}")
    return found[1] if found else None


def _importer(failure: Failure) -> str | None:
    """The installed package whose import it was. The script's own imports are for its header to name."""
    last = next((frame for frame in reversed(failure.frames) if frame.package or is_own_code(frame)), None)
    return last.package if last else None
