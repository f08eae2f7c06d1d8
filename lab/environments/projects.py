"""Builds a project's folder, a commit or a release's source into a wheel, without leaving anything in the user's files."""

import datetime
import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from lab.environments.extensions import WITH_A_REFERENCE, has_kernels_to_build
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pin, Pins, name_of
from lab.environments.repositories import Repository, git_says
from lab.environments.source_archives import unpack_source_archive
from lab.environments.wanted import Wanted
from lab.environments.wheels import Builder, Built
from lab.guest.protocol import SOURCES_FOLDER
from lab.model.options import Commit
from lab.model.packages import group_of, members
from lab.support.cache import content_key, only_builder, recall, remember
from lab.support.errors import CannotInstall, CannotTest, UsageError
from lab.support.paths import cache_folder, runs_folder
from lab.support.progress import Progress

_NOT_SOURCE = shutil.ignore_patterns(".git", ".nox", ".tox", ".venv", "venv", "__pycache__", "*.egg-info")
_PROJECT_FILES = ("pyproject.toml", "setup.py")

# Only this process remembers failures. The next may have the compiler that was missing, or an index that works.
_failed_builds: dict[str, CannotTest] = {}


def with_projects_built(
    wanted: Wanted, python: Interpreter, progress: Progress, torch_at: Path | None = None
) -> Wanted:
    """Each project becomes a change that names its wheel. Its dependencies are those of its commit's day."""
    builds = [_build_folder(folder, Builder(wanted, python, None, torch_at), progress) for folder in wanted.projects]
    if wanted.commit:
        builds.append(_build_commit(wanted.commit, Builder(wanted, python, wanted.commit.package, torch_at), progress))
    for built in builds:
        name = parse_wheel_filename(built.wheel.name)[0]
        # A group is one repository, so one wheel of it stands for all its distributions.
        group = set(members(group_of(name)))
        own = Requirement(f"{name} @ {built.wheel.as_uri()}")
        wanted = replace(
            wanted,
            changes=(*(change for change in wanted.changes if name_of(change) not in group), own),
            dependencies=(*wanted.dependencies, *([Requirement(built.torch)] if built.torch else [])),
            without=wanted.without | group - {name},
            day=built.day or wanted.day,
            dated_by=frozenset() if wanted.commit else wanted.dated_by,
            patched_by_builds=wanted.patched_by_builds | set(built.patched),
        )
    return replace(wanted, projects=(), commit=None)


def releases_with_kernels(wanted: Wanted, pins: Pins, python: Interpreter, progress: Progress) -> dict[str, Built]:
    """If the source is asked for: the releases that have it, built from their archives against the pinned torch."""
    if not (wanted.kernels and wanted.kernels.choice == "source" and "torch" in pins):
        return {}
    torch = Requirement(pins["torch"].text.split(" \\")[0])
    wanted = replace(wanted, changes=(torch,))
    releases = [name for name in WITH_A_REFERENCE if name in pins and pins[name].version]
    return {name: _build_release(name, pins[name], Builder(wanted, python, name), progress) for name in releases}


def _build_folder(folder: Path, builder: Builder, progress: Progress) -> Built:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not _is_project(folder):
        if git_says(folder, "log", "-1", "--all", "--format=%h", "--", *_PROJECT_FILES):
            raise CannotTest(f"this commit of {folder.name} has no pyproject.toml or setup.py")
        raise UsageError(f"{folder} is not a project's folder: it has no pyproject.toml or setup.py.")
    progress.stage(f"Building {folder}")
    with tempfile.TemporaryDirectory(prefix="lab-project-") as scratch:
        # A copy, because setuptools would reuse what an earlier commit left in build/.
        source = Path(scratch, SOURCES_FOLDER, folder.resolve().name)
        _copy_source(folder, source)
        return _kept(builder.build(source, Path(scratch), _day_after_commit(folder), progress))


def _build_commit(commit: Commit, builder: Builder, progress: Progress) -> Built:
    def build(scratch: Path) -> Built:
        progress.stage(f"Building {commit.id[:8]}")
        target = scratch / SOURCES_FOLDER / commit.package
        source = Repository(commit.source, commit.subdirectory).check_out(commit.id, target, progress)
        if not _is_project(source) or (day := _day_after_commit(source)) is None:
            raise CannotTest("this commit has no pyproject.toml or setup.py")
        try:
            return builder.build(source, scratch, day, progress)
        except CannotTest as obstacle:
            raise CannotTest(str(obstacle).replace(str(source), "this commit")) from None

    built = _built_once(content_key(commit.id, commit.subdirectory, builder.identity), build, progress)
    if group_of(name := parse_wheel_filename(built.wheel.name)[0]) != group_of(commit.package):
        raise CannotTest(f"this commit builds {name}, and not {commit.package}")
    return built


def _build_release(name: str, pin: Pin, builder: Builder, progress: Progress) -> Built:
    def build(scratch: Path) -> Built:
        unpack_source_archive(name, pin, builder.wanted.uv, scratch / "archive")
        source = scratch / SOURCES_FOLDER / name
        source.parent.mkdir()
        next((scratch / "archive").iterdir()).rename(source)
        if not has_kernels_to_build(source):
            raise CannotInstall(f"the source archive of {name} {pin.version} lacks its kernels; use --with ./CHECKOUT")
        return builder.build(source, scratch, None, progress)

    return _built_once(content_key(name, pin.text, builder.identity), build, progress)


def _built_once(key: str, build: Callable[[Path], Built], progress: Progress) -> Built:
    with only_builder("builds", key, progress):
        known = recall("builds", key)
        if known and zipfile.is_zipfile(known["wheel"]):
            day = known["day"] and datetime.date.fromisoformat(known["day"])
            return Built(Path(known["wheel"]), day, known["torch"], tuple(known["patched"]))
        if key in _failed_builds:
            raise _failed_builds[key]
        try:
            with tempfile.TemporaryDirectory(prefix="lab-project-") as scratch:
                built = _kept(build(Path(scratch)))
        except CannotTest as obstacle:
            _failed_builds[key] = obstacle
            raise
        remember("builds", key, {**asdict(built), "wheel": str(built.wheel), "day": built.day and str(built.day)})
    return built


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _PROJECT_FILES)


def _kept(built: Built) -> Built:
    wheel = built.wheel
    with wheel.open("rb") as content:
        home = cache_folder("wheels") / hashlib.file_digest(content, "sha256").hexdigest()[:20]
    home.mkdir(exist_ok=True)
    moved = Path(shutil.move(wheel, home / f"{os.urandom(4).hex()}.partial"))
    return replace(built, wheel=moved.replace(home / wheel.name))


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
