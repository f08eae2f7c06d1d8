"""A repro: a script and its header, found by name or by path."""

import re
import shlex
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from lab.model.catalog import Environment, find_environment
from lab.model.header import Header, LabTable, parse_header
from lab.support.errors import UsageError, suggestion
from lab.support.inputs import read_input
from lab.support.paths import REPROS

# The limit is far above any script, and low enough to refuse a checkpoint or a log that was named by mistake.
LARGEST_SCRIPT = 10_000_000


@dataclass(frozen=True)
class Repro:
    """A script or a command to run, with its header."""

    path: Path
    content: bytes
    header: Header
    environment: Environment | None
    command: str | None = None
    """A command line that runs in place of the script."""

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def lab(self) -> LabTable:
        return self.header.tool.lab


def find_repro(name_or_path: str) -> Repro:
    shipped = {path.stem: path for path in REPROS.glob("*.py")}
    path = Path(name_or_path).expanduser()
    if name_or_path in shipped:
        return read_repro(shipped[name_or_path])
    if path.is_file():
        return read_repro(path)
    if path.exists():
        raise UsageError(f"{path} is not a file. A repro is one Python script.")
    if path.name == name_or_path and (not path.suffix or path.stem in shipped):
        raise UsageError(f"There is no repro or file named {name_or_path}. {suggestion(path.stem, shipped)}")
    raise UsageError(f"There is no file {name_or_path}. `lab list` shows the repros that have a name.")


def command_repro(command: str) -> Repro:
    try:
        words = [word for word in shlex.split(command) if not re.match(r"\w+=", word)]
    except ValueError as error:
        raise UsageError(f"--command cannot be read: {str(error).lower()}.") from None
    if not words or "\0" in command:
        raise UsageError('--command takes a command line, such as "pytest -x test_it.py".')
    name = re.sub(r"[^\w-]", "", Path(words[0]).stem)[:40] or "command"
    return Repro(Path.cwd() / f"{name}.sh", f"{command}\n".encode(), Header(), None, command)


def chosen_repro(name_or_path: str | None, command: str | None) -> Repro | None:
    if name_or_path is not None and command is not None:
        raise UsageError("Give a repro or --command, not both.")
    if command is not None:
        return command_repro(command)
    return None if name_or_path is None else find_repro(name_or_path)


def required_repro(name_or_path: str | None, command: str | None) -> Repro:
    if repro := chosen_repro(name_or_path, command):
        return repro
    raise UsageError("Name a repro (in a search, with --repro), or give --command. `lab list` shows the lab's own.")


def shipped_repros() -> list[Repro]:
    return [read_repro(path) for path in sorted(REPROS.glob("*.py"))]


def read_repro(path: Path) -> Repro:
    if path.suffix == ".ipynb":
        # A notebook's JSON can be a valid Python expression, which would run and come out clean.
        raise UsageError(f"{path} is a notebook. Export it first: jupyter nbconvert --to script {path}")
    content = read_input(path, LARGEST_SCRIPT, "a script")
    try:
        source = decode_source(content)
    except (SyntaxError, UnicodeDecodeError):
        source = "\0"
    if "\0" in source:
        raise UsageError(f"{path} is not UTF-8 text, so Python cannot run it. Save it as UTF-8.")
    if not source.strip():
        raise UsageError(f"{path} is empty.")
    header = parse_header(source, str(path))
    named = header.tool.lab.environment
    return Repro(path.absolute(), content, header, None if named is None else find_environment(named))
