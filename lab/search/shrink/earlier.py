"""Rebuilds the job of an earlier result, so that it can be run again and recorded."""

from dataclasses import replace
from pathlib import Path

from lab.failures.failure import is_own_code
from lab.model.options import VARIABLE_NAME, RunOptions
from lab.model.repro import Repro, command_repro, read_repro
from lab.results.folder import open_run
from lab.results.record import PATCH_FILE, Result
from lab.support.errors import UsageError
from lab.support.secrets import HIDDEN


def job_of_result(folder: Path, options: RunOptions) -> tuple[Repro, RunOptions]:
    """The options that the user gives now override the recorded ones."""
    result = open_run(folder)
    request = result.request
    if request.command and HIDDEN in request.command:
        raise UsageError("That result's command had a secret, which was not stored. Give it again with --command.")
    stored = {name: value for name, value in request.variables.items() if VARIABLE_NAME.fullmatch(name)}
    if missing := [name for name, value in stored.items() if HIDDEN in value and name not in options.env.names]:
        raise UsageError(
            f"That run had a value for {missing[0]} that was not stored. Pass yours with --env {missing[0]}."
        )
    options = result.options_to_repeat(
        options,
        command=request.command,
        backend=result.backend,
        python=request.python,
        with_packages=request.with_packages,
        without=request.without,
        patch=folder / PATCH_FILE if request.patch else None,
        indexes=[index for index in request.indexes if HIDDEN not in index],
    )
    env = options.env.updated({name: value for name, value in stored.items() if name not in options.env.names})
    options = replace(options, env=env)
    return command_repro(request.command) if request.command else _script(folder, result), options


def _script(folder: Path, result: Result) -> Repro:
    """Prefer the unchanged original to the stored copy, since it may import the files beside it."""
    copy = read_repro(folder / result.request.script)
    for frame in result.failure.frames if result.failure else ():
        original = Path(frame.file)
        if is_own_code(frame) and original.name == copy.path.name and original.is_file():
            return read_repro(original) if original.read_bytes() == copy.content else copy
    return copy
