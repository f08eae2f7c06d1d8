"""The user's own small files: `lab pack --add` carries them, and `lab replay` lays them out in a fresh folder."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lab.results.archive import ADDED_FOLDER, Archive, Files
from lab.results.record import Stored
from lab.support.errors import LabError, UsageError
from lab.support.inputs import read_input

LARGEST_FILE = 1_000_000
LARGEST_TOTAL = 10_000_000
MOST_FILES = 200

_FILE_NAME = re.compile(r"(?<![\w./+-])[\w./+-]+\.(?:py|sh|ya?ml|toml|jsonl?|cfg|ini|txt|csv|np[yz]|pt)\b")
_MODULE = re.compile(r"(?:-m(?: unittest)?|\bimport|\bfrom) +([A-Za-z_][\w.]*)")


@dataclass(frozen=True)
class AddedFiles:
    """What `--add` named."""

    files: Files = field(default_factory=dict)
    """The keys are paths relative to the working directory."""
    script_folder: str = ""
    """The folder that held the script, if some of the files lie in it."""
    notes: tuple[str, ...] = ()


def read_added(paths: Sequence[Path], script: str) -> AddedFiles:
    if len(paths) > MOST_FILES:
        raise UsageError(f"--add takes at most {MOST_FILES} files.")
    files, notes = Files(), []
    for path in paths:
        content, name = _content_of(path.expanduser()), os.path.relpath(path.expanduser())
        if name.startswith("../"):
            name = path.name
            notes.append(f"{name} came from outside the working directory, and a replay puts it inside.")
        if "\\" in name:
            raise UsageError(f"An archive cannot hold {name}, since its name has a backslash. Rename it.")
        if files.setdefault(name, content) != content:
            raise UsageError(f"--add names two different files that would both be {name} in the archive.")
        if sum(map(len, files.values())) > LARGEST_TOTAL:
            raise UsageError(f"The added files are larger than {LARGEST_TOTAL // 10**6} MB in all, the limit.")
    folders = sorted({folder for name in files for folder in Path(name).parents}, key=lambda f: (len(f.parts), f))
    script_folder = next((folder for folder in folders if (folder / script).is_file()), Path())
    return AddedFiles(files, "/".join(script_folder.parts), tuple(notes))


def _content_of(path: Path) -> bytes:
    if not path.exists():
        raise UsageError(f"There is no file {path}.")
    if not path.is_file():
        raise UsageError(f"--add takes a file, and {path} is not one. Name each file with an --add of its own.")
    return read_input(path, LARGEST_FILE, "an added file")


def worth_adding(result: Stored, script: str, added: Collection[str]) -> list[str]:
    """List the small files in the working directory that the command or the script names, directly or not."""
    found: list[str] = []
    waiting = [(Path(), result.request.command or script)]
    while waiting and len(found) < MOST_FILES:
        folder, text = waiting.pop(0)
        modules = [module.replace(".", "/") + ".py" for module in _MODULE.findall(text)]
        for word in (*_FILE_NAME.findall(text), *modules):
            for name in (os.path.relpath(word), os.path.relpath(folder / word)):
                is_new = name not in found and name != result.request.script and not name.startswith("../")
                if is_new and os.path.isfile(name) and os.path.getsize(name) <= LARGEST_FILE:
                    found.append(name)
                    if name.endswith((".py", ".sh")) and os.access(name, os.R_OK):
                        waiting.append((Path(name).parent, Path(name).read_text(errors="replace")))
    return [name for name in found if name not in added and not re.search("secret|credential", name, re.IGNORECASE)]


def lay_out(archive: Archive, folder: Path) -> Path:
    """Write the archive's added files into a new folder. Returns the folder within it where the script belongs."""
    try:
        script_folder = _within(folder, archive.manifest.script_folder)
        script_folder.mkdir(parents=True)
        for name in archive.manifest.added:
            file, content = _within(folder, name), archive.files[f"{ADDED_FOLDER}/{name}"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755 if content.startswith(b"#!") else 0o644)
    except (KeyError, ValueError, FileExistsError, NotADirectoryError, IsADirectoryError):
        raise LabError("The archive's list of added files is damaged.") from None
    # In Docker another user reads them.
    for each, _, _ in os.walk(folder):
        os.chmod(each, 0o755)
    return script_folder


def _within(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise LabError(f"The archive is refused: its added file {name!r} points outside its folder.")
    return folder / path


def link_missing(own: Path, folder: Path) -> None:
    """Link the user's own files, such as weights, into the folder wherever it has no file of that name."""
    for entry in own.iterdir():
        place = folder / entry.name
        if not place.exists():
            place.symlink_to(entry)
        elif place.is_dir() and entry.is_dir():
            link_missing(entry, place)
