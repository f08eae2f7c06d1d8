"""Leads from a file or a folder of the user's CUDA C++ to its copy with the patch, and reports that the copy is used."""

from __future__ import annotations

import os

from ..protocol import PATCHED_FOLDER, PATCHED_PACKAGES, PatchedSourceUsed
from . import OUTPUT, send_once


def copy_in_place_of(path: str | os.PathLike[str]) -> str:
    copy = os.path.join(OUTPUT, PATCHED_FOLDER, os.path.realpath(path).lstrip("/"))
    if not os.path.exists(copy):
        return os.fspath(path)
    send_once(PatchedSourceUsed())
    return copy


def note_compiled(files: list[str]) -> None:
    if any(each.startswith(os.path.join(OUTPUT, PATCHED_PACKAGES, "")) for each in files):
        send_once(PatchedSourceUsed())
