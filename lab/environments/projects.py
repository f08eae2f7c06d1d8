"""Builds a project's folder into a wheel, without leaving anything in the folder."""

import datetime
import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from lab.environments.interpreter import Interpreter
from lab.environments.pins import name_of
from lab.environments.uv import run_uv
from lab.environments.wanted import Wanted
from lab.errors import CannotTest, UsageError
from lab.paths import cache_folder, runs_folder
from lab.progress import Progress

_NOT_SOURCE = shutil.ignore_patterns(".git", ".nox", ".tox", ".venv", "venv", "__pycache__", "*.egg-info")


def with_projects_built(wanted: Wanted, python: Interpreter, progress: Progress) -> Wanted:
    """Each project becomes a change that names its wheel. Its dependencies are those of its commit's day."""
    for folder in wanted.projects:
        wheel = _build(folder, python, progress)
        name = parse_wheel_filename(wheel.name)[0]
        others = [change for change in wanted.changes if name_of(change) != name]
        changes = (*others, Requirement(f"{name} @ {wheel.as_uri()}"))
        wanted = replace(wanted, changes=changes, day=_day_after_commit(folder) or wanted.day)
    return replace(wanted, projects=())


def _build(folder: Path, python: Interpreter, progress: Progress) -> Path:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        if _git(folder, "log", "-1", "--all", "--format=%h", "--", "pyproject.toml", "setup.py"):
            raise CannotTest(f"this commit of {folder.name} has no pyproject.toml or setup.py")
        raise UsageError(f"{folder} is not a project's folder: it has no pyproject.toml or setup.py.")
    progress.stage(f"Building {folder}")
    with tempfile.TemporaryDirectory(prefix="lab-project-") as scratch:
        # A copy, because setuptools would reuse what an earlier commit left in build/.
        source, wheels = Path(scratch, folder.resolve().name), Path(scratch, ".wheels")
        _copy_source(folder, source)
        run_uv("build", "--wheel", "--python", python.path, "--out-dir", wheels, source, progress=progress)
        built = next(wheels.glob("*.whl"))
        with built.open("rb") as content:
            home = cache_folder("wheels") / hashlib.file_digest(content, "sha256").hexdigest()[:20]
        home.mkdir(exist_ok=True)
        return Path(shutil.move(built, home / f"{os.getpid()}.partial")).replace(home / built.name)


def _copy_source(folder: Path, target: Path) -> None:
    """Copy all but what git ignores and what earlier builds and runs left behind."""
    listed = _git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
    skipped = {folder / name for name in listed.split("\0") if name} | {runs_folder()}
    if not _git(folder, "ls-files", "build"):
        skipped.add(folder / "build")

    def ignore(here: str, names: list[str]) -> set[str]:
        return _NOT_SOURCE(here, names) | {name for name in names if Path(here, name) in skipped}

    shutil.copytree(folder, target, symlinks=True, ignore=ignore)
    # Some projects take their version from git.
    if (folder / ".git").exists() and (git_folder := _git(folder, "rev-parse", "--absolute-git-dir")):
        (target / ".git").write_text(f"gitdir: {git_folder}\n")


def _day_after_commit(folder: Path) -> datetime.date | None:
    seconds = _git(folder, "log", "-1", "--format=%ct")
    return datetime.datetime.fromtimestamp(int(seconds) + 24 * 3600, datetime.UTC).date() if seconds else None


def _git(folder: Path, *arguments: str) -> str | None:
    if shutil.which("git") is None:
        return None
    answer = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, errors="surrogateescape")
    return answer.stdout.strip() if answer.returncode == 0 else None
