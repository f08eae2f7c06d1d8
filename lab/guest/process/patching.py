"""Applies a patch to a copy of the installed packages, in a folder that comes before them on the path.

The copy is links to the originals, except for the files that change and the folders that lead to them.
"""

from __future__ import annotations

import json
import os
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..protocol import BadPatch
from ..reporting import note, send

# What may come before a package in the path of a file that is not installed yet.
_SOURCE_FOLDERS = ("", "src", "python", "lib")


class DoesNotApply(Exception):
    """The patch does not fit the installed packages."""


def apply_patch(edits_file: str, overlay: str) -> bool:
    if os.path.exists(overlay):
        # A test suite has been relaunched.
        return True
    try:
        skipped = _Copy(Path(overlay)).apply(json.loads(Path(edits_file).read_text()))
    except DoesNotApply as error:
        send(BadPatch(str(error)))
        return False
    if skipped:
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
            if prefix is None:
                skipped.append(name)
                continue
            lines = []
            if edit["old_path"]:
                old = self._own(name.split("/")[prefix:])
                if not old.is_file():
                    raise DoesNotApply(f"{name} is not in the installed package")
                lines = old.read_text("utf-8", "surrogateescape").removesuffix("\n").split("\n")
                # It is a link. Writing through it would change the original.
                old.unlink()
            lines = patched(lines, edit["hunks"], name)
            if edit["new_path"]:
                # `diff -u` names two different files for one.
                is_rename = self._prefix_of(edit["new_path"]) == prefix and not name.endswith((".orig", ".old"))
                new = self._own((edit["new_path"] if is_rename else name).split("/")[prefix:])
                new.unlink(missing_ok=True)
                new.write_text("".join(f"{line}\n" for line in lines), "utf-8", "surrogateescape")
        if len(skipped) == len(edits):
            raise DoesNotApply(f"none of its files, such as {skipped[0]}, is in an installed package")
        return list(dict.fromkeys(skipped))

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


def patched(lines: list[str], hunks: list[dict[str, Any]], name: str) -> list[str]:
    """A hunk's lines must all be there, but may have moved."""
    done: list[str] = []
    position = drift = 0
    for number, hunk in enumerate(hunks, 1):
        expected = hunk["start"] - bool(hunk["old"])
        places = _places_of(hunk["old"], lines, position)
        if not places:
            hint = "; it seems to be applied already" if hunk["new"] and _places_of(hunk["new"], lines, 0) else ""
            raise DoesNotApply(f"hunk {number} of {name} ({hunk['heading']}) does not match the installed file{hint}")
        place = min(places, key=lambda place: abs(place - expected - drift))
        done += [*lines[position:place], *hunk["new"]]
        position, drift = place + len(hunk["old"]), place - expected
    return [*done, *lines[position:]]


def _places_of(wanted: list[str], lines: list[str], start: int) -> list[int]:
    wanted, lines = [line.rstrip() for line in wanted], [line.rstrip() for line in lines]
    return [
        place for place in range(start, len(lines) - len(wanted) + 1) if lines[place : place + len(wanted)] == wanted
    ]
