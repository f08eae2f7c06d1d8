"""A stranger's code runs in Docker, unless the user says that they trust it."""

from dataclasses import replace

from lab.backends.choice import docker_passes_gpus
from lab.backends.docker.faults import DockerUnusable
from lab.model.machine import visible_gpus
from lab.model.options import RunOptions
from lab.model.vocabulary import DeviceChoice
from lab.support.errors import LabError


def confined(options: RunOptions, why: str, remedy: str, without_a_card: DeviceChoice = "virtual") -> RunOptions:
    """Return the options for a run in Docker. If that is impossible, `why` and `remedy` frame the error."""
    from lab.backends.docker.engine import Engine

    if options.backend not in ("auto", "docker") or options.with_packages:
        raise LabError(f"{why} {'--with' if options.with_packages else 'This backend'} would run it outside. {remedy}")
    try:
        Engine()
    except DockerUnusable as fault:
        raise LabError(f"{why} {fault.finding}. {fault.remedy}. {remedy}") from None
    lacks_gpu = options.device == "auto" and visible_gpus() and not docker_passes_gpus()
    return replace(options, backend="docker", device=without_a_card if lacks_gpu else options.device)
