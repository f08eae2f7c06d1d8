"""The exact packages of a set-up, from `pip freeze`, a uv.lock, or one of the lab's own results."""

import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from lab.environments.pins import Pin, Pins, exact_version, name_of
from lab.results.archive import open_archive
from lab.results.folder import open_run
from lab.results.record import Result
from lab.support.errors import UsageError

LARGEST_LOCK = 20_000_000

_LOCAL_NAME = re.compile(r"[#&]egg=([\w.-]+)|^([\w.-]+) *@ *file:|([\w.-]+?)(?:\.git)?(?:@\w+)?/?$")


def read_lock(place: str, provided: Collection[str], *, has_own_python: bool = False) -> Pins:
    """What only its owner's machine has is refused, unless it is `provided` in another way or is this machine's."""
    path = Path(place).expanduser()
    if path.is_dir() or path.name == "result.json":
        return _pins_of(open_run(path if path.is_dir() else path.parent).packages, provided)
    if path.name.endswith((".tar.gz", ".tgz")):
        if not isinstance(result := open_archive(path).result, Result):
            raise UsageError(f"{place} holds a search, not one run.")
        return _pins_of(result.packages, provided)
    text, pins = _text_of(path), Pins()
    for where, line in (
        _in_uv_lock(text, place) if re.search(r"^\[\[package\]\]", text, re.MULTILINE) else _in_freeze(text)
    ):
        requirement = _installable(line)
        if requirement is None:
            found = _LOCAL_NAME.search(line)
            name = canonicalize_name(next(filter(None, found.groups()))) if found else "NAME"
            if name not in provided and not has_own_python:
                raise UsageError(
                    f"{place}, {where}: {line!r} cannot be installed, since it is editable or a local path. Replace it "
                    f"with {name}==VERSION, or pass --with ./FOLDER or --without {name}."
                )
        elif not (requirement.url or exact_version(requirement)):
            raise UsageError(f"{place}, {where}: {line!r} names no exact version. `pip freeze` writes those.")
        elif (requirement.marker is None or requirement.marker.evaluate()) and name_of(requirement) not in provided:
            name, version = name_of(requirement), exact_version(requirement)
            pin = Pin(version, f"{name}=={version}" if version else f"{name} @ {requirement.url}")
            if pins.setdefault(name, pin) != pin:
                raise UsageError(f"{place} has both {pins[name].text} and {pin.text}.")
    if not pins:
        raise UsageError(f"{place} names no package.")
    return pins


def _pins_of(packages: dict[str, str], provided: Collection[str]) -> Pins:
    return {name: Pin(version, f"{name}=={version}") for name, version in packages.items() if name not in provided}


def _text_of(path: Path) -> str:
    if not path.exists():
        raise UsageError(f"There is no {path}.")
    with path.open("rb") as file:
        content = file.read(LARGEST_LOCK + 1)
    if len(content) > LARGEST_LOCK:
        raise UsageError(f"{path} is larger than {LARGEST_LOCK // 10**6} MB, the limit for a lock.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _installable(line: str) -> Requirement | None:
    """None for what is editable or a local path. A line that is no requirement at all is taken for a name."""
    if re.match(r"-e\b|--editable|[./~]|file:|[A-Za-z]:\\", line):
        return None
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return Requirement("unreadable")
    return None if (requirement.url or "").startswith(("file:", "/", ".")) else requirement


def _in_freeze(text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r"(^|\s)(#|--hash=).*|\\$", "", line.replace("\N{NO-BREAK SPACE}", " ").strip()).strip()
        if re.match(r"-[rc]\b|--(requirement|constraint)", line):
            raise UsageError(f"Line {number} of a lock includes another file. Give the output of `pip freeze` itself.")
        # Options, fences, and the heading of `pip list`.
        if line and not re.match(r"--(?!editable)|-[if] |```|Package\s+Version|Using Python", line):
            yield f"line {number}", re.sub(r"^([\w.-]+)\s+(\d[\w.+!]*)$", r"\1==\2", line)


def _in_uv_lock(text: str, place: str) -> list[tuple[str, str]]:
    """What `uv sync` would install here, without the project itself."""
    try:
        lock = tomllib.loads(text)
        packages = lock["package"]
        is_own = [package for package in packages if {"editable", "virtual"} & package["source"].keys()]
        roots = [package for package in is_own if "." in package["source"].values()] or is_own
        waiting = [*lock.get("manifest", {}).get("requirements", ())]
        waiting += [
            n for r in roots for n in (*r.get("dependencies", ()), *r.get("dev-dependencies", {}).get("dev", ()))
        ]
        found: dict[str, str] = {}
        seen = []
        while waiting:
            need = waiting.pop()
            if need in seen or not Marker(need.get("marker", "os_name != ''")).evaluate({"extra": ""}):
                continue
            seen.append(need)
            (package, *_) = (
                p for p in packages if p["name"] == need["name"] and need.get("version") in (None, p.get("version"))
            )
            found[package["name"]] = _line_of(package) if package not in roots else ""
            extras = package.get("optional-dependencies", {})
            waiting += [
                *package.get("dependencies", ()),
                *(n for e in need.get("extra", ()) for n in extras.get(e, ())),
            ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{place} is not a uv.lock that can be read: {error}") from None
    return [(f"package {name}", line) for name, line in found.items() if line]


def _line_of(package: dict[str, Any]) -> str:
    name, source = package["name"], package["source"]
    if "registry" in source:
        return f"{name}=={package['version']}"
    if "git" in source:
        return f"{name} @ git+{re.split('[?#]', source['git'])[0]}@{source['git'].rpartition('#')[2]}"
    return f"{name} @ {source.get('url') or f'file:{next(iter(source.values()))}'}"
