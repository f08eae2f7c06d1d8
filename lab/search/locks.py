"""The exact packages of a set-up, from a list by pip or conda, a uv.lock, or one of the lab's own results."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lab.environments.pins import Pin, Pins, exact_version, name_of
from lab.results.archive import open_archive
from lab.results.folder import open_run
from lab.results.record import Result
from lab.search.lock_formats import entries_in
from lab.support.errors import UsageError
from lab.support.inputs import encoding_of, read_input

LARGEST_LOCK = 20_000_000
LONGEST_LINE = 5_000

_LOCAL_NAME = re.compile(r"[#&]egg=([\w.-]+)|^([\w.-]+) *@ *file:|(?<![\w.-])([\w.-]+?)(?:\.git)?(?:@\w+)?/?$")


def read_lock(
    place: str, provided: Collection[str], *, has_own_python: bool = False, note: Callable[[str], None] = lambda _: None
) -> Pins:
    """The lock's pins, without the packages that are `provided` in another way.

    A line that names a local folder is refused, unless the search runs in the user's own Python, which has it.
    `note` is told where the pins differ from the lock.
    """
    path = Path(place).expanduser()
    if path.is_dir() or path.name == "result.json":
        return _pins_of(open_run(path if path.is_dir() else path.parent).packages, provided)
    if path.name.endswith((".tar.gz", ".tgz")):
        if not isinstance(result := open_archive(path).result, Result):
            raise UsageError(f"{place} holds a search, not one run.")
        return _pins_of(result.packages, provided)
    entries, pins = entries_in(_text_of(path), place), Pins()
    for entry in entries:
        where, line = f"{place}, {entry.where}", entry.requirement
        requirement = _requirement_in(line, where)
        name = name_of(requirement) if requirement else _local_name(line)
        if name in provided or (requirement and not _applies_here(requirement, where)):
            continue
        if requirement and not entry.is_editable_row:
            version = exact_version(requirement)
            pin = Pin(version, f"{name}=={version}" if version else f"{name} @ {requirement.url}")
            if pins.setdefault(name, pin) != pin:
                raise UsageError(f"{place} has both {pins[name].text} and {pin.text}.")
        elif has_own_python:
            continue
        elif entry.is_editable_row:
            # A package of that name on the index could be a stranger's.
            note(f"{name} is an editable install, so it was left out. If the repro needs it, pass --with ./FOLDER.")
        else:
            raise UsageError(
                f"{where}: {line!r} cannot be installed, since it is editable or a local path. Replace it "
                f"with {name}==VERSION, or pass --with ./FOLDER or --without {name}."
            )
    if any(entry.is_condas_build for entry in entries):
        note("Of conda's packages only those for Python count, and the index's builds of them were used, not conda's.")
    if not pins:
        raise UsageError(f"{place} names no package.")
    return pins


def _pins_of(packages: dict[str, str], provided: Collection[str]) -> Pins:
    return {name: Pin(version, f"{name}=={version}") for name, version in packages.items() if name not in provided}


def _text_of(path: Path) -> str:
    if not path.exists():
        raise UsageError(f"There is no {path}.")
    content = read_input(path, LARGEST_LOCK, "a lock")
    # A stray byte can only matter in a requirement, and that is then refused.
    return content.decode(encoding_of(content), errors="replace")


def _requirement_in(line: str, where: str) -> Requirement | None:
    """The requirement on a line, or None if that is editable or a local path."""
    if len(line) > LONGEST_LINE:
        raise UsageError(f"{where} is longer than {LONGEST_LINE:,} characters, so it names no package.")
    if re.match(r"-e\b|--editable|[./~]|file:|[A-Za-z]:\\", line):
        return None
    try:
        requirement = Requirement(line)
        if not requirement.url:
            Version(exact_version(requirement) or "")
    except (InvalidRequirement, InvalidVersion, RecursionError):
        raise UsageError(f"{where}: {line[:200]!r} names no exact version. `pip freeze` writes those.") from None
    return None if (requirement.url or "").startswith(("file:", "/", ".")) else requirement


def _local_name(line: str) -> str:
    found = _LOCAL_NAME.search(line.partition(" ;")[0])
    return canonicalize_name(next(filter(None, found.groups()))) if found else "NAME"


def _applies_here(requirement: Requirement, where: str) -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate()
    except (ValueError, KeyError):
        raise UsageError(f"{where}: the condition `{requirement.marker}` is not one that pip can evaluate.") from None
