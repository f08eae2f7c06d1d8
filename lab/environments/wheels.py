"""Builds one project's source into a wheel, with uv."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from lab.environments.compiled import BUILD_TOOLS, COMPILED, build_variables
from lab.environments.extensions import WITH_A_REFERENCE, Extension, has_kernels_to_build, package_in, toolkit_version
from lab.environments.interpreter import Interpreter
from lab.environments.pins import name_of
from lab.environments.toolkit import local_toolkit, what_a_build_lacks
from lab.environments.torch_builds import installed_torch
from lab.environments.uv import run_uv
from lab.environments.wanted import Wanted
from lab.support.errors import CannotInstall, CannotTest
from lab.support.progress import Progress, Transcript


@dataclass(frozen=True)
class Built:
    """A wheel, and what a run with it must know."""

    wheel: Path
    day: datetime.date | None
    torch: str | None = None
    """The requirement for the torch that its kernels were compiled against."""
    patched: tuple[str, ...] = ()
    """The files of the patch that it has."""


@dataclass(frozen=True)
class Builder:
    """Builds a project's folder into a cached wheel."""

    wanted: Wanted
    python: Interpreter
    package: str | None
    """If it is known before the build."""
    torch_at: Path | None = None
    """The folder that has the user's own torch, if the run will use that one."""

    @property
    def identity(self) -> object:
        """Everything that shapes a wheel, apart from its source."""
        against_torch = self._needs_torch and (self._torch, self._variables, local_toolkit())
        kernels = self.wanted.kernels and (self.wanted.kernels, self._torch, self.torch_at, toolkit_version())
        return self.python.version.rpartition(".")[0], self.wanted.uv.passed_on, against_torch, kernels

    def build(self, source: Path, scratch: Path, day: datetime.date | None, progress: Progress) -> Built:
        """`source` lies within `SOURCES_FOLDER` of `scratch`."""
        kernels, referenced = self.wanted.kernels, package_in(source, WITH_A_REFERENCE)
        if kernels and has_kernels_to_build(source) and not (referenced and kernels.choice == "reference"):
            try:
                return self._build_kernels(Extension(source, scratch, kernels), day, progress)
            except CannotTest as obstacle:
                if not referenced or kernels.choice == "source":
                    raise
                progress.warn(f"The lab's references stand in for the kernels of {referenced}, since {obstacle}.")
        builder = replace(self, package=self.package or package_in(source, tuple(COMPILED)))
        return Built(builder._build_as_it_is(source, scratch, day, progress), day)

    def _build_kernels(self, extension: Extension, day: datetime.date | None, progress: Progress) -> Built:
        progress.stage(f"Compiling the CUDA C++ of {extension.source.name}")
        patched, log = tuple(extension.apply_patch()), Transcript(progress)
        torch = () if self.torch_at else (self._torch, *([f"--exclude-newer-package=torch={day}"] if day else []))
        # A version that the user has named is taken whatever its date.
        venv = self._venv_with(torch[:1] if self._torch != "torch" else torch, extension.scratch, progress)
        site = self.torch_at or next(venv.glob("lib/*/site-packages"))
        variables = extension.variables(site, self.wanted.uv, progress)
        try:
            wheel = self._run_uv(extension.source, extension.scratch, venv, variables, log, "--no-build-isolation")
        except CannotTest as obstacle:
            raise extension.explained(obstacle, log.lines) from None
        (installed,) = distributions(name="torch", path=[str(site)])
        return Built(wheel, day, None if self.torch_at else f"torch=={installed.version}", patched)

    def _build_as_it_is(self, source: Path, scratch: Path, day: datetime.date | None, progress: Progress) -> Path:
        if self._needs_torch:
            self._before_compiling(venv := self._venv_with([self._torch], scratch, progress), progress)
            return self._run_uv(source, scratch, venv, self._variables, progress, "--no-build-isolation")
        try:
            return self._run_uv(source, scratch, Path(self.python.path), {}, progress)
        except CannotTest as obstacle:
            # Today's setuptools refuses many an old project.
            with suppress(CannotTest):
                if day:
                    return self._run_uv(source, scratch, Path(self.python.path), {}, progress, f"--exclude-newer={day}")
            raise obstacle from None

    def _venv_with(self, torch: Sequence[str], scratch: Path, progress: Progress) -> Path:
        run_uv("venv", "--clear", "--python", self.python.path, venv := scratch / "venv", progress=progress)
        tools = (*torch, "setuptools", *BUILD_TOOLS)
        run_uv("pip", "install", "--python", venv, *tools, settings=self.wanted.uv.settings(), progress=progress)
        return venv

    def _run_uv(
        self, source: Path, scratch: Path, python: Path, variables: dict[str, str], progress: Progress, *options: str
    ) -> Path:
        # Without a fixed time, each build of the same source would be another wheel.
        variables = {**variables, "SOURCE_DATE_EPOCH": "315532800"}
        command: tuple[str | Path, ...] = (
            "build",
            "--wheel",
            "--python",
            python,
            "--out-dir",
            scratch / "wheel",
            *options,
            source,
        )
        run_uv(*command, settings=self.wanted.uv.settings(), variables=variables, progress=progress)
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
