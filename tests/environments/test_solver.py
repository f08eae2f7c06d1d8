"""The resolver works from uv's cache only where the index would give the same answer."""

import datetime
import platform
import sys

import pytest

from lab.environments.interpreter import Interpreter
from lab.environments.solver import Problem, solve
from lab.support.progress import Progress

pytestmark = pytest.mark.slow


@pytest.fixture
def version_of(user, monkeypatch):
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)

    def resolve(package, month, fetched):
        problem = Problem((package,), datetime.date(2024, month, 15))
        pins = solve(problem, Interpreter(sys.executable, platform.python_version()), Progress(), fetched)
        return pins[package].version

    return resolve


def test_a_page_is_downloaded_once_in_a_command(index, version_of):
    index.add("toy", "1.0")
    fetched = set()
    assert [version_of("toy", month, fetched) for month in (1, 2, 3)] == ["1.0"] * 3
    assert index.requests.count("/simple/toy/") == 1


def test_a_release_that_is_not_cached_is_not_passed_over(index, version_of):
    index.add("toy", "1.0")
    index.add("toy", "2.0", day="2024-02-01")
    fetched = set()
    assert [version_of("toy", month, fetched) for month in (1, 2)] == ["1.0", "2.0"]


def test_a_page_that_an_earlier_command_cached_is_downloaded_again(index, version_of):
    index.add("toy", "1.0")
    index.add("other", "1.0")
    assert version_of("toy", 2, set()) == "1.0"
    index.add("toy", "2.0", day="2024-02-01")
    fetched = set()
    assert [version_of(package, 2, fetched) for package in ("other", "toy")] == ["1.0", "2.0"]
