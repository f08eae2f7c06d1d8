"""A result's folder: written whole or not at all, and with no secret in it."""

import datetime
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from lab.results.ignoring import EVERYTHING, IGNORE_FILE, ignore, narrow_blanket_ignore
from lab.results.record import FORMAT, Result, Stored
from lab.results.searches import Bisection, Blame, Matrix
from lab.results.texts import with_texts_changed
from lab.support.cache import content_key
from lab.support.errors import LabError, MachineFault, UsageError
from lab.support.inputs import read_input
from lab.support.outputs import write_file
from lab.support.paths import runs_folder
from lab.support.secrets import Secrets

AnyStored = TypeVar("AnyStored", bound=Stored)

LARGEST_RECORD = 200_000_000

_RECORDS: dict[str, type[Stored]] = {"run": Result, "bisect": Bisection, "blame": Blame, "matrix": Matrix}


@contextmanager
def draft_folder() -> Iterator[Path]:
    """Yield a hidden folder among the runs. It is made before the work, so that an unwritable place fails early."""
    runs = runs_folder()
    try:
        runs.mkdir(parents=True, exist_ok=True)
        narrow_blanket_ignore(runs, _results_in(runs))
        holder = Path(tempfile.mkdtemp(prefix=".partial-", dir=runs))
        write_file(holder / IGNORE_FILE, EVERYTHING, None)
    except OSError as error:
        raise MachineFault(f"Results cannot be written to {runs}: {error.strerror}.") from None
    try:
        (holder / "draft").mkdir()
        yield holder / "draft"
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def folder_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9._+-]+", "-", text)
    return name if len(name) <= 100 else f"{name[:80]}-{content_key(text)}"


def publish(draft: Path, result: AnyStored, name: str) -> AnyStored:
    ignore(draft, draft.rglob("*"))
    stem = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{folder_name(name)}"
    for attempt in itertools.count(1):
        folder = runs_folder() / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return result.model_copy(update={"path": str(draft.replace(folder))})


def write_result(folder: Path, result: AnyStored, files: dict[str, bytes | Path], secrets: Secrets) -> AnyStored:
    # The lab wrote the pins and the reports, where a plain word may be a package or a tag.
    in_code = secrets.for_code()
    for name, source in files.items():
        content = source if isinstance(source, bytes) else source.read_bytes()
        write_file(folder / name, content, secrets if name.endswith((".log", ".sh", ".py", ".diff")) else in_code)
    # The record's strings are hidden one by one, so that it stays JSON and keeps its names and versions.
    stored = with_texts_changed(result, secrets.hide)
    write_file(folder / "result.json", record_bytes(stored), None)
    return stored


def record_bytes(result: Stored) -> bytes:
    return (json.dumps(result.model_dump(mode="json", exclude={"path"}), indent=2) + "\n").encode()


def latest_folder() -> Path:
    results = (folder / "result.json" for folder in _results_in(runs_folder()))
    if latest := max(results, key=lambda file: (file.stat().st_mtime_ns, file), default=None):
        return latest.parent
    raise UsageError(f"There is no result in {runs_folder()}. Run `lab run` or `lab bisect` first, or name a folder.")


def _results_in(runs: Path) -> Iterator[Path]:
    """Other tools keep their runs here too, and some of them also write a result.json."""
    for file in runs.glob("[!.]*/result.json"):
        if file.is_file() and os.access(file, os.R_OK):
            with file.open("rb") as opened:
                start = opened.read(1_000)
            if b'"lab_version"' in start:
                yield file.parent


def open_run(folder: Path) -> Result:
    result = open_result(folder)
    if not isinstance(result, Result):
        raise UsageError(f"{folder} holds a search, not one run.")
    return result


def open_result(folder: Path) -> Stored:
    try:
        content = read_input(folder / "result.json", LARGEST_RECORD, "a result")
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a result's folder: it has no result.json.") from None
    return parse_result(content, str(folder)).model_copy(update={"path": str(folder.absolute())})


def parse_result(content: bytes, place: str) -> Stored:
    try:
        stored = json.loads(content)
        command = stored.get("command", "run")
        if stored["format"] > FORMAT or command not in _RECORDS:
            raise LabError(f"{place} is in format {stored['format']}, from a newer gpu-repro-lab. Upgrade to open it.")
        return _RECORDS[command].model_validate({**stored, "path": ""})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise LabError(f"The result.json of {place} is damaged.") from None
