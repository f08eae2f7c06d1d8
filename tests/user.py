"""Drives the real `lab` command as a user would, in a folder of its own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.warm_start import can_start_warm, run_warm

LONGEST_COMMAND_SECONDS = 1200


@dataclass
class Answer:
    code: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert "Traceback" not in self.stderr, self.stderr

    @property
    def json(self):
        (line,) = self.stdout.splitlines()
        return json.loads(line)

    def __getitem__(self, key):
        assert key in self.json, self.stderr
        return self.json[key]

    def file(self, name):
        return (Path(self["path"]) / name).read_text()


class User:
    def __init__(self, folder, variables):
        self.folder = folder
        self.variables = variables

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def script(self, code, *, dependencies=(), lab="", expect="", name="case.py"):
        header = [f"dependencies = {json.dumps(list(dependencies))}", "[tool.lab]", *lab.splitlines()]
        header += ["[tool.lab.expect]", *expect.splitlines()] if expect else []
        lines = ["/// script", *header, "///"] if dependencies or lab or expect else []
        self.write(name, "".join(f"# {line}\n" for line in lines) + textwrap.dedent(code))
        return name

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "lab", *map(str, arguments)],
            cwd=self.folder,
            env={**self.variables, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=LONGEST_COMMAND_SECONDS)
        return Answer(process.returncode, stdout, stderr)

    def lab(self, *arguments, **variables):
        given = {**self.variables, **variables}
        if not can_start_warm(given):
            return self.finish(self.start(*arguments, **variables))
        return Answer(*run_warm(list(map(str, arguments)), self.folder, given, LONGEST_COMMAND_SECONDS))

    def run(self, *arguments, **variables):
        return self.lab("run", *arguments, "--json", **variables)

    def stored_runs(self):
        return sorted((self.folder / "results" / "runs").glob("[!.]*"))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def add_program(user, name, shell_code):
    user.write(f"bin/{name}", f"#!/bin/sh\n{shell_code}\n").chmod(0o755)


def need(condition, what):
    """Skip on a machine that lacks something. CI installs it, so there a skip would hide a fault."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
