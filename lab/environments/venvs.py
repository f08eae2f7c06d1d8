"""Complete uv environments, cached by what is in them.

torch and the large packages that come with it are most of an environment's files, and seldom change within a search.
They are installed once, in a base environment, and every environment that has the same ones links to them there.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lab.environments.compiled import Installation
from lab.environments.installed_files import install_undamaged, is_intact, record_files
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins, write_pins
from lab.environments.uv import run_uv
from lab.support.cache import cached_folder, content_key
from lab.support.errors import CannotInstall, MachineFault
from lab.support.progress import Progress

_BASE_PACKAGES = ("torch", "triton", "sympy", "mpmath", "networkx")


@contextmanager
def venv_with(installation: Installation, python: Interpreter, progress: Progress) -> Iterator[Path]:
    base_pins = _base_pins(installation)
    own_pins = {name: pin for name, pin in installation.pins.items() if name not in base_pins}
    if not (base_pins and own_pins):
        with _venv(installation, python, progress) as folder:
            yield folder
        return
    with (
        base_of(installation, python, progress) as base,
        _venv(replace(installation, pins=own_pins), python, progress, base) as folder,
    ):
        yield folder


def base_of(installation: Installation, python: Interpreter, progress: Progress) -> AbstractContextManager[Path]:
    base = replace(installation, pins=_base_pins(installation), settings=installation.wheel_settings)
    return _venv(base, python, progress)


def is_in_the_base(name: str) -> bool:
    # torch finds NVIDIA's libraries beside its own real folder, so they must all be there.
    return name in _BASE_PACKAGES or name.startswith("nvidia-")


def _base_pins(installation: Installation) -> Pins:
    if "torch" not in installation.pins or installation.must_be_installed_together:
        return {}
    return {name: pin for name, pin in installation.pins.items() if is_in_the_base(name)}


def _venv(
    installation: Installation, python: Interpreter, progress: Progress, base: Path | None = None
) -> AbstractContextManager[Path]:
    def build(folder: Path) -> None:
        run_uv("venv", "--quiet", "--relocatable", "--python", python.path, folder, progress=progress)
        if installation.pins:
            progress.stage(installation.description)
            file = folder / "requirements.txt"
            file.write_text(write_pins(installation.pins))
            install_undamaged(folder, partial(_install, installation, folder, file, progress), progress)
        if base:
            _add_base(base, folder)
        record_files(folder)

    key = content_key(installation, python, base and base.name)
    return cached_folder("venvs", key, build, progress, intact=_is_usable)


def _install(installation: Installation, venv: Path, requirements: Path, progress: Progress, *options: str) -> None:
    install = partial(run_uv, "pip", "install", "--no-deps", "--python", venv, "-r", requirements, *options)
    # A hash settles which file is meant, so where uv has them all, the index need not be asked.
    if all("--hash=" in pin.text for pin in installation.pins.values()):
        with suppress(MachineFault, CannotInstall):
            install("--offline", "--no-build", settings=installation.settings, progress=Progress())
            return
    install(settings=installation.settings, progress=progress)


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
