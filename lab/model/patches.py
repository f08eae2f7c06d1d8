"""A unified diff, from `git diff`, `diff -u` or a pull request, as the edits that the guest makes."""

# unidiff does not fit: it refuses a hunk whose last empty lines an editor has stripped, and keeps the carriage
# returns of a diff saved on Windows. To repair those first takes the very counting of lines that this file does.

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.support.errors import UsageError
from lab.support.inputs import read_input, utf8_text

# The limit is far above any fix, and low enough to refuse a file that was named by mistake.
LARGEST_PATCH = 10_000_000

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_NO_FILE = "/dev/null"


@dataclass
class Hunk:
    """The lines that one `@@` section expects, and those that it puts in their place."""

    heading: str
    start: int
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


@dataclass
class Edit:
    """What a patch does to one file."""

    old_path: str | None
    """It is None for a new file, and `new_path` is None for a deleted one."""
    new_path: str | None
    hunks: list[Hunk] = field(default_factory=list)


@dataclass(frozen=True)
class Patch:
    """The text of a diff that the user gave."""

    name: str
    text: str
    path: str = field(default="", repr=False)
    """The path is kept as the user typed it."""

    @property
    def edits(self) -> list[Edit]:
        return _edits_in(self.text, self.name)


def read_patch(file: str) -> Patch:
    path = Path(file).expanduser()
    if not path.exists() or path.is_dir():
        raise UsageError(f"There is no patch file {file}.")
    content = read_input(path, LARGEST_PATCH, "a patch")
    return replace(patch_of(path.name, content), path=file)


def patch_of(name: str, content: bytes) -> Patch:
    patch = Patch(name, utf8_text(content, name, f"Write it with `git diff --output={name}`."))
    if not patch.edits:
        hint = (
            "It has colour codes; use `git diff --no-color`."
            if "\x1b[" in patch.text
            else "Use `git diff`, or a pull request's address with .diff added."
        )
        raise UsageError(f"{name} is not a unified diff. {hint}")
    return patch


def _edits_in(text: str, name: str) -> list[Edit]:
    lines = re.split(r"\r\n|\n|\r", text)
    edits: list[Edit] = []
    number = 0
    while number < len(lines):
        line, following = lines[number], "".join(lines[number + 1 : number + 2])
        number += 1
        if line.startswith("--- ") and following.startswith("+++ "):
            edit = Edit(_path(line[4:], name), _path(following[4:], name))
            # A renamed file's hunks follow its announcement.
            if not edits or edits[-1] != edit:
                edits.append(edit)
        elif line.startswith("rename from ") and following.startswith("rename to "):
            edits.append(Edit(_path(f"a/{line[12:]}", name), _path(f"b/{following[10:]}", name)))
        elif line.startswith("new file mode") and following.startswith("index ") and "..e69de29" in following:
            # git writes no hunk for an empty file, such as a new __init__.py.
            edits.append(Edit(None, _path("b/" + lines[number - 2].rpartition(" b/")[2], name)))
        elif edits and (heading := _HUNK.match(line)):
            number = _read_hunk(heading, lines, number, edits[-1], name)
    return edits


def _read_hunk(heading: re.Match[str], lines: list[str], number: int, edit: Edit, name: str) -> int:
    """Add the hunk to the edit, and return the number of the line after it."""
    hunk, sizes = Hunk(heading[0], int(heading[1])), (int(heading[2] or 1), int(heading[3] or 1))
    edit.hunks.append(hunk)
    while (len(hunk.old), len(hunk.new)) != sizes:
        # Editors strip the space from an empty line of context, and such lines from the end of a file.
        line = lines[number] if number < len(lines) else ""
        is_past_the_end = number >= len(lines) + 3
        if is_past_the_end or line[:1] not in " -+\\" or len(hunk.old) > sizes[0] or len(hunk.new) > sizes[1]:
            raise UsageError(
                f"{name}, line {min(number + 1, len(lines))}: hunk {len(edit.hunks)} of "
                f"{edit.new_path or edit.old_path} does not have the lines that `{hunk.heading}` announces."
            )
        if line[:1] in " -":
            hunk.old.append(line[1:])
        if line[:1] in " +":
            hunk.new.append(line[1:])
        number += 1
    return number


def _path(text: str, name: str) -> str | None:
    path = text.partition("\t")[0].strip().strip('"')
    if ".." in path.split("/") or "\0" in path:
        raise UsageError(f"{name} names {path!r}, which points outside its project.")
    return None if path == _NO_FILE else re.sub(r"^[ab]/", "", path)
