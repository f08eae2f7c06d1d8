"""Applies a patch to a copy of the installed packages, in a folder that comes before them on the path.

The copy is links to the originals, except for the files that change and the folders that lead to them.
"""

from __future__ import annotations

import json
import os
import sysconfig
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..protocol import BadPatch, SourcePatched
from ..protocol.patches import DoesNotApply, is_compiled, patched_text
from ..reporting import note, send
from ..settings import SETTINGS
from .patched_sources import apply_to_own_file

# What may come before a package in the path of a file that is not installed yet.
_SOURCE_FOLDERS = ("", "src", "python", "lib")


def apply_patch(edits_file: str, overlay: str, script: str) -> bool:
    if os.path.exists(overlay):
        # A test suite has been relaunched.
        return True
    try:
        edits, copy = json.loads(Path(edits_file).read_text()), _Copy(Path(overlay))
        folders = [os.getcwd(), *([] if SETTINGS.is_command else [os.path.dirname(os.path.realpath(script))])]
        others = [each for each in edits["edits"] if not apply_to_own_file(each, folders)]
        skipped = copy.apply(others)
        if len(skipped) == len(edits["edits"]) and not edits["has_built_some"]:
            raise DoesNotApply(f"none of its files, such as {skipped[0]}, is in an installed package")
    except DoesNotApply as error:
        send(BadPatch(str(error)))
        return False
    applied = [each["old_path"] or each["new_path"] for each in others]
    applied = [name for name in applied if name not in skipped]
    if SETTINGS.card and applied and all(map(is_compiled, applied)) and not edits["has_built_some"]:
        # A package may ship the source of kernels for which a reference runs here.
        send(SourcePatched(applied[0]))
    if skipped := list(dict.fromkeys(skipped)):
        shown = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if len(skipped) > 5 else "")
        note(f"These files of the patch are in no installed package, and were left out: {shown}.")
    return True


class _Copy:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True)

    def apply(self, edits: list[dict[str, Any]]) -> list[str]:
        """The files that were left out."""
        skipped = []
        for edit in edits:
            name = edit["old_path"] or edit["new_path"]
            prefix = self._prefix_of(name)
            if prefix is None and is_compiled(name) and (installed := _installed_file_named(name)):
                name, prefix, edit = installed, 0, {**edit, "new_path": edit["new_path"] and installed}
            if prefix is None:
                skipped.append(name)
                continue
            old = self._own(name.split("/")[prefix:]) if edit["old_path"] else None
            if old and not old.is_file():
                raise DoesNotApply(f"{name} is not in the installed package")
            text = patched_text(old, edit)
            if old:
                # It is a link. Writing through it would change the original.
                old.unlink()
            if edit["new_path"]:
                # `diff -u` names two different files for one.
                is_rename = self._prefix_of(edit["new_path"]) == prefix and not name.endswith((".orig", ".old"))
                new = self._own((edit["new_path"] if is_rename else name).split("/")[prefix:])
                new.unlink(missing_ok=True)
                new.write_text(text, "utf-8", "surrogateescape")
        return skipped

    def _prefix_of(self, path: str) -> int | None:
        """How many of the path's parts come before the installed package."""
        parts = path.split("/")
        for count, part in enumerate(parts):
            for original in _installed(part):
                is_usual = "/".join(parts[:count]) in _SOURCE_FOLDERS or parts[count - 1].endswith("-packages")
                if original.joinpath(*parts[count + 1 :]).is_file() or (is_usual and path.endswith(".py")):
                    return count
        return None

    def _own(self, parts: list[str]) -> Path:
        """The place of a file, in folders that belong to the copy."""
        place = self._folder / parts[0]
        if not os.path.lexists(place):
            originals = _installed(parts[0])
            place.symlink_to(next((o for o in originals if o.joinpath(*parts[1:]).exists()), originals[0]))
        for part in parts[1:]:
            original = place.resolve() if place.is_symlink() else None
            if original:
                place.unlink()
            place.mkdir(exist_ok=True)
            for entry in original.iterdir() if original else ():
                if entry.name != "__pycache__":
                    (place / entry.name).symlink_to(entry)
            place = place / part
        return place


def _installed(name: str) -> list[Path]:
    """The folders, or the one file, of a top-level package. Finding it runs none of its code."""
    spec = find_spec(name.removesuffix(".py")) if name.removesuffix(".py").isidentifier() else None
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    standard = sysconfig.get_path("stdlib")
    return [Path(p) for p in places if os.path.basename(p) == name and os.path.dirname(p) != standard]


def _installed_file_named(path: str) -> str | None:
    """A package may keep its sources in another folder than its repository does, as DeepSpeed keeps `csrc/`."""
    records = (each.read_text("RECORD") or "" for each in distributions())
    files = {line.partition(",")[0] for record in records for line in record.splitlines() if f"/{path}," in line}
    return files.pop() if len(files) == 1 and "/" in path else None
