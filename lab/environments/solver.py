"""One call of uv's resolver."""

import datetime
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lab.environments.compiled import resolving_settings
from lab.environments.interpreter import Interpreter
from lab.environments.pins import Pins, read_pins, write_pins
from lab.environments.uv import run_uv
from lab.environments.uv_table import UvTable
from lab.support.progress import Progress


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


def solve(problem: Problem, python: Interpreter, progress: Progress) -> Pins:
    if not problem.requirements:
        return {}
    arguments = [f"--only-binary={name}" for name in sorted(problem.wheels_only)]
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
        run_uv(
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
        return read_pins(output.read_text())


def _end_of(day: datetime.date) -> str:
    """A bare date would mean the user's time zone, and another resolution in each."""
    return f"{day.isoformat()}T23:59:59Z"
