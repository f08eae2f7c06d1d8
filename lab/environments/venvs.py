"""Complete uv environments, cached by what is in them."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from lab.environments.compiled import Installation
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
            run_uv(*arguments, settings=installation.settings, progress=progress)
        (folder / "contents.txt").write_text(_contents(folder))

    return cached_folder("venvs", content_key(installation, python), build, progress, intact=_intact)


def _intact(folder: Path) -> bool:
    """A script may have installed something, or someone may have deleted a part to free space."""
    record = folder / "contents.txt"
    return (folder / "bin" / "python").exists() and record.exists() and record.read_text() == _contents(folder)


def _contents(folder: Path) -> str:
    names = (name for packages in folder.glob("lib/*/site-packages") for name in os.listdir(packages))
    return "\n".join(sorted(name for name in names if name != "__pycache__"))
