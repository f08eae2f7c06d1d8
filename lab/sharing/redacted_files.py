"""Redacts all the files of an archive, and their names."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from lab.results.archive import ADDED_FOLDER, Files
from lab.results.folder import folder_name, parse_result, record_bytes
from lab.results.record import PATCH_FILE, Result, Stored
from lab.results.searches import Bisection, Search
from lab.results.texts import with_texts_changed
from lab.sharing.redaction import Redactor
from lab.support.errors import UsageError
from lab.support.inputs import encoding_of
from lab.support.secrets import HIDDEN


@dataclass(frozen=True)
class _Text:
    """A file that is text, and how to redact it and write it back."""

    path: str
    text: str
    encoding: str

    @property
    def is_log(self) -> bool:
        return self.path.endswith(".log")

    @property
    def is_python(self) -> bool:
        return self.path.endswith((".py", PATCH_FILE))


class RedactedFiles:
    """A result's files and the added ones, as they may leave this machine."""

    def __init__(self, stored: Files) -> None:
        records = {path: parse_result(content, path) for path, content in stored.items() if is_record(path)}
        # The result never held the values that were passed through, but an added file may.
        passed = [name for name, value in records["result.json"].request.variables.items() if value == HIDDEN]
        words = {word for record in records.values() for word in _words_in_use(record)}
        self.redactor = Redactor(words, [os.environ[name] for name in passed if name in os.environ])
        self.files = Files()
        self.altered: list[str] = []
        """Code and added files that are not as they ran."""
        self.to_check: list[str] = []
        """What may be private and was left in, as sentences."""
        self._new_names: dict[str, str] = {}

        # The last scan comes after every first pass, so that a secret found in one file is known in all.
        first_records = {path: with_texts_changed(record, self.redactor.in_text) for path, record in records.items()}
        texts = [_as_text(path, content) for path, content in stored.items() if path not in records]
        first_texts = {file: self._first_pass(file) for file in texts if file}
        self._rename_probes(records["result.json"], first_records["result.json"])
        for path, record in first_records.items():
            record = with_texts_changed(record, self.redactor.last_scan, self.new_path)
            self.files[self.new_path(path)] = record_bytes(record)
        for file, text in first_texts.items():
            self._finish(file, text)
        for path in sorted(stored.keys() - records.keys() - {file.path for file in first_texts}):
            self._carry_binary(path, stored[path])

    def new_path(self, path: str) -> str:
        """Return the path in the archive. A file or folder with something private in its name gets a numbered one."""
        return "/".join(map(self._new_name, path.split("/")))

    def _new_name(self, name: str) -> str:
        if name not in self._new_names:
            path = PurePosixPath(name)
            suffix = path.suffix if re.fullmatch(r"\.[a-z]{1,5}", path.suffix) else ""
            stem = name.removesuffix(suffix)
            is_private = self.redactor.last_scan(self.redactor.in_text(stem)) != stem
            self._new_names[name] = self._numbered_name() + suffix if is_private else name
        return self._new_names[name]

    def _numbered_name(self) -> str:
        return f"hidden-{1 + sum(old != new for old, new in self._new_names.items())}"

    def _rename_probes(self, original: Stored, redacted: Stored) -> None:
        """Rename a probe's folder if its label was redacted. The folder's name lacks the signs that reveal a secret."""
        if isinstance(original, Search) and isinstance(redacted, Search):
            for before, after in zip(original.runs, redacted.runs, strict=True):
                if before.version != after.version:
                    self._new_names[before.folder.rpartition("/")[2]] = self._numbered_name()

    def _first_pass(self, file: _Text) -> str:
        if file.is_log:
            return self.redactor.in_text(file.text)
        return self.redactor.in_code(file.text, is_python=file.is_python)

    def _finish(self, file: _Text, text: str) -> None:
        path, text = self.new_path(file.path), self.redactor.last_scan(text, is_code=not file.is_log)
        self.files[path] = text.encode(file.encoding, errors="surrogateescape")
        if file.is_log:
            return
        if text != file.text or HIDDEN in text or path.rpartition("/")[2] != file.path.rpartition("/")[2]:
            self.altered.append(path)
        if unknown := self.redactor.unknown_strings(text):
            line = text.count("\n", 0, unknown[0][0]) + 1
            more = f", and {len(unknown) - 1} more after it" if len(unknown) > 1 else ""
            self.to_check.append(f"{path} keeps a random-looking string that it seems to need, on line {line}{more}.")

    def _carry_binary(self, path: str, content: bytes) -> None:
        if self.redactor.has_known_secret(content.decode("latin-1")):
            name = path.removeprefix(f"{ADDED_FOLDER}/")
            raise UsageError(f"{name} holds a token or a key. It is not text, so it cannot be redacted. Leave it out.")
        self.files[self.new_path(path)] = content
        self.to_check.append(f"{self.new_path(path)} is not text, so it was not redacted.")

    @property
    def name(self) -> str:
        """A name for the archive."""
        result = parse_result(self.files["result.json"], "the archive")
        return folder_name(f"{result.repro}-{result.created:%Y%m%d-%H%M%S}").lstrip(".-")


def is_record(path: str) -> bool:
    return PurePosixPath(path).name == "result.json" and not path.startswith(f"{ADDED_FOLDER}/")


def _as_text(path: str, content: bytes) -> _Text | None:
    """Return None for an added file that is binary, since a change of its length would break it."""
    is_added = path.startswith(f"{ADDED_FOLDER}/")
    # Without its byte order mark, UTF-16 cannot be told from an array of small integers.
    if is_added and encoding_of(content) == "utf-16":
        try:
            return _Text(path, content.decode("utf-16"), "utf-16")
        except UnicodeDecodeError:
            return None
    return None if is_added and b"\0" in content else _Text(path, content.decode(errors="surrogateescape"), "utf-8")


def _words_in_use(record: Stored) -> set[str]:
    if isinstance(record, Result):
        names = {*record.packages, *(name.replace("-", "_") for name in record.packages)}
        return names | set(record.packages.values())
    if isinstance(record, Bisection):
        commits = {change.commit.id for change in record.changes if change.commit}
        probed = {probe.version for probe in record.runs} if record.of_commits else set()
        return {record.package, *record.versions, *commits, *probed}
    return set()
