"""Runs the `lab` command in a process that is forked from one which has already imported it.

Importing takes longer than most commands on hand-made wheels do, and the tests run a thousand of them.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "lab.cli.main",
        "lab.cli.next_steps",
        "lab.cli.summaries",
        "lab.environments.dating",
        "lab.search.bisect",
        "lab.sharing.pack",
        "lab.sharing.replay",
        __name__,
    ]
)


def can_start_warm(variables):
    """Python reads some variables only as it starts."""

    def read_at_start(given):
        return {name: value for name, value in given.items() if name.startswith(("PYTHON", "LANG", "LC_"))}

    return read_at_start(variables) == read_at_start(os.environ)


def run_warm(arguments, folder, variables, timeout):
    """The exit code, the standard output and the standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch, "stdout"), Path(scratch, "stderr")]
        process = _CONTEXT.Process(target=_become_the_lab, args=(arguments, folder, variables, logs))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"lab {' '.join(arguments)} is still running"
            return process.exitcode, *(log.read_text() for log in logs)
        finally:
            process.kill()


def _become_the_lab(arguments, folder, variables, logs):
    from lab.cli.main import main

    for stream, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["lab", *arguments]
    main()
