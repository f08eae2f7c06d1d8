"""`lab pack`: a result's folder, redacted, as an archive and a comment."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from lab.model.catalog import all_environments
from lab.results.archive import LARGEST_ARCHIVE, LARGEST_UNPACKED, MOST_ENTRIES, Files, Manifest, archive_bytes
from lab.results.folder import folder_name, open_result, parse_result, record_bytes, with_texts_changed
from lab.results.record import PATCH_FILE, Result, Stored
from lab.sharing.documents import Documents
from lab.sharing.redaction import Redactor
from lab.support.errors import LabError, UsageError
from lab.support.secrets import HIDDEN

# Past these shares of the limits, logs are cut down; the rest is for the documents and tar's own headers.
_ROOM = 0.8
_SMALLEST_LOG = 2_000
_SUFFIX = ".tar.gz"


@dataclass(frozen=True)
class Packed:
    path: Path
    comment: Path
    manifest: Manifest
    size: int


def pack(folder: Path, output: Path | None) -> Packed:
    original = open_result(folder)
    name = folder_name(f"{original.repro}-{original.created:%Y%m%d-%H%M%S}")
    path, comment = _places(output or Path(name + _SUFFIX), name)
    files = _files_of(folder, original)
    longest = int(LARGEST_UNPACKED * _ROOM) // max(1, sum(name.endswith(".log") for name in files))
    while True:
        content, documents, manifest = _pack(name, original, files, longest)
        if len(content) <= LARGEST_ARCHIVE and len(files) < MOST_ENTRIES * _ROOM:
            break
        if longest <= _SMALLEST_LOG:
            raise LabError(f"{folder} does not fit into {LARGEST_ARCHIVE // 10**6} MB, even without its logs.")
        longest = int(min(longest, max(map(len, files.values()))) * _ROOM * min(1, LARGEST_ARCHIVE / len(content)))
    for target, written in ((path, content), (comment, documents.comment(path.name).encode())):
        partial = target.with_name(f".{target.name}.partial")
        partial.write_bytes(written)
        os.replace(partial, target)
    return Packed(path.absolute(), comment.absolute(), manifest, len(content))


def _places(output: Path, name: str) -> tuple[Path, Path]:
    path = output / (name + _SUFFIX) if output.is_dir() else output
    if not path.name.endswith((_SUFFIX, ".tgz")):
        raise UsageError(f"-o takes a folder, or a name that ends in {_SUFFIX}; {output} is neither.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.")
    comment = path.with_name(re.sub(r"\.t(ar\.)?gz$", ".md", path.name))
    if comment.exists() and not Documents.is_comment(comment.read_text(errors="replace")):
        raise UsageError(f"The comment would replace {comment}, which is another file. Choose another name with -o.")
    return path, comment


def _files_of(folder: Path, result: Stored) -> Files:
    """Only what the lab wrote: anything else that was put there, or a link, may be private."""
    known = {"result.json", "requirements.txt", PATCH_FILE, result.request.script}
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and not file.is_symlink())
    return {str(f.relative_to(folder)): f.read_bytes() for f in files if f.name in known or f.suffix == ".log"}


def _pack(name: str, original: Stored, stored: Files, longest: int) -> tuple[bytes, Documents, Manifest]:
    redactor = Redactor(_packages_in(stored))
    files, altered, shortened = {}, [], 0
    for path, content in stored.items():
        if path.endswith("result.json"):
            files[path] = record_bytes(with_texts_changed(parse_result(content, path), redactor.in_text))
            continue
        text = content.decode(errors="surrogateescape")
        if path.endswith(".log"):
            shortened += len(text) > longest
            text = redactor.in_text(_shortened(text, longest))
        else:
            text = redactor.in_code(text)
        files[path] = text.encode(errors="surrogateescape")
        if not path.endswith(".log") and (files[path] != content or HIDDEN in text):
            altered.append(path)
    left_out = [*original.beyond_its_folder, *_local_packages(stored)]
    if shortened:
        left_out.append(f"The middle of {shortened} long log{'s' * (shortened > 1)} is left out, to fit.")
    manifest = Manifest(
        removed=dict(sorted(redactor.removed.items())), altered=tuple(altered), left_out=tuple(left_out)
    )
    for environment in all_environments():
        if environment.name == original.request.environment:
            files |= {f"docker/{file.name}": file.read_bytes() for file in (environment.dockerfile, environment.lock)}
    documents = Documents(files, manifest)
    files = {**files, "README.md": documents.readme().encode(), "index.html": documents.page().encode()}
    return archive_bytes(name, files, manifest), documents, manifest


def _shortened(text: str, longest: int) -> str:
    """Cut between words, since half a token could escape the redaction."""
    if len(text) <= longest:
        return text
    head, tail = text[: longest // 2], text[-longest // 2 :]
    head, tail = head[: max(map(head.rfind, "\n ")) + 1], re.sub(r"^\S*", "", tail)
    return f"{head}\n[lab: {len(text) - len(head) - len(tail):,} characters left out here]\n{tail}"


def _packages_in(files: Files) -> set[str]:
    results = (parse_result(content, path) for path, content in files.items() if path.endswith("result.json"))
    names = {name for result in results if isinstance(result, Result) for name in result.packages}
    return names | {name.replace("-", "_") for name in names}


def _local_packages(files: Files) -> list[str]:
    pins = b"".join(content for path, content in files.items() if path.endswith("requirements.txt"))
    names = sorted(set(re.findall(r"^([\w.-]+) @ file:", pins.decode(errors="replace"), re.MULTILINE)))
    return [f"{name} was built from a local folder, which the archive does not hold." for name in names]
