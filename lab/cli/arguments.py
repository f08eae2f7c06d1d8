"""Shows typer the options that `lab.model.options` declares."""

import datetime
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from lab.model.options import Option, Options, RunOptions, SearchOptions

Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
Repro = Annotated[
    str | None, typer.Option("--repro", metavar="REPRO", help="A name from `lab list`, or a script's path.")
]
Date = Annotated[
    datetime.datetime | None,
    typer.Option("--date", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The report's day, if its text has none."),
]
REPORT_HELP = "A saved issue, a log, or a GitHub issue's address; - is standard input."

Command = Callable[..., int]


def _parameter(name: str, option: Option) -> inspect.Parameter:
    annotation = Annotated[option.type, typer.Option(option.flag, metavar=option.metavar, help=option.help)]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)


def _taking(name: str, options: type[Options]) -> Callable[[Command], Command]:
    """A decorator that gives a command a flag for each option, and passes them to it together as `name`."""
    flags = [_parameter(*declared) for declared in options.declared().items()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> int:
            checked = options.checked(**{flag.name: values.pop(flag.name) for flag in flags})
            return command(**values, **{name: checked})

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            parameters += flags if own.name == name else [own]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


run_options = _taking("options", RunOptions)
search_options = _taking("search", SearchOptions)
