"""Compiles, on a spare core, what a script that is just starting will probably import. It runs none of it."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from .bytecode import JOURNAL, compile_unless_stored
from .slow_imports import SLOW_IMPORTS

# About as many modules as torch and transformers load together.
RECENT = 3000

_IMPORT = re.compile(rb"^(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*|.*))", re.MULTILINE)


def compile_ahead(folder: str) -> None:
    """Compile in reverse import order, so that this process and the script do not work on the same file."""
    os.nice(19)
    # Where Linux shares the cores equally among sessions, it is the session that needs the low priority.
    with suppress(OSError), open("/proc/self/autogroup", "w") as session:
        session.write("19")
    packages, paths = sysconfig.get_path("purelib"), []
    with suppress(FileNotFoundError), open(os.path.join(folder, JOURNAL)) as journal:
        paths = [os.path.join(packages, path) for path in journal.read().splitlines()[: -RECENT - 1 : -1]]
    likely = chain.from_iterable(_imported_by(root, packages) for root in SLOW_IMPORTS)
    for path in chain(dict.fromkeys(paths), likely):
        with suppress(OSError, SyntaxError, ValueError):
            compile_unless_stored(path, folder)


def _imported_by(root: str, packages: str) -> Iterator[str]:
    """The files that a module's unindented imports lead to."""
    waiting, seen = [root], set()
    while waiting:
        name = waiting.pop()
        stem = os.path.join(packages, *name.split("."))
        path = next(filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")), None)
        if path is None or name in seen:
            continue
        seen.add(name)
        yield path
        with open(path, "rb") as file:
            statements = [[part.decode("latin-1") for part in parts] for parts in _IMPORT.findall(file.read())]
        for plain, dots, origin, names in statements:
            here = os.path.relpath(path, packages).split("/")[: -len(dots)] if dots else []
            module = plain or ".".join(filter(None, [*here, origin]))
            waiting += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", names))]
