"""The `venv` backend: a uv environment with exactly the resolved packages."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lab.backends.base import Plan
from lab.backends.local import LocalRuntime, compiling_ahead, shared_bytecode
from lab.environments.compiled import installation_of
from lab.environments.interpreter import interpreter_for
from lab.environments.pins import Pin, name_of, read_pins
from lab.environments.projects import releases_with_kernels, with_projects_built
from lab.environments.resolution import Resolver
from lab.environments.toolkit import local_toolkit
from lab.environments.venvs import base_of, is_built, is_in_the_base, venv_with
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
        resolution = self._resolver.resolve(wanted, python, progress)
        builds = releases_with_kernels(wanted, resolution.pins, python, progress)
        patched = wanted.patched_by_builds.union(*(built.patched for built in builds.values()))
        wheels = {name: Pin(None, f"{name} @ {built.wheel.as_uri()}") for name, built in builds.items()}
        return Plan(replace(wanted, patched_by_builds=patched), python, resolution, built_wheels=wheels)

    @contextmanager
    def prepare(self, plan: Plan, progress: Progress) -> Iterator[LocalRuntime]:
        assert plan.resolution is not None
        pins, python = {**plan.resolution.pins, **plan.built_wheels}, plan.python
        installation = installation_of(pins, plan.wanted, python.version, local_toolkit, progress)
        with (
            venv_with(installation, python, progress) as folder,
            shared_bytecode(python, progress) as settings,
        ):
            yield LocalRuntime(str(folder / "bin" / "python"), {**settings, "environments_folder": str(folder.parent)})

    @contextmanager
    def with_torch_installed(self, wanted: Wanted) -> Iterator[None]:
        """If the named environment's torch is not there yet, install it now and compile it while the block runs."""
        named = [*map(name_of, wanted.requirements), *wanted.without]
        python = interpreter_for(wanted, Progress())
        with ExitStack() as stack:
            if wanted.environment and not (wanted.locked or wanted.projects or any(map(is_in_the_base, named))):
                pins = read_pins(wanted.environment.lock.read_text())
                base = base_of(installation_of(pins, wanted, python.version, local_toolkit, Progress()))
                if not is_built(base, python):
                    folder = stack.enter_context(venv_with(base, python, Progress()))
                    settings = stack.enter_context(shared_bytecode(python, Progress()))
                    stack.enter_context(compiling_ahead(LocalRuntime(str(folder / "bin" / "python"), settings)))
            yield
