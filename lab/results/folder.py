"""A result's folder: written whole or not at all, and with no secret in it."""

import datetime
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from lab.cache import content_key
from lab.errors import LabError, MachineFault, UsageError
from lab.paths import runs_folder
from lab.results.record import FORMAT, Result, Stored
from lab.results.searches import Bisection
from lab.secrets import Secrets

AnyStored = TypeVar("AnyStored", bound=Stored)

_RECORDS: dict[str, type[Stored]] = {"run": Result, "bisect": Bisection}
# The lab's own words, which a passed-through value could spell by chance.
_FIXED_FIELDS = frozenset(
    {"command", "verdict", "evidence", "backend", "device", "kind", "created", "resolved_as_of", "packages"}
    | {"outcome", "direction", "version", "versions", "before", "after", "between", "folder"}
)


@contextmanager
def draft_folder() -> Iterator[Path]:
    """A hidden folder among the runs, made before the work so that a place that cannot be written fails early."""
    runs = runs_folder()
    try:
        runs.mkdir(parents=True, exist_ok=True)
        # Keeps a checkout clean, for `git bisect run`.
        (runs / ".gitignore").write_text("*\n")
        holder = Path(tempfile.mkdtemp(prefix=".partial-", dir=runs))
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


def publish(draft: Path, name: str) -> Path:
    stem = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{folder_name(name)}"
    for attempt in itertools.count(1):
        folder = runs_folder() / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return draft.replace(folder)


def write_run(folder: Path, result: Result, files: dict[str, bytes | Path], secrets: Secrets) -> Result:
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(secrets.hide_in_bytes(source if isinstance(source, bytes) else source.read_bytes()))
    return _write_record(folder, result, secrets)


def publish_search(draft: Path, search: AnyStored, name: str, secrets: Secrets) -> AnyStored:
    return _write_record(draft, search, secrets).model_copy(update={"path": str(publish(draft, name))})


def _write_record(folder: Path, record: AnyStored, secrets: Secrets) -> AnyStored:
    stored = _hide(record.model_dump(mode="json", exclude={"path"}), secrets)
    (folder / "result.json").write_text(json.dumps(stored, indent=2) + "\n")
    return record.model_validate(stored)


def open_run(folder: Path) -> Result:
    result = open_result(folder)
    if not isinstance(result, Result):
        raise UsageError(f"{folder} holds a search, not one run.")
    return result


def open_result(folder: Path) -> Stored:
    try:
        stored = json.loads((folder / "result.json").read_bytes())
        if stored["format"] > FORMAT:
            raise LabError(f"{folder} is in format {stored['format']}, from a newer gpu-repro-lab. Upgrade to open it.")
        return _RECORDS[stored.get("command", "run")].model_validate({**stored, "path": str(folder.absolute())})
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a result's folder: it has no result.json.") from None
    except (ValidationError, ValueError, KeyError, TypeError):
        raise LabError(f"{folder / 'result.json'} is damaged.") from None


def _hide(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _FIXED_FIELDS else _hide(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, secrets) for item in value]
    return secrets.hide(value) if isinstance(value, str) else value
