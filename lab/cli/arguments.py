"""The options that every command which runs something shares."""

from typing import Annotated, get_args

from typer import Option

from lab.vocabulary import BackendChoice, DeviceChoice, SanitizerChoice

With = Annotated[
    list[str] | None,
    Option("--with", metavar="P==V|FOLDER", help="Add or replace a package, with the dependencies of its day."),
]
Without = Annotated[list[str] | None, Option("--without", metavar="P", help="Leave a package out.")]
Backend = Annotated[
    str,
    Option(
        "--backend",
        metavar="|".join(get_args(BackendChoice)),
        help="Where the script runs. `current` is your own Python as it is.",
    ),
]
Python = Annotated[
    str | None,
    Option("--python", metavar="PATH", help="The interpreter for --backend current, which it implies."),
]
Device = Annotated[
    str,
    Option("--device", metavar="|".join(get_args(DeviceChoice)), help="`auto` takes a GPU when there is one."),
]
Env = Annotated[
    list[str] | None,
    Option("--env", metavar="K=V|K", help="Set a variable, or pass one through without storing its value."),
]
Expect = Annotated[str | None, Option("--expect", metavar="KIND", help="The kind of failure that is the bug.")]
Timeout = Annotated[float | None, Option("--timeout", metavar="SECONDS", help="How long until a run counts as a hang.")]
Sanitizer = Annotated[
    str,
    Option(
        "--sanitizer",
        metavar="TOOL",
        help=f"compute-sanitizer's tool for the second pass on a GPU: {', '.join(get_args(SanitizerChoice))}.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object per line.")]
