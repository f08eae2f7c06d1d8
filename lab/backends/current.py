"""The `current` backend: the user's own Python with what it has installed, never altered."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from lab.backends.base import Plan, Runtime
from lab.backends.local import LocalRuntime
from lab.environments.interpreter import describe_interpreter
from lab.environments.wanted import Wanted
from lab.errors import UsageError
from lab.progress import Progress


class CurrentBackend:
    name = "current"

    def __init__(self, python: str | None) -> None:
        self._command = python or ("python" if shutil.which("python") else "python3")

    def plan(self, wanted: Wanted, progress: Progress) -> Plan:
        if wanted.changes or wanted.without or wanted.projects:
            raise UsageError(
                "--backend current runs your Python as it is, and cannot change its packages. Use --backend venv."
            )
        return Plan(wanted, describe_interpreter(self._command), None)

    @contextmanager
    def prepare(self, plan: Plan, progress: Progress) -> Iterator[Runtime]:
        yield LocalRuntime(plan.python.path, {"PYTHONDONTWRITEBYTECODE": "1"})
