"""The `venv` backend: a uv environment with exactly the resolved packages."""

from collections.abc import Iterator
from contextlib import contextmanager

from lab.backends.base import Plan
from lab.backends.local import LocalRuntime, shared_bytecode
from lab.environments.compiled import installation_of, local_toolkit
from lab.environments.interpreter import interpreter_for
from lab.environments.projects import with_projects_built
from lab.environments.resolution import Resolver
from lab.environments.venvs import venv_with
from lab.environments.wanted import Wanted
from lab.support.progress import Progress


class VenvBackend:
    """Runs scripts in a cached uv environment."""

    name = "venv"

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def plan(self, wanted: Wanted, progress: Progress) -> Plan:
        python = interpreter_for(wanted, progress)
        wanted = with_projects_built(wanted, python, progress)
        return Plan(wanted, python, self._resolver.resolve(wanted, python, progress))

    @contextmanager
    def prepare(self, plan: Plan, progress: Progress) -> Iterator[LocalRuntime]:
        assert plan.resolution is not None
        pins, python = plan.resolution.pins, plan.python
        installation = installation_of(pins, plan.wanted, python.version, local_toolkit, progress)
        with (
            venv_with(installation, python, progress) as folder,
            shared_bytecode(python, progress) as variables,
        ):
            yield LocalRuntime(str(folder / "bin" / "python"), {**variables, "LAB_ENVIRONMENTS": str(folder.parent)})
