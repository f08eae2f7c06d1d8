"""Keeps results out of `git status`, for `git bisect run`, without hiding any file of the user's.

Each result has a .gitignore of its own that names its files one by one. `git clean -X` therefore leaves all else.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lab.support.outputs import NotOurs, write_file

IGNORE_FILE = ".gitignore"
EVERYTHING = "*\n"


def ignore(folder: Path, files: Iterable[Path]) -> None:
    names = sorted({IGNORE_FILE, *(str(file.relative_to(folder)) for file in files if not file.is_dir())})
    patterns = (re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") for name in names)
    # The names are those of the folder's files, so hiding a part of one would keep nothing private.
    write_file(folder / IGNORE_FILE, "".join(f"/{pattern}\n" for pattern in patterns), None)


def narrow_blanket_ignore(runs: Path, results: Iterable[Path]) -> None:
    """Replace the `*` that earlier releases wrote. It is the lab's if some results have no .gitignore of their own."""
    blanket = runs / IGNORE_FILE
    if blanket.is_symlink() or not blanket.is_file() or blanket.stat().st_size != len(EVERYTHING):
        return
    earlier = [folder for folder in results if not (folder / IGNORE_FILE).exists()]
    if not earlier or blanket.read_bytes() != EVERYTHING.encode():
        return
    for folder in earlier:
        # The lab writes result.json last, so a newer file is the user's. Another run may be doing the same.
        with suppress(OSError, NotOurs):
            finished = (folder / "result.json").stat().st_mtime_ns
            ignore(folder, (file for file in folder.rglob("*") if file.lstat().st_mtime_ns <= finished))
    blanket.unlink(missing_ok=True)
