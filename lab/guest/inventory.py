"""What this process can see: its packages, the user's own modules, and the GPU."""

from __future__ import annotations

import os
import re
import sys


def installed_packages() -> dict[str, str]:
    """Name to version, for the copy of each distribution that comes first on the path."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith((".dist-info", ".egg-info")):
                fields = _name_and_version(os.path.join(folder, entry))
                if len(fields) == 2:
                    found.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])
    return found


def _name_and_version(info: str) -> dict[str, str]:
    # importlib.metadata parses each README too, which takes most of a second in a large environment.
    fields: dict[str, str] = {}
    for path in filter(os.path.isfile, (os.path.join(info, "METADATA"), os.path.join(info, "PKG-INFO"), info)):
        with open(path, encoding="utf-8", errors="replace") as metadata:
            for line in metadata:
                key, _, value = line.partition(":")
                if key in ("Name", "Version"):
                    fields[key] = value.strip()
                if len(fields) == 2:
                    return fields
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


def has_started_cuda() -> bool:
    """Whichever library did it, a process that uses CUDA has loaded the driver."""
    with open("/proc/self/maps", "rb") as maps:
        return b"/libcuda.so" in maps.read()
