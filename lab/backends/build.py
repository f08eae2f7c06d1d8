"""`lab build`: environments, ahead of the runs that need them."""

from packaging.specifiers import SpecifierSet

from lab.backends.base import Backend
from lab.backends.choice import docker_backend
from lab.backends.venv import VenvBackend
from lab.environments.resolution import Resolver
from lab.environments.wanted import Wanted
from lab.model.catalog import Environment, all_environments, find_environment
from lab.support.errors import CannotTest, LabError, MachineFault, UsageError
from lab.support.progress import Progress


def environments_named(name: str | None) -> list[Environment]:
    return all_environments() if name is None else [find_environment(name)]


def builder(choice: str) -> Backend:
    if choice not in ("auto", "docker", "venv"):
        raise UsageError(f"`lab build` takes --backend auto, docker or venv, not {choice!r}.")
    try:
        return VenvBackend(Resolver()) if choice == "venv" else docker_backend(Resolver())
    except MachineFault:
        if choice == "docker":
            raise
        return VenvBackend(Resolver())


def build_environment(environment: Environment, backend: Backend, progress: Progress) -> str | None:
    """Build an environment ahead of time. Returns the image's tag, if the backend has images."""
    wanted = Wanted(environment, SpecifierSet(), (), (), (), frozenset(), environment.date)
    try:
        plan = backend.plan(wanted, progress)
        with backend.prepare(plan, progress):
            return plan.image
    except CannotTest as obstacle:
        raise LabError(f"{environment.name} cannot be built here: {obstacle}") from None
