"""Builds a project's folder, or a commit, into a wheel, without leaving anything in the user's files."""

import datetime
import hashlib
import os
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from lab.environments.interpreter import Interpreter
from lab.environments.pins import name_of
from lab.environments.repositories import Repository, git_says
from lab.environments.wanted import Wanted
from lab.environments.wheels import Builder
from lab.model.options import Commit
from lab.model.packages import group_of, members
from lab.support.cache import content_key, only_builder, recall, remember
from lab.support.errors import CannotTest, UsageError
from lab.support.paths import cache_folder, runs_folder
from lab.support.progress import Progress

_NOT_SOURCE = shutil.ignore_patterns(".git", ".nox", ".tox", ".venv", "venv", "__pycache__", "*.egg-info")
_PROJECT_FILES = ("pyproject.toml", "setup.py")

# Only this process remembers failures. The next may have the compiler that was missing, or an index that works.
_failed_builds: dict[str, CannotTest] = {}


def with_projects_built(wanted: Wanted, python: Interpreter, progress: Progress) -> Wanted:
    """Each project becomes a change that names its wheel. Its dependencies are those of its commit's day."""
    built = [_build_folder(folder, Builder(wanted, python, None), progress) for folder in wanted.projects]
    if wanted.commit:
        built.append(_build_commit(wanted.commit, Builder(wanted, python, wanted.commit.package), progress))
    for wheel, day in built:
        name = parse_wheel_filename(wheel.name)[0]
        # A group is one repository, so one wheel of it stands for all its distributions.
        group = set(members(group_of(name)))
        changes = (*(c for c in wanted.changes if name_of(c) not in group), Requirement(f"{name} @ {wheel.as_uri()}"))
        dated_by = frozenset() if wanted.commit else wanted.dated_by
        without = wanted.without | group - {name}
        wanted = replace(wanted, changes=changes, without=without, day=day or wanted.day, dated_by=dated_by)
    return replace(wanted, projects=(), commit=None)


def _build_folder(folder: Path, builder: Builder, progress: Progress) -> tuple[Path, datetime.date | None]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not _is_project(folder):
        if git_says(folder, "log", "-1", "--all", "--format=%h", "--", *_PROJECT_FILES):
            raise CannotTest(f"this commit of {folder.name} has no pyproject.toml or setup.py")
        raise UsageError(f"{folder} is not a project's folder: it has no pyproject.toml or setup.py.")
    progress.stage(f"Building {folder}")
    with tempfile.TemporaryDirectory(prefix="lab-project-") as scratch:
        # A copy, because setuptools would reuse what an earlier commit left in build/.
        source, day = Path(scratch, "source", folder.resolve().name), _day_after_commit(folder)
        _copy_source(folder, source)
        return _kept(builder.build(source, Path(scratch), day, progress)), day


def _build_commit(commit: Commit, builder: Builder, progress: Progress) -> tuple[Path, datetime.date | None]:
    key = content_key(commit.id, commit.subdirectory, builder.identity)
    with only_builder("builds", key, progress):
        known = recall("builds", key)
        if known and zipfile.is_zipfile(known["wheel"]):
            wheel, day = Path(known["wheel"]), datetime.date.fromisoformat(known["day"])
        elif key in _failed_builds:
            raise _failed_builds[key]
        else:
            try:
                wheel, day = _build_checkout(commit, builder, progress)
            except CannotTest as obstacle:
                _failed_builds[key] = obstacle
                raise
            remember("builds", key, {"wheel": str(wheel), "day": str(day)})
    if group_of(name := parse_wheel_filename(wheel.name)[0]) != group_of(commit.package):
        raise CannotTest(f"this commit builds {name}, and not {commit.package}")
    return wheel, day


def _build_checkout(commit: Commit, builder: Builder, progress: Progress) -> tuple[Path, datetime.date]:
    progress.stage(f"Building {commit.id[:8]}")
    with tempfile.TemporaryDirectory(prefix="lab-project-") as scratch:
        source = Repository(commit.source, commit.subdirectory).check_out(commit.id, Path(scratch, "source"), progress)
        if not _is_project(source) or (day := _day_after_commit(source)) is None:
            raise CannotTest("this commit has no pyproject.toml or setup.py")
        try:
            return _kept(builder.build(source, Path(scratch), day, progress)), day
        except CannotTest as obstacle:
            raise CannotTest(str(obstacle).replace(str(source), "this commit")) from None


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _PROJECT_FILES)


def _kept(wheel: Path) -> Path:
    with wheel.open("rb") as content:
        home = cache_folder("wheels") / hashlib.file_digest(content, "sha256").hexdigest()[:20]
    home.mkdir(exist_ok=True)
    return Path(shutil.move(wheel, home / f"{os.urandom(4).hex()}.partial")).replace(home / wheel.name)


def _copy_source(folder: Path, target: Path) -> None:
    """Copy all but what git ignores and what earlier builds and runs left behind."""
    listed = git_says(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
    skipped = {folder / name for name in listed.split("\0") if name} | {runs_folder()}
    if not git_says(folder, "ls-files", "build"):
        skipped.add(folder / "build")

    def ignore(here: str, names: list[str]) -> set[str]:
        return _NOT_SOURCE(here, names) | {name for name in names if Path(here, name) in skipped}

    shutil.copytree(folder, target, symlinks=True, ignore=ignore)
    # Some projects take their version from git.
    if (folder / ".git").exists() and (git_folder := git_says(folder, "rev-parse", "--absolute-git-dir")):
        (target / ".git").write_text(f"gitdir: {git_folder}\n")


def _day_after_commit(folder: Path) -> datetime.date | None:
    seconds = git_says(folder, "log", "-1", "--format=%ct")
    return datetime.datetime.fromtimestamp(int(seconds) + 24 * 3600, datetime.UTC).date() if seconds else None
