"""Removes what a job's saves without values have left in the user's folders, so that no later run resumes from it."""

from __future__ import annotations

import os
from contextlib import suppress

from ..protocol import LEFTOVERS_FILE, PRIVATE_FOLDER, twins_folder_name
from ..reporting import OUTPUT


def remove_leftovers(started: float) -> None:
    """Call this once all of the job's processes have ended. Nothing older than `started` is removed."""
    private = os.path.join(OUTPUT, PRIVATE_FOLDER)
    if not os.path.isdir(private):
        return
    import shutil

    with suppress(FileNotFoundError), open(os.path.join(private, LEFTOVERS_FILE), "rb") as file:
        paths = list(map(os.fsdecode, file.read().split(b"\0")[:-1]))
        for path in paths:
            with suppress(OSError):
                if not os.path.isdir(path):
                    os.remove(path)
                elif _is_a_checkpoint_without_values(path, private, paths, started):
                    shutil.rmtree(path)
    shutil.rmtree(private, ignore_errors=True)


def _is_a_checkpoint_without_values(folder: str, private: str, leftovers: list[str], started: float) -> bool:
    tree = list(os.walk(folder))
    files = [os.path.join(inner, name) for inner, _, names in tree for name in names]
    has_twins = any(os.path.isdir(os.path.join(private, twins_folder_name(os.stat(inner)))) for inner, _, _ in tree)
    # A program other than Python may have moved real files there.
    is_all_new = all(os.lstat(file).st_mtime >= started for file in files)
    return is_all_new and (has_twins or not set(files).isdisjoint(leftovers))
