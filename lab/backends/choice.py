"""Picks the backend for a run."""

from lab.backends.base import Backend
from lab.backends.current import CurrentBackend
from lab.backends.venv import VenvBackend
from lab.environments.resolution import Resolver
from lab.options import RunOptions


def choose_backend(options: RunOptions, resolver: Resolver) -> Backend:
    if options.backend == "current":
        return CurrentBackend(options.python)
    return VenvBackend(resolver)
