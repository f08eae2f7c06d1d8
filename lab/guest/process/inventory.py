"""What this process can see: its packages, and the user's own modules."""

from __future__ import annotations

import os
import re
import sys

from ..settings import SETTINGS

_REPOSITORY = re.compile(r"(?:Project-URL: ([^,]*),|Home-page:) *(https?://git(?:hub|lab)\.com/[\w.-]+/[\w.-]+)")


def installed_packages() -> tuple[dict[str, str], dict[str, str], list[str]]:
    """The version, repository and requirements of the copy of each distribution that comes first on the path."""
    versions: dict[str, str] = {}
    repositories: dict[str, str] = {}
    requires: list[str] = []
    overlay = SETTINGS.overlay or {}
    for folder in filter(os.path.isdir, sys.path):
        hidden = overlay.get("distributions", ()) if folder != overlay.get("folder") else ()
        for entry in sorted(os.listdir(folder)):
            fields = _metadata(os.path.join(folder, entry)) if entry.endswith((".dist-info", ".egg-info")) else {}
            name = re.sub(r"[-_.]+", "-", fields.get("Name", "")).lower()
            if name and name not in versions and name not in hidden and "Version" in fields:
                versions[name] = fields["Version"]
                requires += [f"{name}: {text}" for text in fields.get("Requires-Dist", "").splitlines()]
                if "Repository" in fields:
                    repositories[name] = fields["Repository"]
    return versions, repositories, requires


def _metadata(info: str) -> dict[str, str]:
    # importlib.metadata parses each README too, which takes most of a second in a large environment.
    fields: dict[str, str] = {}
    for path in filter(os.path.isfile, (os.path.join(info, "METADATA"), os.path.join(info, "PKG-INFO"), info)):
        with open(path, encoding="utf-8", errors="replace") as metadata:
            for line in iter(lambda: metadata.readline().rstrip("\n"), ""):
                key, _, value = line.partition(":")
                if key in ("Name", "Version"):
                    fields.setdefault(key, value.strip())
                elif key == "Requires-Dist" and "extra" not in value.partition(";")[2]:
                    fields[key] = f"{fields.get(key, '')}{value.strip()}\n"
                elif (link := _REPOSITORY.match(line)) and "/sponsors/" not in link[2]:
                    is_source = re.search("source|repo|code", link[1] or "", re.IGNORECASE)
                    fields["Repository"] = link[2] if is_source else fields.get("Repository", link[2])
    return fields


def modules_beside(script: str) -> list[str]:
    """The loaded top-level modules that were found in the script's own folder."""
    folder = os.path.dirname(script)
    return sorted(
        name for name in list(sys.modules) if "." not in name and not name.startswith("__") and _lies_in(name, folder)
    )


def _lies_in(name: str, folder: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return False
    places = [*(spec.submodule_search_locations or ()), *([spec.origin] if spec.origin else ())]
    return any(os.path.dirname(place) == folder for place in places)
