"""Shares compiled bytecode among environments. Compiling is more than half of a first run in a new one.

An entry is found by the hash of its source, so it is never used for another version of the file.
"""

from __future__ import annotations

import _imp
import fcntl
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, source_hash
from io import BufferedReader
from types import CodeType

from ..reporting.own_errors import forwards_a_call

# This lists the files that scripts had to compile. The next probe will probably need its own versions of them.
JOURNAL = "compiled.txt"


def share_bytecode(folder: str) -> None:
    own_code = SourceFileLoader.get_code

    @forwards_a_call
    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        # A subclass may rewrite the source.
        is_installed = type(loader) is SourceFileLoader and "/site-packages/" in loader.path
        if is_installed and not os.path.exists(cache_from_source(loader.path)) and not _warnings_are_errors():
            with suppress(SyntaxError):
                return _shared_code(loader.path, folder)
        return own_code(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def compile_unless_stored(path: str, folder: str) -> None:
    """Compile a file before any script imports it."""
    with open(path, "rb") as file:
        source = file.read()
    if not os.path.exists(entry := _entry_of(source, folder)):
        _compile_and_store(source, path, entry)


def _shared_code(path: str, folder: str) -> CodeType:
    with open(path, "rb") as file:
        source = file.read()
        entry = _entry_of(source, folder)
        if code := _stored(entry, path):
            return code
        with suppress(OSError), open(os.path.join(folder, JOURNAL), "a") as journal:
            journal.write(path.rpartition("/site-packages/")[2] + "\n")
        # Processes that import torch at the same moment would each compile all of it.
        with _locked(file):
            return _stored(entry, path) or _compile_and_store(source, path, entry)


def _entry_of(source: bytes, folder: str) -> str:
    return os.path.join(folder, f"{source_hash(source).hex()}-{len(source)}-{sys.flags.optimize}")


def _stored(entry: str, path: str) -> CodeType | None:
    with suppress(OSError, EOFError, ValueError), open(entry, "rb") as file:
        code: CodeType = marshal.loads(file.read())
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code
    return None


@forwards_a_call
def _compile_and_store(source: bytes, path: str, entry: str) -> CodeType:
    code = compile(source, path, "exec", dont_inherit=True)
    with suppress(OSError):
        with open(f"{entry}.{os.getpid()}", "xb") as partial:
            partial.write(marshal.dumps(code))
        os.replace(partial.name, entry)
    return code


@contextmanager
def _locked(file: BufferedReader) -> Iterator[None]:
    """The lock only saves time, so a filesystem that has none will do."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        # Closing would not release it if another thread has forked meanwhile.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _warnings_are_errors() -> bool:
    """If they are, compiling can fail, so it must not be skipped."""
    return any(
        action == "error" and (issubclass(SyntaxWarning, category) or issubclass(DeprecationWarning, category))
        for action, _, category, _, _ in warnings.filters
    )
