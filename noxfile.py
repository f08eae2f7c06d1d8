"""Each session is one command, and forwards the arguments after `--`."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml(Path(__file__).with_name("pyproject.toml"))


def install(session: nox.Session, *groups: str) -> None:
    session.install("--editable", ".", *nox.project.dependency_groups(PROJECT, *groups))


def add_repro_session(name: str) -> None:
    def repro(session: nox.Session) -> None:
        install(session)
        # Clean and reproduced are both answers.
        session.run("lab", "run", name, *session.posargs, success_codes=[0, 1])

    repro.__doc__ = f"Run repros/{name}.py."
    nox.session(name=f"repro-{name}")(repro)


for script in sorted(Path(__file__).with_name("repros").glob("*.py")):
    add_repro_session(script.stem)


def add_command_session(command: str, description: str) -> None:
    def call(session: nox.Session) -> None:
        install(session)
        session.run("lab", command, *session.posargs)

    call.__doc__ = description
    nox.session(name=command)(call)


add_command_session("bisect", "Find the release that broke or fixed it: `-- PKG FROM TO`.")
add_command_session("matrix", "Run every combination: `-- P==V1,V2 Q==V1,V2 --repro REPRO`.")
add_command_session("pack", "Pack the latest result, or the one named, for an issue.")
add_command_session("build", "Build environments ahead of time.")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Add `-- -m fast` for the fast ones alone."""
    install(session, "tests")
    session.run("pytest", "--numprocesses=2", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "lint")
    session.run("ruff", "check", *session.posargs)
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def results(session: nox.Session) -> None:
    """Write the pages of results/ from real runs."""
    install(session)
    session.run("python", "tools/results/pages.py", *session.posargs)


@nox.session
def lock(session: nox.Session) -> None:
    """Write each environment's lock and Dockerfile from its description."""
    install(session)
    session.run("python", "-m", "lab.environments.locking")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Run one file of benchmarks/, such as `-- startup`."""
    name, *arguments = session.posargs or ["startup"]
    if name == "agreement":
        run_agreement(session, arguments)
    else:
        install(session)
        session.run("python", f"benchmarks/{name}.py", *arguments)


def run_agreement(session: nox.Session, arguments: list[str]) -> None:
    """It must work offline, and `python` must stay the user's own, so it runs outside the session where it can."""
    python = sys.executable
    if not any(distributions(name=PROJECT["project"]["name"])):
        install(session)
        python = f"{session.bin}/python"
    if code := subprocess.call([python, "benchmarks/agreement.py", *arguments]):
        # nox would turn any failure into exit code 1, and 125 means that nothing could be compared.
        sys.exit(code)
