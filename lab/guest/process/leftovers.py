"""Removes what a job's saves without values have left in the user's folders, so that no later run resumes from it."""

from __future__ import annotations

import os
from contextlib import suppress

from ..protocol import LEFTOVERS_FILE, PRIVATE_FOLDER, twins_folder_name
from ..reporting import OUTPUT


def remove_leftovers(started: float) -> None:
    """Call this once all of the job's processes have ended. `started` is the time at which the first began."""
    private = os.path.join(OUTPUT, PRIVATE_FOLDER)
    if not os.path.isdir(private):
        return
    import shutil

    with suppress(FileNotFoundError), open(os.path.join(private, LEFTOVERS_FILE), "rb") as file:
        paths = list(map(os.fsdecode, file.read().split(b"\0")[:-1]))
        for path in paths:
            with suppress(OSError):
                if os.path.isdir(path):
                    _remove_if_without_values(path, private, paths, started)
                elif os.lstat(path).st_mtime >= started:
                    os.remove(path)
    shutil.rmtree(private, ignore_errors=True)


def _remove_if_without_values(folder: str, private: str, leftovers: list[str], started: float) -> None:
    import shutil

    tree = list(os.walk(folder))
    files = [os.path.join(inner, name) for inner, _, names in tree for name in names]
    has_twins = any(os.path.isdir(os.path.join(private, twins_folder_name(os.stat(inner)))) for inner, _, _ in tree)
    if not has_twins and set(files).isdisjoint(leftovers):
        return
    if all(os.lstat(file).st_mtime >= started for file in files):
        shutil.rmtree(folder)
    else:
        # The job may have moved the user's files there. No resume looks for a folder with this name.
        parent, name = os.path.split(folder)
        os.rename(folder, os.path.join(parent, f"without-values-{name}-at-{started:.0f}s"))
