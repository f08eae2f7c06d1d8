"""The archive's container: a .tar.gz of one folder with a manifest. It is read in memory, and never unpacked."""

import gzip
import hashlib
import io
import json
import re
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from lab.model.record import Record
from lab.results.folder import parse_result
from lab.results.record import Stored
from lab.support.errors import LabError, UsageError
from lab.support.inputs import TooLarge, read_input

FORMAT = 1
MANIFEST = "manifest.json"
# This folder holds the files of `lab pack --add`.
ADDED_FOLDER = "files"
# This is GitHub's limit for an attachment.
LARGEST_ARCHIVE = 25_000_000
LARGEST_UNPACKED = 200_000_000
MOST_ENTRIES = 20_000

Files = dict[str, bytes]


class Manifest(Record):
    """What an archive holds and what it lacks. Every release must read it, so new fields need defaults."""

    format: int = FORMAT
    files: dict[str, str] = {}
    """Each other file's SHA-256."""
    removed: dict[str, int] = {}
    """What redaction took out, and how often."""
    altered: tuple[str, ...] = ()
    """Scripts, patches and pins that are not as they ran."""
    left_out: tuple[str, ...] = ()
    """What the archive cannot carry, as sentences."""
    added: tuple[str, ...] = ()
    """The user's own files, by their paths within ADDED_FOLDER, which stands for the working directory."""
    script_folder: str = ""
    """The script's folder, relative to ADDED_FOLDER."""
    to_check: tuple[str, ...] = ()
    """What may be private and was left in, as sentences."""


@dataclass(frozen=True)
class Archive:
    """An archive that was read and found whole."""

    manifest: Manifest
    files: Files
    result: Stored


def archive_bytes(name: str, files: Files, manifest: Manifest) -> bytes:
    """No time, owner or order of this machine goes in, so the same files give the same bytes."""
    listed = manifest.model_copy(update={"files": {path: _digest(files[path]) for path in sorted(files)}})
    entries = [(MANIFEST, json.dumps(listed.model_dump(), indent=2).encode() + b"\n"), *sorted(files.items())]
    buffer = io.BytesIO()
    with gzip.GzipFile("", "wb", 6, buffer, mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
        for path, content in entries:
            entry = tarfile.TarInfo(f"{name}/{path}")
            entry.size = len(content)
            if path.startswith(f"{ADDED_FOLDER}/") and content.startswith(b"#!"):
                entry.mode = 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def open_archive(file: Path) -> Archive:
    files = _files_in(file)
    try:
        listed = json.loads(files.pop(MANIFEST))
        if listed["format"] > FORMAT:
            raise LabError(f"{file} is in format {listed['format']}, from a newer gpu-repro-lab. Upgrade to open it.")
        manifest = Manifest.model_validate(listed)
    except (KeyError, TypeError, ValueError, RecursionError):
        raise LabError(f"{file} is not an archive from `lab pack`: it has no readable {MANIFEST}.") from None
    for path in sorted({*files, *manifest.files, "result.json"}):
        if path not in files or _digest(files[path]) != manifest.files.get(path):
            state = "is missing" if path not in files else "has changed" if path in manifest.files else "was added"
            raise LabError(f"{file} was altered after it was packed: {path!r} {state}.")
    return Archive(manifest, files, parse_result(files["result.json"], str(file)))


def _files_in(file: Path) -> Files:
    files: Files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(_unzipped(file)), mode="r:") as tar:
            for count, entry in enumerate(tar, 1):
                if count > MOST_ENTRIES:
                    raise LabError(f"{file} has more than {MOST_ENTRIES:,} entries, the limit for an archive.")
                if re.search(r"^/|(^|/)\.\.(/|$)|\\", entry.name):
                    raise LabError(f"{file} is refused: its entry {entry.name!r} points outside its folder.")
                if entry.issparse() or not (entry.isfile() or entry.isdir()):
                    raise LabError(f"{file} is refused: its entry {entry.name!r} is a link or another special file.")
                path, content = entry.name.removeprefix("./").partition("/")[2], tar.extractfile(entry)
                if content and path in files:
                    raise LabError(f"{file} was altered after it was packed: it holds {path!r} twice.")
                if content:
                    files[path] = content.read()
    except gzip.BadGzipFile as error:
        if "Not a gzipped file" in str(error):
            raise LabError(
                f"{file} is not a .tar.gz archive. If a browser has unzipped it, `gzip` it again; "
                "if it is a web page, download the attachment itself."
            ) from None
        raise LabError(f"{file} is damaged. Download it again.") from None
    except (EOFError, zlib.error, tarfile.TarError, ValueError, RecursionError):
        raise LabError(f"{file} is cut short or damaged. Download it again.") from None
    return files


def _unzipped(file: Path) -> bytes:
    if file.is_dir() or not file.exists():
        raise UsageError(f"There is no archive {file}.")
    try:
        packed = read_input(file, LARGEST_ARCHIVE, "an archive")
    except TooLarge as error:
        # Every other refusal of an archive's content has this exit code too.
        raise LabError(str(error)) from None
    with gzip.open(io.BytesIO(packed)) as zipped:
        content = zipped.read(LARGEST_UNPACKED + 1)
    if len(content) > LARGEST_UNPACKED:
        raise LabError(f"{file} unpacks to more than {LARGEST_UNPACKED // 10**6} MB, the limit for an archive.")
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
