"""Finds the releases of a package that have the files, lines and functions that a stack shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from lab.environments.published import Archive, PublishedFiles, Unreadable
from lab.failures.failure import Failure, Frame
from lab.model.packages import group_of, members
from lab.support.progress import Progress
from lab.triage.package_names import distributions_of, path_in_package
from lab.triage.setup import Setup

AT_ONCE = 8
# Code that has moved on does not come back, so the search ends this far below the oldest release that fits.
# It is more than the patch releases that one line of a package gets while the next is out.
MISSES_TO_STOP = 16
# A recursion's thousand frames say no more than its innermost few.
MOST_FRAMES = 60

# Markdown rendering removes these characters, and the names in angle brackets.
_LOST_IN_MARKDOWN = re.compile(r"<[^<>]*>|[\s_*`\\~]")
_DEFINITION = re.compile(r"( *)(?:async def|def|class) (\w+)")
# Shorter source lines, such as `return`, begin too many others.
SHORTEST_TELLING_START = 12


@dataclass(frozen=True)
class Fingerprint:
    """The releases of one package that agree with a report's stack."""

    package: str
    frames: int
    candidates: tuple[str, ...]
    """The releases that fit, oldest first. If a stated version fits, the others are not looked at."""
    stated: tuple[str, ...]
    misfits: tuple[str, ...]
    """Stated versions that are published, and whose code is not that of the stack."""
    unchecked: tuple[str, ...]
    """Why some releases could not be compared."""


def fingerprints(failure: Failure, setup: Setup, progress: Progress) -> list[Fingerprint]:
    by_owners: dict[tuple[str, ...], list[Frame]] = defaultdict(list)
    for frame in dict.fromkeys(reversed(failure.frames)):
        # Nearly every release has some code on a given line.
        telling = frame.source or _LOST_IN_MARKDOWN.sub("", frame.function)
        if frame.package and frame.line and frame.file.endswith(".py") and telling:
            by_owners[tuple(distributions_of(frame.package, frame.file))].append(frame)
    files = PublishedFiles()
    found: dict[str, Fingerprint] = {}
    for owners, frames in by_owners.items():
        progress.stage(f"Comparing the stack with the releases of {owners[0]}")
        # Before a package was split, the other distribution had these files.
        results = (_Search(files, name, frames[:MOST_FRAMES], setup).run() for name in owners)
        first = next(results)
        best = first if first.candidates else next((result for result in results if result.candidates), first)
        found.setdefault(best.package, best)
    return list(found.values())


class _Search:
    def __init__(self, files: PublishedFiles, package: str, frames: list[Frame], setup: Setup) -> None:
        self._files, self._package, self._frames = files, package, frames
        self._python = setup.python
        # Packages of a group are released together.
        self._stated = next(filter(None, map(setup.failing.get, (package, *members(group_of(package))))), [])
        self._unchecked: list[str] = []

    def run(self) -> Fingerprint:
        archives = self._files.archives(self._package)
        named = {version: [a for a in archives if _is_meant(version, a.version)] for version in self._stated}
        with ThreadPoolExecutor(AT_ONCE) as pool:
            stated = [archive for meant in named.values() for archive in meant]
            fits = dict(zip(stated, pool.map(self._fits, stated), strict=True))
            if not any(fits.values()):
                others = [archive for archive in archives if archive not in fits and self._installs(archive)]
                fits |= self._newest_first(others, pool)
        misfits = [version for version, meant in named.items() if meant and all(fits[a] is False for a in meant)]
        absent = [] if archives else [f"the index has no {self._package}"]
        absent += [f"{version} is not on the index" for version, meant in named.items() if archives and not meant]
        return Fingerprint(
            package=self._package,
            frames=len(self._frames),
            candidates=tuple(sorted((archive.version for archive, fit in fits.items() if fit), key=Version)),
            stated=tuple(self._stated),
            misfits=tuple(misfits),
            unchecked=(*absent, *sorted(set(self._unchecked))),
        )

    def _newest_first(self, archives: list[Archive], pool: ThreadPoolExecutor) -> Iterator[tuple[Archive, bool | None]]:
        misses = None
        for end in range(len(archives), 0, -AT_ONCE):
            batch = archives[max(0, end - AT_ONCE) : end][::-1]
            for archive, fit in zip(batch, pool.map(self._fits, batch), strict=True):
                yield archive, fit
                misses = 0 if fit else None if misses is None else misses + 1
            if misses is not None and misses >= MISSES_TO_STOP:
                return

    def _installs(self, archive: Archive) -> bool:
        try:
            allowed = SpecifierSet(archive.requires_python or "")
        except InvalidSpecifier:
            return True
        return self._python is None or any(f"{self._python}.{patch}" in allowed for patch in (0, 99))

    def _fits(self, archive: Archive) -> bool | None:
        """Return None if the release is unreadable. The innermost frame goes first, as it rules out most releases."""
        is_wheel = archive.filename.endswith(".whl")
        try:
            for frames in (self._frames[:1], self._frames[1:]) if is_wheel else (self._frames,):
                texts = self._files.read(archive, {path for frame in frames for path in _paths(frame)})
                for frame in frames:
                    if not any(frame_fits(frame, texts.get(path, "")) for path in _paths(frame)):
                        return False
        except Unreadable as reason:
            self._unchecked.append(str(reason))
            return None
        return True


def _is_meant(stated: str, published: str) -> bool:
    """People write 2.6 for any 2.6.x."""
    loose = re.fullmatch(r"\d+\.\d+", stated) and Version(published).release[:2] == Version(stated).release
    return bool(loose) or Version(stated) == Version(Version(published).public)


def _paths(frame: Frame) -> list[str]:
    path = path_in_package(frame.file, frame.package or "")
    return list(dict.fromkeys([path, re.sub(r"/\**(init|main)\**\.py$", r"/__\1__.py", path)]))


def frame_fits(frame: Frame, text: str) -> bool:
    lines = text.split("\n")
    if frame.line is None or not 0 < frame.line <= len(lines):
        return False
    real = _LOST_IN_MARKDOWN.sub("", lines[frame.line - 1])
    shown = _LOST_IN_MARKDOWN.sub("", frame.source or "").rstrip(".…")
    if not real or real.startswith("#"):
        return False
    # A paste may cut a line short, or glue something to its end.
    shorter, longer = sorted((real, shown), key=len)
    if shown and real != shown and not (len(shorter) >= SHORTEST_TELLING_START and longer.startswith(shorter)):
        return False
    function = _LOST_IN_MARKDOWN.sub("", frame.function)
    # Decorators and torch.compile rename functions; with its source shown, a frame needs no name.
    return not function or function in _enclosing(lines, frame.line) or len(shown) >= SHORTEST_TELLING_START * 2


def _enclosing(lines: list[str], number: int) -> Iterator[str]:
    """Name the functions and classes around a line. This uses indentation, as the file may need a newer Python."""
    own = lines[number - 1]
    depth = len(own) - len(own.lstrip()) + bool(_DEFINITION.match(own))
    for line in reversed(lines[:number]):
        if (definition := _DEFINITION.match(line)) and len(definition[1]) < depth:
            depth = len(definition[1])
            yield _LOST_IN_MARKDOWN.sub("", definition[2])
