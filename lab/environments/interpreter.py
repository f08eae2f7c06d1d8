"""Finds the Python that an environment is built on."""

import json
import os
import platform
import subprocess
import sys
import time
from dataclasses import asdict, dataclass

from packaging.specifiers import SpecifierSet

from lab.environments.uv import run_uv
from lab.environments.wanted import Wanted
from lab.support.cache import content_key, only_builder, recall, remember
from lab.support.errors import CannotTest, MachineFault, UsageError
from lab.support.progress import Progress

OLDEST_PYTHON = SpecifierSet(">=3.9", prereleases=True)
# Looking for a Python that is not there takes seconds, so the answer is kept for this long.
RETRY_SECONDS = 24 * 3600
# A search asks several times for each probe. Within this time, not even uv's own Pythons are checked again.
SAME_SEARCH_SECONDS = 60
_absent_until: dict[str, float] = {}

_DESCRIBE = "import json, sys; print(json.dumps([sys.executable, '%d.%d.%d' % sys.version_info[:3]]))"


@dataclass(frozen=True)
class Interpreter:
    """A Python on this machine."""

    path: str
    version: str


def describe_interpreter(command: str) -> Interpreter:
    """Ask the interpreter itself: the command may be a shim that needs the user's variables."""
    try:
        answer = subprocess.run(
            [command, "-E", "-B", "-c", _DESCRIBE], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        path, version = json.loads(answer.stdout.splitlines()[-1])
    except FileNotFoundError:
        raise UsageError(f"There is no {command}. Name an interpreter with --python.") from None
    except (OSError, ValueError, TypeError, IndexError, subprocess.TimeoutExpired):
        raise UsageError(f"{command} is not a Python interpreter.") from None
    if version not in OLDEST_PYTHON:
        raise UsageError(f"{command} is Python {version}; the lab needs {OLDEST_PYTHON} to run a script.")
    return Interpreter(path, version)


def interpreter_for(wanted: Wanted, progress: Progress) -> Interpreter:
    """The environment's own Python if it can be had, else the lab's, else any that the script accepts."""
    accepted = wanted.requires_python & OLDEST_PYTHON
    own = Interpreter(os.path.realpath(sys.executable), platform.python_version())
    named = (
        _find(wanted.python, progress) if wanted.python and not own.version.startswith(f"{wanted.python}.") else None
    )
    for candidate in (named, own):
        if candidate and candidate.version in accepted:
            return candidate
    if found := _find(str(accepted), progress):
        return found
    raise CannotTest(f"the script needs Python {wanted.requires_python}, which uv can neither find nor download")


def _find(request: str, progress: Progress) -> Interpreter | None:
    key = content_key(request)
    with only_builder("interpreters", key, Progress()):
        if time.monotonic() < _absent_until.get(request, 0):
            return None
        found = _look_for(request, key, progress)
        if found is None:
            _absent_until[request] = time.monotonic() + SAME_SEARCH_SECONDS
        return found


def _look_for(request: str, key: str, progress: Progress) -> Interpreter | None:
    known = recall("interpreters", key)
    if known and os.path.exists(known["path"]):
        return Interpreter(**known)
    if known == {}:
        # This check is quick, and it sees what `uv python install` has added since.
        return _ask_uv(request, "--managed-python")
    progress.stage(f"Looking for Python {request}")
    found = _ask_uv(request) or _download(request)
    remember("interpreters", key, asdict(found) if found else {}, seconds=RETRY_SECONDS)
    return found


def _ask_uv(request: str, *flags: str) -> Interpreter | None:
    try:
        path = run_uv("python", "find", "--system", *flags, request, progress=Progress()).strip()
    except MachineFault:
        return None
    return describe_interpreter(path)


def _download(request: str) -> Interpreter | None:
    try:
        # Behind a firewall, retries would only add seconds to a sure failure.
        run_uv("python", "install", "--no-bin", request, progress=Progress(), variables={"UV_HTTP_RETRIES": "0"})
    except MachineFault:
        return None
    return _ask_uv(request, "--managed-python")
