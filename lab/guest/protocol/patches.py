"""Applies the hunks of a patch. The lab does that before a build, and the guest before the script."""

from __future__ import annotations

from pathlib import Path
from typing import Any

_COMPILED_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inl")


class DoesNotApply(Exception):
    """The patch does not fit the files that it names."""


def is_compiled(path: str) -> bool:
    return path.endswith(_COMPILED_SUFFIXES)


def file_within(folder: Path, path: str) -> Path | None:
    """A patch may have been made in a folder above this one."""
    parts = path.removesuffix(".orig").split("/")
    return next(filter(Path.is_file, (folder.joinpath(*parts[count:]) for count in range(len(parts)))), None)


def patched_text(file: Path | None, edit: dict[str, Any]) -> str:
    """`file` is None if the edit creates it."""
    lines = file.read_text("utf-8", "surrogateescape").removesuffix("\n").split("\n") if file else []
    return "".join(f"{line}\n" for line in patched(lines, edit["hunks"], edit["old_path"] or edit["new_path"]))


def patched(lines: list[str], hunks: list[dict[str, Any]], name: str) -> list[str]:
    """A hunk's lines must all be there, but may have moved."""
    done: list[str] = []
    position = drift = 0
    for number, hunk in enumerate(hunks, 1):
        expected = hunk["start"] - bool(hunk["old"])
        places = _places_of(hunk["old"], lines, position)
        if not places:
            hint = "; it seems to be applied already" if hunk["new"] and _places_of(hunk["new"], lines, 0) else ""
            raise DoesNotApply(f"hunk {number} of {name} ({hunk['heading']}) does not match the file{hint}")
        place = min(places, key=lambda place: abs(place - expected - drift))
        done += [*lines[position:place], *hunk["new"]]
        position, drift = place + len(hunk["old"]), place - expected
    return [*done, *lines[position:]]


def _places_of(wanted: list[str], lines: list[str], start: int) -> list[int]:
    wanted, lines = [line.rstrip() for line in wanted], [line.rstrip() for line in lines]
    return [
        place for place in range(start, len(lines) - len(wanted) + 1) if lines[place : place + len(wanted)] == wanted
    ]
