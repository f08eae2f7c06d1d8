"""The `current` backend: the user's own Python with what it has installed. Changes go in an overlay."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lab.backends.base import Plan, Runtime
from lab.backends.local import LocalRuntime, shared_bytecode
from lab.environments.interpreter import describe_interpreter
from lab.environments.overlays import PACKAGES, Beneath, overlay_with, resolve_overlay
from lab.environments.pins import name_of
from lab.environments.projects import with_projects_built
from lab.environments.resolution import Resolution, Resolver
from lab.environments.torch_builds import installed_torch
from lab.environments.wanted import Wanted
from lab.support.progress import Progress


class CurrentBackend:
    """Runs scripts in the user's own Python, with changed packages in an overlay."""

    name = "current"

    def __init__(self, python: str | None, resolver: Resolver) -> None:
        self._command = python or ("python" if shutil.which("python") else "python3")
        self._resolver = resolver

    @cached_property
    def _beneath(self) -> Beneath:
        return Beneath(describe_interpreter(self._command))

    def plan(self, wanted: Wanted, progress: Progress) -> Plan:
        python = self._beneath.python
        torch = None if "torch" in wanted.without else self._beneath.find("torch")
        torch_at = Path(str(torch.locate_file(""))) if torch and "torch" not in map(name_of, wanted.changes) else None
        wanted, overlay = with_projects_built(wanted, python, progress, torch_at), None
        if wanted.locked:
            wanted = replace(wanted, without=wanted.without | wanted.locked.absent)
            overlay = self._resolve_locked(wanted, progress)
        elif wanted.changes or wanted.without:
            overlay = resolve_overlay(wanted, self._beneath, self._resolver, progress)
        return Plan(wanted, python, overlay, is_users_own=True, users_torch=installed_torch(torch) if torch else None)

    def _resolve_locked(self, wanted: Wanted, progress: Progress) -> Resolution:
        """The overlay gets the lock's packages that the user lacks or has in another version."""
        theirs = self._beneath.installed
        resolution = self._resolver.resolve(wanted, self._beneath.python, progress)
        pins = {n: pin for n, pin in resolution.pins.items() if n not in theirs or theirs[n].version != pin.version}
        return replace(resolution, pins=pins)

    @contextmanager
    def prepare(self, plan: Plan, progress: Progress) -> Iterator[Runtime]:
        with shared_bytecode(plan.python, progress) as settings:
            variables = {"PYTHONDONTWRITEBYTECODE": "1"}
            if plan.resolution is None:
                yield LocalRuntime(plan.python.path, settings, None, variables)
                return
            with overlay_with(plan.resolution.pins, plan.wanted, self._beneath, progress) as folder:
                overlay = {**json.loads((folder / "overlay.json").read_text()), "folder": str(folder / PACKAGES)}
                yield LocalRuntime(plan.python.path, {**settings, "overlay": overlay}, folder / PACKAGES, variables)
