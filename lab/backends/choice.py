"""Picks the backend for a run."""

from lab.backends.base import Backend
from lab.backends.venv import VenvBackend
from lab.environments.resolution import Resolver
from lab.environments.wanted import Wanted
from lab.model.drivers import branch_of, driver_for_image
from lab.model.machine import visible_gpus
from lab.model.options import RunOptions
from lab.support.errors import MachineFault


def choose_backend(options: RunOptions, wanted: Wanted, resolver: Resolver) -> Backend:
    choice = options.backend
    if choice == "current":
        from lab.backends.current import CurrentBackend

        return CurrentBackend(options.python, resolver)
    if choice == "docker" or (choice == "auto" and wanted.architectures and _can_use_docker(wanted)):
        return docker_backend(resolver)
    return VenvBackend(resolver)


def _can_use_docker(wanted: Wanted) -> bool:
    needed = driver_for_image(wanted.environment.cuda) if wanted.environment else 0
    return all(branch_of(gpu.driver) >= needed for gpu in visible_gpus()) and docker_passes_gpus()


def docker_backend(resolver: Resolver) -> Backend:
    # The SDK takes 0.2 s to import, which other backends need not pay.
    from lab.backends.docker.backend import DockerBackend
    from lab.backends.docker.engine import Engine

    return DockerBackend(Engine(), resolver)


def docker_passes_gpus() -> bool:
    from lab.backends.docker.engine import Engine

    try:
        return Engine().can_pass_gpus([gpu.uuid for gpu in visible_gpus()])
    except MachineFault:
        return False
