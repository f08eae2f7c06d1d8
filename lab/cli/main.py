"""The `lab` command. Each subcommand imports what it needs when it is called, so that `--help` is quick."""

import io
import json
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from lab import __version__
from lab.cli import arguments
from lab.cli.known_secrets import known_secrets
from lab.model.options import RunOptions, SearchOptions
from lab.support.errors import INTERRUPTED, LabError, UsageError

app = typer.Typer(
    help="Reproduce CUDA crashes in exact environments, with or without a GPU.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"gpu-repro-lab {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
@arguments.run_options
def run(
    repro: Annotated[
        str | None, typer.Argument(metavar="REPRO", help="A name from `lab list`, or a script's path.")
    ] = None,
    *,
    options: RunOptions,
    as_json: arguments.Json = False,
) -> int:
    """Run a repro and give a verdict.

    Exits 0 for clean, 1 for reproduced, and 125 for untestable or other-failure.
    """
    from lab.cli.job_summary import add_to_job_summary
    from lab.cli.terminal import shown_progress
    from lab.model.repro import required_repro
    from lab.search.dispatch import run_as_asked

    found = required_repro(repro, options.command)
    with shown_progress() as progress:
        result = run_as_asked(found, options, progress)
    add_to_job_summary(result)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        from lab.cli.next_steps import Advisor
        from lab.cli.summaries import show_result

        show_result(result, Advisor(found, repro, options).after_run(result))
    return result.exit_code


@app.command()
@arguments.run_options
def shrink(
    source: Annotated[
        str | None, typer.Argument(metavar="REPRO|RESULT", help="A script, or the folder of an earlier run.")
    ] = None,
    *,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.py", help="The script to write. It must not exist.")
    ] = None,
    real_values: Annotated[
        bool, typer.Option("--real-values", help="Let the script hold the job's values, if it fails only with them.")
    ] = False,
    options: RunOptions,
    as_json: arguments.Json = False,
) -> int:
    """Turn a job that fails into a short script that fails in the same way.

    Exits 0 with a script, and 125 without.
    """
    from lab.cli.shrink import shrink_and_show

    return shrink_and_show(source, output, options, real_values, as_json)


@app.command()
@arguments.run_options
@arguments.search_options
def bisect(
    package: Annotated[str, typer.Argument(metavar="PKG", help="A package on the index, or `fla`.")],
    first: Annotated[str, typer.Argument(metavar="FROM", help="One end: a version, or `latest`.")],
    second: Annotated[str, typer.Argument(metavar="TO", help="The other end. Either may be the good one.")],
    *,
    repro: arguments.Repro = None,
    scan: Annotated[bool, typer.Option("--all", help="Probe every release, and report every change.")] = False,
    git: Annotated[
        str | None, typer.Option("--git", metavar="URL|PATH", help="Search commits; the ends are tags or commit ids.")
    ] = None,
    flaky: Annotated[bool, typer.Option("--flaky", help="For a failure that shows only in some runs.")] = False,
    options: RunOptions,
    search: SearchOptions,
    as_json: arguments.Json = False,
) -> int:
    """Find the release, or the commit, that broke or fixed it.

    Without --repro it searches with every repro that suspects PKG. Exits 125 if one of them gets no answer.
    """
    from lab.cli.next_steps import Advisor
    from lab.cli.search_view import shown_search
    from lab.cli.summaries import show_result
    from lab.model.repro import chosen_repro
    from lab.search.bisect import Question, bisect

    question = Question(package, (first, second), scan, git, flaky)
    script, code = chosen_repro(repro, options.command), 0
    with shown_search() as progress:
        for each, found in bisect(question, script, options, search, progress):
            with progress.paused():
                if as_json:
                    print(json.dumps(found.as_json()), flush=True)
                else:
                    show_result(found, Advisor(each, repro, options).after_bisection(found))
            code = code or found.exit_code
    return code


@app.command()
@arguments.run_options
@arguments.search_options
def blame(
    good: Annotated[str, typer.Argument(metavar="GOOD_LOCK", help="A `pip freeze`, a uv.lock or a lab result.")],
    bad: Annotated[str, typer.Argument(metavar="BAD_LOCK", help="The same, of the set-up that fails.")],
    *,
    repro: arguments.Repro = None,
    options: RunOptions,
    search: SearchOptions,
    as_json: arguments.Json = False,
) -> int:
    """It worked last week: find the fewest package changes that bring the failure on."""
    from lab.cli.summaries import search_and_show
    from lab.model.repro import required_repro
    from lab.search.blame import blame

    script = required_repro(repro, options.command)
    return search_and_show(partial(blame, (good, bad), script, options, search), as_json)


@app.command()
@arguments.run_options
@arguments.search_options
def matrix(
    axes: Annotated[list[str], typer.Argument(metavar="AXIS", help="PACKAGE==V1,V2 or env:NAME=A,B.")],
    *,
    repro: arguments.Repro = None,
    options: RunOptions,
    search: SearchOptions,
    as_json: arguments.Json = False,
) -> int:
    """Run every combination of some versions, and name the newest that is clean."""
    from lab.cli.summaries import search_and_show
    from lab.model.repro import required_repro
    from lab.search.matrix import matrix

    return search_and_show(partial(matrix, axes, required_repro(repro, options.command), options, search), as_json)


@app.command()
def pack(
    result: Annotated[Path | None, typer.Argument(metavar="RESULT", help="Its folder. Default: the latest.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="A .tar.gz, or a folder.")
    ] = None,
    add: Annotated[
        list[Path] | None, typer.Option("--add", metavar="FILE", help="Carry a file of your own, of up to 1 MB.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Pack a result for an issue: a redacted archive, and a comment to paste."""
    from lab.cli.sharing import pack_result

    pack_result(result, output, add or [], as_json)


@app.command()
def show(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="An archive, or a result's folder.")],
    as_json: arguments.Json = False,
) -> None:
    """Print a packed result. It runs nothing."""
    from lab.cli.sharing import show_stored

    show_stored(archive, as_json)


@app.command()
@arguments.run_options
def replay(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="From `lab pack`.")],
    *,
    trust: Annotated[bool, typer.Option("--trust", help="Let its code and packages run outside Docker.")] = False,
    options: RunOptions,
    as_json: arguments.Json = False,
) -> int:
    """Run a packed result again, in Docker, and say whether it agrees.

    Exits as the command that it replays.
    """
    from lab.cli.sharing import replay_archive

    return replay_archive(archive, options, trust, as_json)


@app.command("list")
def list_repros(as_json: arguments.Json = False) -> None:
    """Show the repros and environments that come with the lab."""
    from lab.cli.listing import show_list

    show_list(as_json)


@app.command()
def build(
    environment: Annotated[str | None, typer.Argument(metavar="ENVIRONMENT", help="Default: all of them.")] = None,
    backend: Annotated[
        str, typer.Option("--backend", metavar="auto|docker|venv", help="`auto` takes Docker when a daemon answers.")
    ] = "auto",
    as_json: arguments.Json = False,
) -> None:
    """Build environments ahead of time."""
    from lab.backends.build import build_environment, builder, environments_named
    from lab.cli.terminal import shown_progress

    environments = environments_named(environment)
    chosen = builder(backend)
    for each in environments:
        with shown_progress() as progress:
            image = build_environment(each, chosen, progress)
        facts = {"environment": each.name, "backend": chosen.name, "image": image}
        ready = f"{each.name} is ready for --backend {chosen.name}" + (f", as {image}" if image else "")
        print(json.dumps(facts) if as_json else ready)


@app.command()
def doctor(as_json: arguments.Json = False) -> int:
    """Show what this machine can do, and how to mend what it cannot.

    Exits 128 if something is broken; what is merely absent is no error.
    """
    from lab.cli.upkeep import show_diagnosis

    return show_diagnosis(as_json)


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the sizes, and free nothing.")] = False,
    as_json: arguments.Json = False,
) -> None:
    """Show what the caches and images take, and free it. Results are kept."""
    from lab.cli.upkeep import show_collection

    show_collection(dry_run, as_json)


@app.command()
@arguments.run_options
def triage(
    file: Annotated[str, typer.Argument(metavar="REPORT", help=arguments.REPORT_HELP)],
    *,
    fingerprint: Annotated[
        bool, typer.Option("--fingerprint", help="Work out versions by matching the stack against published releases.")
    ] = False,
    date: arguments.Date = None,
    run_it: Annotated[
        bool, typer.Option("--run", help="Run its code in Docker, look for the fix, and write a reply.")
    ] = False,
    trust: Annotated[bool, typer.Option("--trust", help="With --run, let its code run outside Docker.")] = False,
    options: RunOptions,
    as_json: arguments.Json = False,
) -> int:
    """Read a bug report: its first failure, its versions, and what to do next.

    With --run it takes the options of `lab run`, and exits as that does.
    """
    from lab.cli.triage import read_report, show_triage

    if not run_it and (given := [*options.as_words(), *(["--trust"] if trust else [])]):
        raise UsageError(f"{given[0]} goes with --run. Without it, nothing is run.")
    read = read_report(file, date.date() if date else None, fingerprint=fingerprint)
    if not run_it:
        show_triage(read, file, as_json)
        return 0
    from lab.cli.report_run import run_and_reply

    return run_and_reply(read, options, trust=trust, as_json=as_json)


@app.command()
def new(
    file: Annotated[str, typer.Argument(metavar="FILE.py", help="The script to write. It must not exist.")],
    report: Annotated[str | None, typer.Option("--from", metavar="REPORT", help=arguments.REPORT_HELP)] = None,
    date: arguments.Date = None,
    as_json: arguments.Json = False,
) -> None:
    """Write a repro from a report, or a template. Nothing is run."""
    from lab.cli.new import write_new

    write_new(file, report, as_json, date.date() if date else None)


def main() -> NoReturn:
    """Only a verdict may exit 0, 1 or 125: `git bisect run` would take anything else there for one."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    # A log may be in Chinese where the terminal is ASCII.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        with command.make_context("lab", sys.argv[1:]) as context:
            code = command.invoke(context) or 0
        sys.stdout.flush()
    except typer.Exit as stop:
        code = stop.exit_code
    except KeyboardInterrupt:
        code = _fail("Interrupted.", INTERRUPTED)
    except typer.TyperException as error:
        code = _fail(f"{error.format_message().rstrip('.')}. See `lab --help`.", UsageError.exit_code)
    except LabError as error:
        code = _fail(str(error), error.exit_code)
    except BrokenPipeError:
        code = LabError.exit_code
    except OSError as error:
        file = f": {error.filename}" if error.filename else ""
        code = _fail(f"{error.strerror or error}{file}", LabError.exit_code)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        code = _fail(f"This is a bug in gpu-repro-lab: {error!r}", LabError.exit_code)
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    message = known_secrets().hide(message)
    print(f"lab: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    return code
