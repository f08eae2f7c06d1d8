"""`lab pack`: a result's folder, redacted, as an archive and a comment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.model.catalog import all_environments
from lab.results.archive import (
    ADDED_FOLDER,
    LARGEST_ARCHIVE,
    LARGEST_UNPACKED,
    MOST_ENTRIES,
    Files,
    Manifest,
    archive_bytes,
    open_archive,
)
from lab.results.folder import open_result, parse_result
from lab.results.record import PATCH_FILE, Result, Stored
from lab.sharing.added_files import AddedFiles, read_added, worth_adding
from lab.sharing.documents import Documents, is_unedited_comment
from lab.sharing.redacted_files import RedactedFiles
from lab.support.errors import LabError, UsageError
from lab.support.outputs import NotOurs, require_free, write_file

# Past these shares of the limits, logs are cut down; the rest is for the documents and tar's own headers.
_ROOM = 0.8
_SMALLEST_LOG = 2_000
_SUFFIX = ".tar.gz"


@dataclass(frozen=True)
class Packed:
    """What `lab pack` wrote."""

    path: Path
    comment: Path
    manifest: Manifest
    size: int
    worth_adding: list[str]
    """Files that the command or the script names, and that the archive does not hold."""


@dataclass(frozen=True)
class _Draft:
    """An archive in memory, which may still be too large."""

    name: str
    content: bytes
    manifest: Manifest
    documents: Documents


def pack(folder: Path, output: Path | None, add: Sequence[Path] = ()) -> Packed:
    original = open_result(folder)
    if output and not output.is_dir():
        _check_output(output)
    added, files = read_added(add, original.request.script), _files_of(folder, original)
    longest = int(LARGEST_UNPACKED * _ROOM) // max(1, sum(name.endswith(".log") for name in files))
    while True:
        draft = _draft(original, files, added, longest)
        if len(draft.content) <= LARGEST_ARCHIVE and len(files) < MOST_ENTRIES * _ROOM:
            break
        if longest <= _SMALLEST_LOG:
            raise LabError(f"{folder} does not fit into {LARGEST_ARCHIVE // 10**6} MB, even without its logs.")
        share = _ROOM * min(1, LARGEST_ARCHIVE / len(draft.content))
        longest = int(min(longest, max(map(len, files.values()))) * share)
    path = output if output and not output.is_dir() else (output or Path()) / (draft.name + _SUFFIX)
    comment = path.with_name(re.sub(r"\.t(ar\.)?gz$", ".md", path.name))
    for target, is_ours in ((path, _is_an_archive), (comment, is_unedited_comment)):
        try:
            require_free(target, is_ours)
        except NotOurs:
            raise UsageError(
                f"`lab pack` would replace {target}, which is another file or was edited. Choose another name with -o."
            ) from None
    # The redactor has hidden the secrets in each of the archive's files, and in all that the comment quotes.
    write_file(path, draft.content, None, _is_an_archive)
    write_file(comment, draft.documents.comment(path.name), None, is_unedited_comment)
    script = files.get(original.request.script, b"").decode(errors="replace")
    offer = worth_adding(original, script, added.files)
    return Packed(path.absolute(), comment.absolute(), draft.manifest, len(draft.content), offer)


def _check_output(path: Path) -> None:
    if not path.name.endswith((_SUFFIX, ".tgz")):
        raise UsageError(f"-o takes a folder, or a name that ends in {_SUFFIX}; {path} is neither.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.")


def _is_an_archive(path: Path) -> bool:
    try:
        open_archive(path)
    except LabError:
        return False
    return True


def _files_of(folder: Path, result: Stored) -> Files:
    """Read only the files that the lab wrote. Any other file in the folder, or a link, may be private."""
    present = {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file() and not file.is_symlink()}
    names = ["result.json", "requirements.txt", "install.log", PATCH_FILE, result.request.script]
    if isinstance(result, Result):
        names += [finding.script for finding in result.findings if finding.script]
        passes = {each.name for each in result.passes}
        names += [name for name in present if name.endswith(".log") and name.rpartition("/")[0] in passes]
    files = {name: (folder / name).read_bytes() for name in sorted(present.intersection(names))}
    for record in sorted(name for name in present if re.fullmatch(r"probes/[^/]+/result\.json", name)):
        probe = record.removesuffix("result.json")
        own = _files_of(folder / probe, open_result(folder / probe))
        files |= {probe + name: content for name, content in own.items()}
    return files


def _draft(original: Stored, stored: Files, added: AddedFiles, longest: int) -> _Draft:
    too_long = [path for path, content in stored.items() if path.endswith(".log") and len(content) > longest]
    shortened = {path: _shortened(stored[path], longest) for path in too_long}
    own = {f"{ADDED_FOLDER}/{name}": content for name, content in added.files.items()}
    redacted = RedactedFiles({**stored, **shortened, **own})
    redactor, files = redacted.redactor, redacted.files

    left_out = [redactor.last_scan(redactor.in_text(sentence)) for sentence in (*_local_packages(stored), *added.notes)]
    if too_long:
        logs = "1 long log" if len(too_long) == 1 else f"{len(too_long)} long logs"
        left_out.append(f"The middle of {logs} is left out, to fit.")
    beyond = parse_result(files["result.json"], "the archive").beyond_its_folder
    if added.files:
        beyond = tuple(_apart_from_added(sentence) for sentence in beyond)
    manifest = Manifest(
        removed=dict(sorted(redactor.removed.items())),
        altered=tuple(redacted.altered),
        left_out=(*beyond, *left_out),
        added=tuple(sorted(map(redacted.new_path, added.files))),
        script_folder=redacted.new_path(added.script_folder),
        to_check=tuple(redacted.to_check),
    )
    for environment in all_environments():
        if environment.name == original.request.environment:
            files |= {f"docker/{file.name}": file.read_bytes() for file in (environment.dockerfile, environment.lock)}
    documents = Documents(files, manifest, redactor)
    files = {**files, "README.md": documents.readme().encode(), "index.html": documents.page().encode()}
    return _Draft(redacted.name, archive_bytes(redacted.name, files, manifest), manifest, documents)


def _apart_from_added(sentence: str) -> str:
    if sentence.startswith(("The command ", "The script ")):
        return f"{sentence.rstrip('.')}, apart from the added files."
    return sentence


def _shortened(log: bytes, longest: int) -> bytes:
    """Cut between lines where there are any, so that no secret loses its name or its other half."""
    head, tail = log[: longest // 2], log[-longest // 2 :]
    head = head[: head.rfind(b"\n" if b"\n" in head[len(head) // 2 :] else b" ") + 1]
    tail = tail.partition(b"\n" if b"\n" in tail[: len(tail) // 2] else b" ")[2]
    return head + f"\n[lab: {len(log) - len(head) - len(tail):,} bytes left out here]\n".encode() + tail


def _local_packages(files: Files) -> list[str]:
    pins = b"".join(content for path, content in files.items() if path.endswith("requirements.txt"))
    names = sorted(set(re.findall(r"^([\w.-]+) @ file:", pins.decode(errors="replace"), re.MULTILINE)))
    return [f"{name} was built from a local folder, which the archive does not hold." for name in names]
