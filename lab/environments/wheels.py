"""One call of uv's builder."""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from lab.environments.compiled import BUILD_TOOLS, COMPILED, build_variables
from lab.environments.interpreter import Interpreter
from lab.environments.pins import name_of
from lab.environments.toolkit import local_toolkit, what_a_build_lacks
from lab.environments.torch_builds import installed_torch
from lab.environments.uv import run_uv
from lab.environments.wanted import Wanted
from lab.support.errors import CannotInstall, CannotTest
from lab.support.progress import Progress


@dataclass(frozen=True)
class Builder:
    """Builds a project's folder into a cached wheel."""

    wanted: Wanted
    python: Interpreter
    package: str | None
    """If it is known before the build."""

    @property
    def identity(self) -> object:
        """Everything that shapes a wheel, apart from its source."""
        against_torch = self._needs_torch and (self._torch, self._variables, local_toolkit())
        return self.python.version.rpartition(".")[0], self.wanted.uv.passed_on, against_torch

    def build(self, source: Path, scratch: Path, day: datetime.date | None, progress: Progress) -> Path:
        python, options = self.python.path, list[str]()
        settings = self.wanted.uv.settings()
        if self._needs_torch:
            python, options = str(scratch / "venv"), ["--no-build-isolation"]
            run_uv("venv", "--python", self.python.path, python, progress=progress)
            tools = (self._torch, "setuptools", *BUILD_TOOLS)
            run_uv("pip", "install", "--python", python, *tools, settings=settings, progress=progress)
            self._before_compiling(Path(python), progress)
        # Without a fixed time, each build of the same source would be another wheel.
        variables = {**self._variables, "SOURCE_DATE_EPOCH": "315532800"}
        command = ("build", "--wheel", "--python", python, "--out-dir", f"{scratch}/wheel", *options, str(source))
        try:
            run_uv(*command, settings=settings, variables=variables, progress=progress)
        except CannotTest as obstacle:
            if day is None or self._needs_torch:
                raise
            # Today's setuptools refuses many an old project.
            with suppress(CannotTest):
                run_uv(*command, f"--exclude-newer={day}", settings=settings, variables=variables, progress=progress)
                return next((scratch / "wheel").glob("*.whl"))
            raise obstacle from None
        return next((scratch / "wheel").glob("*.whl"))

    def _before_compiling(self, venv: Path, progress: Progress) -> None:
        if self.package not in COMPILED or not self.wanted.architectures:
            return
        for torch in distributions(name="torch", path=list(map(str, venv.glob("lib/*/site-packages")))):
            if lacking := what_a_build_lacks(local_toolkit(), installed_torch(torch), self.wanted.architectures):
                raise CannotInstall(f"building {self.package} for torch {torch.version} needs {lacking}")
        time = COMPILED[self.package].build_time
        progress.warn(f"Building {self.package}'s kernels can take {time}. With --device virtual, none are built.")

    @property
    def _needs_torch(self) -> bool:
        return self.package in (*COMPILED, *self.wanted.uv.unisolated)

    @property
    def _torch(self) -> str:
        environment = self.wanted.environment.packages if self.wanted.environment else ()
        named = (*self.wanted.requirements, *map(Requirement, environment))
        return next((str(requirement) for requirement in named if name_of(requirement) == "torch"), "torch")

    @property
    def _variables(self) -> dict[str, str]:
        return build_variables(self.package, self.wanted) if self.package in COMPILED else {}
