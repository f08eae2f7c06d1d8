"""The options that every command which runs something shares, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Option

from lab.options import RunOptions, SearchOptions
from lab.vocabulary import BackendChoice, DeviceChoice, SanitizerChoice

Json = Annotated[bool, Option("--json", help="Print JSON, one object per line.")]
Repro = Annotated[str | None, Option("--repro", metavar="REPRO", help="A name from `lab list`, or a script's path.")]

Command = Callable[..., int]


def _option(name: str, kind: Any, default: object, flag: str, metavar: str | None, text: str) -> inspect.Parameter:
    annotation = Annotated[kind, Option(flag, metavar=metavar, help=text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _choices(literal: object) -> str:
    return "|".join(get_args(literal))


_RUN = (
    _option("command", str | None, None, "--command", "CMD", "A command line to run in place of a repro."),
    _option("with_packages", list[str], [], "--with", "P==V|FOLDER", "Add or replace a package, as of its own day."),
    _option("without", list[str], [], "--without", "P", "Leave a package out."),
    _option("patch", str | None, None, "--patch", "FILE", "Apply a unified diff to a copy of the installed package."),
    _option("backend", str, "auto", "--backend", _choices(BackendChoice), "Where it runs. `current` is your Python."),
    _option("python", str | None, None, "--python", "PATH", "The interpreter for --backend current, which it implies."),
    _option("device", str, "auto", "--device", _choices(DeviceChoice), "`auto` takes a GPU when there is one."),
    _option("env", list[str], [], "--env", "K=V|K", "Set a variable, or pass one through without storing its value."),
    _option("expect", str | None, None, "--expect", "KIND", "The kind of failure that is the bug."),
    _option("timeout", float | None, None, "--timeout", "SECONDS", "How long until a run counts as a hang."),
    _option("indexes", list[str], [], "--index", "URL", "A package index to search before your own."),
    _option("mounts", list[str], [], "--mount", "PATH", "In Docker, let it read this file or folder."),
    _option("network", bool, False, "--network", None, "In Docker, give it a network."),
    _option("no_launch_blocking", bool, False, "--no-launch-blocking", None, "Blocking launches can hide a race."),
    _option("sanitizer", str, "auto", "--sanitizer", "TOOL", f"For a GPU's second pass: {_choices(SanitizerChoice)}."),
)
_SEARCH = (
    _option("no_cache", bool, False, "--no-cache", None, "Run every probe, also where a verdict is stored."),
    _option("no_fork", bool, False, "--no-fork", None, "Start every probe afresh."),
    _option("jobs", int, 1, "--jobs", "N", "Run N probes side by side, each on its own GPUs."),
    _option("scheduler", str | None, None, "--scheduler", "ADDRESS", "Send the probes to a Dask cluster."),
)


def _gathering(name: str, shared: tuple[inspect.Parameter, ...], gather: Callable[..., object]) -> Any:
    """A decorator that shows typer the shared options, and gives the command their sum as `name`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> int:
            gathered = gather(**{parameter.name: values.pop(parameter.name) for parameter in shared})
            return command(**values, **{name: gathered})

        own = inspect.signature(command).parameters.values()
        parameters = [new for old in own for new in (shared if old.name == name else [old])]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


run_options: Callable[[Command], Command] = _gathering("options", _RUN, RunOptions.checked)
search_options: Callable[[Command], Command] = _gathering("search", _SEARCH, SearchOptions.checked)
