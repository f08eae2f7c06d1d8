"""Complete uv environments, cached by what is in them.

torch and the large packages that come with it are most of an environment's files, and seldom change within a search.
They are installed once, in a base environment, and every environment that has the same ones links to them there.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from lab.environments.compiled import Installation
from lab.environments.installed_files import is_intact, record_files
from lab.environments.installing import install_pins
from lab.environments.interpreter import Interpreter
from lab.environments.uv import run_uv
from lab.support.cache import cached_folder, content_key
from lab.support.paths import cache_folder
from lab.support.progress import Progress

_BASE_PACKAGES = ("torch", "triton", "sympy", "mpmath", "networkx")


@contextmanager
def venv_with(installation: Installation, python: Interpreter, progress: Progress) -> Iterator[Path]:
    base = base_of(installation)
    own_pins = {name: pin for name, pin in installation.pins.items() if name not in base.pins}
    if not (base.pins and own_pins):
        with _venv(installation, python, progress) as folder:
            yield folder
        return
    # The base comes last, so that the other packages are installed while a search's prefetcher is still building it.
    with _venv(replace(installation, pins=own_pins), python, progress, base) as folder, _venv(base, python, progress):
        yield folder


def base_of(installation: Installation) -> Installation:
    """The part of an installation that goes in the base environment."""
    has_base = "torch" in installation.pins and not installation.must_be_installed_together
    pins = {name: pin for name, pin in installation.pins.items() if has_base and is_in_the_base(name)}
    return replace(installation, pins=pins, settings=installation.wheel_settings)


def is_built(base: Installation, python: Interpreter) -> bool:
    return (cache_folder("venvs") / content_key(base, python, None)).is_dir()


def is_in_the_base(name: str) -> bool:
    # torch finds NVIDIA's libraries beside its own real folder, so they must all be there.
    return name in _BASE_PACKAGES or name.startswith("nvidia-")


def _venv(
    installation: Installation, python: Interpreter, progress: Progress, base: Installation | None = None
) -> AbstractContextManager[Path]:
    def build(folder: Path) -> None:
        run_uv("venv", "--quiet", "--relocatable", "--python", python.path, folder, progress=progress)
        if installation.pins:
            progress.stage(installation.description)
            install_pins(installation, folder, ("--python", folder), progress)
        if base:
            with _venv(base, python, progress) as base_folder:
                _add_base(base_folder, folder)
        record_files(folder)

    return cached_folder("venvs", content_key(installation, python, base), build, progress, intact=_is_usable)


def _add_base(base: Path, venv: Path) -> None:
    packages = next(base.glob("lib/*/site-packages"))
    _link_entries(packages, venv / packages.relative_to(base))
    for program in (base / "bin").iterdir():
        # A program runs the Python beside its real file, so a link would start the base's.
        if not os.path.lexists(venv / "bin" / program.name):
            shutil.copy(program, venv / "bin")


def _link_entries(source: Path, target: Path) -> None:
    """Where two packages share a folder, the target keeps its own files and gains the source's."""
    for entry in source.iterdir():
        place = target / entry.name
        if place.is_dir() and entry.is_dir():
            _link_entries(entry, place)
        elif not os.path.lexists(place) and entry.name != "__pycache__":
            place.symlink_to(os.path.relpath(entry, target))


def _is_usable(folder: Path) -> bool:
    # bin/python is a link to an interpreter that may have been removed.
    return (folder / "bin" / "python").exists() and is_intact(folder)
