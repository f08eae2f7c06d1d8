"""The `where` and `next` lines of a summary. Every suggested command is run."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.search.test_bisect import BUG, FINE, publish

pytestmark = [pytest.mark.slow, pytest.mark.long]


def rows(answer, label):
    block = re.search(rf"^  {label} +(.*(?:\n {{12}}.*)*)", answer.stdout, re.MULTILINE)
    return [line.strip() for line in block[1].splitlines()] if block else []


def follow(user, answer, **variables):
    """Runs each suggested command, and returns what it printed or showed."""
    printed = []
    for step in rows(answer, "next"):
        program, *arguments = shlex.split(step, comments=True)
        if program == "less":
            printed.append(Path(user.folder, *arguments).read_text())
        else:
            done = user.lab(*arguments, **variables)
            assert done.code not in (128, 129), (step, done.stderr)
            printed.append(done.stdout)
    return printed


def test_the_search_is_of_the_package_at_fault_and_keeps_the_options(user, index):
    index.add("einops", "1.0")
    index.add("extra", "1.0")
    for number, code in ((1, BUG), (2, FINE)):
        index.add("fla-core", f"{number}.0", files={"fla/__init__.py": f"__version__ = '1'\n{code}"})
        index.add("flash-linear-attention", f"{number}.0", requires=[f"fla-core=={number}.0"])
    code = "import os, extra, fla; os.environ['A'], os.environ['B'], os.environ['MY_TOKEN']; fla.work()"
    script = user.script(code, dependencies=["einops"], name="my case.py")
    options = (
        "--with",
        "fla==1.0",
        "--with",
        "extra",
        "--env",
        "A=it's",
        "--env",
        "B",
        "--env",
        "MY_TOKEN=my own words",
    )
    shell = {"B": "1", "MY_TOKEN": "my own words"}
    answer = user.lab("run", script, *options, **shell)
    assert "my own words" not in answer.stdout
    assert follow(user, answer, **shell)[0].startswith("changed: Fixed between fla 1.0 and 2.0.")


def test_one_member_of_a_group_is_searched_alone(user, index):
    for number, code in ((1, BUG), (2, FINE)):
        index.add("fla-core", f"{number}.0", files={"fla/__init__.py": f"__version__ = '1'\n{code}"})
    answer = user.lab("run", user.script("import fla; fla.work()", dependencies=["fla-core==1.0"]))
    assert follow(user, answer)[0].startswith("changed: Fixed between fla-core 1.0 and 2.0.")


def test_where_the_newest_release_fails_the_search_looks_back(user, index):
    publish(index, "vvx")
    answer = user.lab("run", user.script("import toy; toy.work()", dependencies=["toy"]))
    assert follow(user, answer)[0].startswith("changed: Broke between toy 2.0 and 3.0.")


@pytest.mark.parametrize("bug", ["[][1]", "assert 1 == 2, 'list index'", "toy.call(lambda: [][1])"])
def test_no_search_is_offered_for_a_bug_in_the_users_own_code(user, index, bug):
    for version in ("1.0", "2.0"):
        index.add("toy", version, "def call(function): function()")
    answer = user.lab("run", user.script(f"import toy\n{bug}", dependencies=["toy==1.0"]))
    assert [step.split()[0] for step in rows(answer, "next")] == ["less"]
    assert "list index" in follow(user, answer)[0]


@pytest.mark.parametrize("history", ["xx", "vv", "v?", "vx"])
def test_every_step_after_a_search_runs(user, index, history):
    publish(index, history)
    answer = user.lab(
        "bisect", "toy", "1.0", "2.0", "--repro", user.script("import toy; toy.work()"), "--timeout", "50"
    )
    assert all("--timeout 50" in step for step in rows(answer, "next") if "pack" not in step)
    assert len(follow(user, answer)) == (history != "xx")


def test_a_test_suites_summary_shows_the_test_its_log_and_every_failure(user):
    user.write(
        "test_it.py", "import sys\nprint('a warning', file=sys.__stderr__)\ndef test_a(): [][1]\ndef test_b(): 1 / 0"
    )
    arguments = ("--python", sys.executable, "--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
    answer = user.lab("run", "--command", "pytest -s test_it.py", *arguments)
    assert rows(answer, "where") == ["test_it.py:3 in test_a"]
    assert rows(answer, "also") == ["exception in test_it.py::test_b: ZeroDivisionError: division by zero"]
    assert "list index out of range" in follow(user, answer)[0]


def test_where_shows_the_models_frame_above_its_packages_helper(user, index):
    files = {
        "toy/__init__.py": "from .models.gpt import forward",
        "toy/attention.py": "def attend(): 1 / 0",
        "toy/models/gpt.py": "from ..attention import attend\ndef forward(): attend()",
    }
    index.add("toy", "1.0", files=files)
    answer = user.lab("run", user.script("import toy; toy.forward()", dependencies=["toy"]))
    assert rows(answer, "where") == ["toy/attention.py:1 in attend", "toy/models/gpt.py:2 in forward", "case.py:5"]
