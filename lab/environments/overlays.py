"""Changed packages, laid over the user's own Python: each, and only what it needs and cannot find there."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from lab.environments.compiled import COMPILED, Installation, installation_of
from lab.environments.installed_files import is_intact, record_files
from lab.environments.installing import install_pins
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pin, Pins, name_of
from lab.environments.resolution import Resolution, Resolver
from lab.environments.toolkit import local_toolkit
from lab.environments.wanted import Wanted
from lab.support.cache import cached_folder, content_key
from lab.support.errors import CannotInstall
from lab.support.progress import Progress

# Under this name, a traceback's frames still show which package they are in.
PACKAGES = "site-packages"


@dataclass(frozen=True)
class Beneath:
    """The user's environment, over which an overlay is laid. The lab only reads it."""

    python: Interpreter

    @cached_property
    def _path(self) -> list[str]:
        code = "import json, sys; print(json.dumps(sys.path[1:]))"
        printed = subprocess.run([self.python.path, "-E", "-B", "-c", code], capture_output=True, check=True).stdout
        return list(json.loads(printed.splitlines()[-1]))

    @cached_property
    def installed(self) -> dict[str, Distribution]:
        return _installed_in(self._path)

    def find(self, name: str) -> Distribution | None:
        """One package, without the time that it takes to read them all."""
        return next(iter(distributions(name=name, path=self._path)), None)

    def is_irreplaceable(self, name: str, wanted: Wanted) -> bool:
        """Whether the package is editable, was built by the user, or is torch. No overlay may replace those."""
        is_own = self.installed[name].read_text("direct_url.json") is not None
        return is_own or name in ("torch", *COMPILED, *wanted.uv.unisolated) or "+" in self.installed[name].version


def resolve_overlay(wanted: Wanted, beneath: Beneath, resolver: Resolver, progress: Progress) -> Resolution:
    """Resolve the changes alone, and then add each requirement that the installed version does not meet."""
    wanted = replace(wanted, environment=None, dependencies=())
    theirs = {f"{name}=={found.version}" for name, found in beneath.installed.items()}
    extras = {name_of(held): held for held in map(Requirement, sorted(set(wanted.held) - theirs))}
    replaced = {*map(name_of, wanted.changes), *extras}
    while True:
        kept = frozenset(beneath.installed) - replaced
        asked = replace(wanted, dependencies=tuple(extras.values()), without=frozenset(), provided=kept)
        resolution = resolver.resolve(asked, beneath.python, progress)
        pins = {name: pin for name, pin in resolution.pins.items() if name not in wanted.without}
        with overlay_with(pins, wanted, beneath, progress) as folder:
            unmet = list(_unmet(wanted, _installed_in([str(folder / PACKAGES)]), beneath))
        before = len(replaced), len(extras)
        for requirement in unmet:
            name = name_of(requirement)
            if name in kept and beneath.is_irreplaceable(name, wanted):
                have = f"{name} {beneath.installed[name].version}"
                raise CannotInstall(
                    f"this needs {requirement.name}{requirement.specifier}, and your {have} stays as it is"
                )
            replaced.add(name)
            extras.setdefault(name, Requirement(f"{name}{requirement.specifier}"))
        if before == (len(replaced), len(extras)):
            absent = sorted(wanted.without - set(beneath.installed) - set(resolution.pins))
            notes = [f"{name} is not in this environment, so --without changed nothing." for name in absent]
            return Resolution(pins, resolution.day, (*resolution.notes, *notes))


def overlay_with(pins: Pins, wanted: Wanted, beneath: Beneath, progress: Progress) -> AbstractContextManager[Path]:
    """A folder with the packages, and with overlay.json for the guest."""
    installation = _installation(pins, wanted, beneath, progress)
    hidden = sorted({*pins, *wanted.without})

    def build(folder: Path) -> None:
        (folder / PACKAGES).mkdir()
        if installation.pins:
            progress.stage(f"{installation.description} over your Python")
            target = ("--python", beneath.python.path, "--target", folder / PACKAGES)
            install_pins(installation, folder, target, progress, {"PYTHONDONTWRITEBYTECODE": "1"})
        modules = _complete_shared_folders(folder / PACKAGES, hidden, beneath)
        (folder / "overlay.json").write_text(json.dumps({"modules": sorted(modules), "distributions": hidden}))
        record_files(folder)

    theirs = sorted((name, found.version, str(found.locate_file(""))) for name, found in beneath.installed.items())
    key = content_key(installation, hidden, beneath.python, theirs)
    return cached_folder("overlays", key, build, progress, intact=is_intact)


def _installation(pins: Pins, wanted: Wanted, beneath: Beneath, progress: Progress) -> Installation:
    """A package that compiles against torch is built against the user's torch, unless the overlay replaces that."""
    stays = "torch" not in pins and "torch" in beneath.installed
    context = {name: Pin(found.version, "") for name, found in beneath.installed.items() if stays and name not in pins}
    return installation_of(pins, wanted, beneath.python.version, local_toolkit, progress, beneath=context)


def _installed_in(path: list[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for distribution in distributions(path=path):
        if "Name" in distribution.metadata:
            found.setdefault(canonicalize_name(distribution.metadata["Name"]), distribution)
    return found


def _unmet(wanted: Wanted, above: dict[str, Distribution], beneath: Beneath) -> Iterator[Requirement]:
    """What the changes need, directly or through an extra, and neither layer has."""
    version = beneath.python.version
    markers = {"python_full_version": version, "python_version": version.rpartition(".")[0]}
    waiting, seen = list(wanted.changes), set()
    while waiting:
        requirement = waiting.pop()
        name = name_of(requirement)
        if name in wanted.without or str(requirement) in seen:
            continue
        seen.add(str(requirement))
        found = above.get(name) or beneath.installed.get(name)
        if found is None or not (name in above or requirement.specifier.contains(found.version, prereleases=True)):
            yield requirement
            continue
        for needed in _requirements_of(found):
            applies = {
                extra
                for extra in ("", *requirement.extras)
                if not needed.marker or needed.marker.evaluate({**markers, "extra": extra})
            }
            # Requirements among the user's own packages are not checked, except those of a requested extra.
            if applies and (name in above or "" not in applies):
                waiting.append(needed)


def _requirements_of(distribution: Distribution) -> Iterator[Requirement]:
    for text in distribution.requires or ():
        try:
            yield Requirement(text)
        except InvalidRequirement:
            continue


def _complete_shared_folders(packages: Path, hidden: list[str], beneath: Beneath) -> set[str]:
    """The top-level modules to hide beneath. Other distributions' files in those folders are linked in here."""
    files = {name: _files_of(found) for name, found in beneath.installed.items()}
    tops = {path.partition("/")[0] for name in hidden for path in files.get(name, ())} | set(os.listdir(packages))
    # torch finds NVIDIA's libraries beside itself.
    tops = (tops | ({"nvidia"} if "torch" in hidden else set())) - {"bin", "..", "__pycache__"}
    for name, found in beneath.installed.items():
        for path in files[name] if name not in hidden else ():
            if path.partition("/")[0] in tops and not os.path.lexists(packages / path):
                (packages / path).parent.mkdir(parents=True, exist_ok=True)
                (packages / path).symlink_to(str(found.locate_file(path)))
    editable = (beneath.installed[n].read_text("top_level.txt") or n.replace("-", "_") for n in hidden if n in files)
    modules = {top.partition(".")[0] for top in tops if not top.endswith("-info")}
    return {name for name in modules | set(" ".join(editable).split()) if name.isidentifier()}


def _files_of(distribution: Distribution) -> list[str]:
    paths = (line.rsplit(",", 2)[0] for line in (distribution.read_text("RECORD") or "").splitlines())
    return [path for path in paths if not path.endswith(".pyc")]
