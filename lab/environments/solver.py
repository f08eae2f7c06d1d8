"""Calls uv's resolver."""

import datetime
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lab.environments.compiled import resolving_settings
from lab.environments.index_settings import index_settings
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins, read_pins, write_pins
from lab.environments.uv import run_uv
from lab.environments.uv_table import UvTable
from lab.support.errors import CannotInstall, MachineFault
from lab.support.progress import Progress

_SELECTED = re.compile(r"^DEBUG Selecting: ([\w.-]+)==(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Problem:
    """The requirements and limits that uv's resolver is given."""

    requirements: tuple[str, ...]
    day: datetime.date | None = None
    """Files uploaded after this day do not exist."""
    later_days: Mapping[str, datetime.date] = field(default_factory=dict)
    """Packages that have a day of their own."""
    preferred: Pins = field(default_factory=dict)
    """Versions that are kept unless they conflict."""
    overrides: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    wheels_only: frozenset[str] = frozenset()
    uv: UvTable = field(default_factory=UvTable)


def solve(problem: Problem, python: Interpreter, progress: Progress, fetched: set[str]) -> Pins:
    """`fetched` collects the packages whose pages uv has downloaded during this command.

    Many mirrors forbid caching, and uv would download every page again for each probe. So it first resolves offline.
    That answer counts only if it used no older page and skipped no version, as uv skips those that are not cached.
    """
    if not problem.requirements:
        return {}
    if fetched:
        with suppress(CannotInstall, MachineFault):
            pins, log = _compile(problem, python, Progress(), "--offline")
            if pins.keys() <= fetched and set(_SELECTED.findall(log)) == {(n, pin.version) for n, pin in pins.items()}:
                return pins
    pins, _ = _compile(problem, python, progress)
    # Among several indexes, uv's cache does not record which of them lacks a package.
    if len(index_settings().indexes) == 1 and not problem.uv.addresses:
        fetched.update(pins)
    return pins


def _compile(problem: Problem, python: Interpreter, progress: Progress, *options: str) -> tuple[Pins, str]:
    """The pins, and the resolver's debug log."""
    arguments = [*options, *(f"--only-binary={name}" for name in sorted(problem.wheels_only))]
    if problem.day is not None:
        arguments.append(f"--exclude-newer={_end_of(problem.day)}")
        arguments += [
            f"--exclude-newer-package={name}={_end_of(day)}"
            for name, day in problem.later_days.items()
            if day > problem.day
        ]
    with tempfile.TemporaryDirectory(prefix="lab-resolve-") as folder:

        def file_of(name: str, *lines: str) -> Path:
            Path(folder, name).write_text("\n".join(lines))
            return Path(folder, name)

        lists = {"overrides": problem.overrides, "constraints": problem.constraints, "excludes": problem.left_out}
        arguments += [f"--{flag}={file_of(f'{flag}.txt', *lines)}" for flag, lines in lists.items() if lines]
        # uv keeps the versions and hashes that it finds in its output file, where it can.
        output = file_of("pins.txt", write_pins(problem.preferred))
        log = run_uv(
            *("pip", "compile", file_of("requirements.in", *problem.requirements), "--output-file", output),
            *("--python", python.path, "--python-version", python.version),
            *("--generate-hashes", "--no-header", "--no-annotate", *arguments),
            settings=resolving_settings(
                problem.uv, next((r for r in problem.requirements if r.startswith("torch==")), "torch")
            ),
            # Only this log tells when uv falls back to an older release because a page listed no files.
            variables={"RUST_LOG": "uv_resolver::resolver=debug"},
            progress=progress,
        )
        return read_pins(output.read_text()), log


def _end_of(day: datetime.date) -> str:
    """A bare date would mean the user's time zone, and another resolution in each."""
    return f"{day.isoformat()}T23:59:59Z"
