"""Writes each environment's lock and Dockerfile from its description: `nox -s lock`."""

import sys

from lab.environments.dockerfile import environment_dockerfile
from lab.environments.interpreter import Interpreter
from lab.environments.pins import write_pins
from lab.environments.solver import Problem, solve
from lab.model.catalog import Environment, all_environments
from lab.support.progress import Progress

HEADING = "# Written by `nox -s lock` from environment.toml, for Linux on x86-64.\n"
# torch imports these if they are there. The lock keeps their versions fixed, so a search's probes can be forked.
IMPORTED_BY_TORCH = ("tqdm",)


def lock_text(environment: Environment) -> str:
    # Hashed requirements name no index, where uv.lock would record whichever mirror made it.
    problem = Problem((*environment.packages, *IMPORTED_BY_TORCH), environment.date)
    return HEADING + write_pins(solve(problem, Interpreter(sys.executable, environment.python), Progress(), set()))


if __name__ == "__main__":
    for each in all_environments():
        each.lock.write_text(lock_text(each))
        each.dockerfile.write_text(environment_dockerfile(each))
