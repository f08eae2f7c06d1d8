"""Complete uv environments, cached by what is in them."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from lab.environments.compiled import Installation
from lab.environments.installed_files import install_undamaged, is_intact, record_files
from lab.environments.interpreter import Interpreter
from lab.environments.pins import write_pins
from lab.environments.uv import run_uv
from lab.support.cache import cached_folder, content_key
from lab.support.progress import Progress


def venv_with(installation: Installation, python: Interpreter, progress: Progress) -> AbstractContextManager[Path]:
    def build(folder: Path) -> None:
        run_uv("venv", "--quiet", "--relocatable", "--python", python.path, folder, progress=progress)
        if installation.pins:
            progress.stage(installation.description)
            file = folder / "requirements.txt"
            file.write_text(write_pins(installation.pins))
            arguments = ("pip", "install", "--no-deps", "--python", folder, "-r", file)
            install = partial(run_uv, *arguments, settings=installation.settings, progress=progress)
            install_undamaged(folder, install, progress)
        record_files(folder)

    return cached_folder("venvs", content_key(installation, python), build, progress, intact=_is_usable)


def _is_usable(folder: Path) -> bool:
    # bin/python is a link to an interpreter that may have been removed.
    return (folder / "bin" / "python").exists() and is_intact(folder)
