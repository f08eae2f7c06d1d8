"""A report whose repro is a file of its package's repository runs in a checkout of that release."""

import os
import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
from uv import find_uv_bin

from lab.environments.compiled import GITHUB
from lab.results.archive import open_archive
from tests.repository import Repository

pytestmark = [pytest.mark.slow, pytest.mark.long]

ADDRESS = "https://github.com/huggingface/peft/issues/1"
BROKEN, MENDED = "def go(n):\n    if n == 2:\n        raise KeyError('lost')", "def go(n):\n    pass"
TESTS = """
import pytest
from tests.helpers import size_of

import peft

@pytest.mark.parametrize("name", ["one", "two"])
def test_go(name):
    open("written.txt", "w").close()
    peft.go(size_of(name))

def test_other():
    raise KeyError("lost")

def test_result():
    assert peft.go(1) == 1
"""
FILES = {
    # The repository's own source is never the one that runs, and its settings name a plugin that is not there.
    "peft/__init__.py": "raise SystemExit('this hides the release under test')",
    "pytest.ini": "[pytest]\naddopts = --cov",
    "tests/__init__.py": "",
    "tests/layers/__init__.py": "",
    "tests/layers/test_going.py": TESTS,
    "tests/helpers.py": "import einops\ndef size_of(name):\n    return int(open(f'tests/data/{name}').read())",
    "tests/data/one": "1",
    "tests/data/two": "2",
    "examples/go_twice.py": "import sys, peft\npeft.go(int(sys.argv[1]))",
    "examples/train.py": "import peft\npeft.go(2)",
}
FAILED = "FAILED tests/layers/test_going.py::test_go[two] - KeyError: 'lost'"


@pytest.fixture
def github(user, index, tmp_path):
    """The repository of peft, whose release 1.0 has a bug that 2.0 mends."""
    helpers = ["pluggy", "iniconfig", "packaging", "pygments"]
    for name in ("pytest", *helpers):
        installed = distribution(name)
        files = {str(each): each.read_text() for each in installed.files if each.suffix == ".py"}
        index.add(name, installed.version, files=files, requires=helpers if name == "pytest" else ())
    index.add("einops", "1.0")
    index.add("peft", "1.0", BROKEN, day="2024-02-01")
    index.add("peft", "2.0", MENDED, day="2024-06-01")
    user.variables["LAB_GITHUB_URL"] = (tmp_path / "github").as_uri()
    return Repository(tmp_path / "github/huggingface/peft", FILES)


def answer_to(user, report):
    user.write("report.txt", report)
    return user.lab("triage", "report.txt", "--run", "--trust", "--json")


@pytest.mark.parametrize(
    "report",
    [
        f"{ADDRESS}\npeft 1.0\n`pytest -n 8 tests/layers/test_going.py`\n{FAILED}",
        f"peft 1.0\n{FAILED}",
        f"{ADDRESS}\nOpened on 2024-03-01\n`pytest -k two test_going.py`\nKeyError: 'lost'",
        f"{ADDRESS}\npeft 1.0\n`python /home/me/peft/examples/go_twice.py 2`\nKeyError: 'lost'",
    ],
    ids=["the failed test alone", "no command and no address", "a bare name and a day", "a script"],
)
def test_the_file_runs_as_the_release_has_it_and_the_fix_is_found(user, github, report):
    github.git("tag", "v1.0")
    answer = answer_to(user, report)
    assert answer["verdict"] == "reproduced", answer["reason"]
    assert [search["pin"] for search in answer["searches"]] == ["peft==2.0"]
    assert ".py as peft 1.0 has it." in answer["reply"]
    assert "lab-checkout" not in answer["reply"]
    assert not list(user.folder.parent.rglob("written.txt"))


def test_a_test_that_is_newer_than_the_stated_release_comes_from_the_next(user, index, github):
    index.add("peft", "0.9", MENDED, day="2024-01-15")
    github.git("tag", "v1.0")
    github.commit("Before the test", {"tests/layers/test_going.py": "def test_other(): pass"})
    github.git("tag", "v0.9")
    answer = answer_to(user, f"{ADDRESS}\npeft 0.9\n{FAILED}")
    assert (answer["verdict"], answer["run"]["packages"]["peft"]) == ("reproduced", "1.0")


def test_a_bug_that_is_newer_than_the_stated_release_is_found_in_the_next(user, index, github):
    index.add("peft", "0.9", MENDED, day="2024-01-15")
    github.git("tag", "v1.0")
    github.git("tag", "v0.9")
    answer = answer_to(user, f"{ADDRESS}\npeft 0.9\n{FAILED}")
    assert (answer["verdict"], answer["run"]["packages"]["peft"]) == ("reproduced", "1.0")


def test_the_tests_own_assertion_counts_if_the_report_shows_no_error(user, github):
    github.git("tag", "v1.0")
    answer = answer_to(user, f"{ADDRESS}\npeft 1.0\n`pytest tests/layers/test_going.py::test_result`")
    assert answer["verdict"] == "reproduced", answer["reason"]
    assert "at tests/layers/test_going.py:" in answer["reply"]


def test_a_case_that_the_release_lacks_is_no_answer(user, github):
    github.git("tag", "v1.0")
    answer = answer_to(user, f"{ADDRESS}\npeft 1.0\n{FAILED.replace('two', 'three')}")
    assert answer["verdict"] == "untestable", answer["reason"]


def test_without_the_repository_the_source_archive_is_taken(user, index, github):
    index.add_source("peft", "1.0", "", day="2024-02-01", files=FILES)
    assert answer_to(user, f"{ADDRESS}\npeft 1.0\n{FAILED}")["verdict"] == "reproduced"


@pytest.mark.parametrize("has_an_archive", [False, True])
def test_a_repository_that_cannot_be_had_is_not_the_reporters_omission(user, index, github, has_an_archive):
    if has_an_archive:
        index.add_source("peft", "1.0", "", day="2024-02-01")
    answer = answer_to(user, f"{ADDRESS}\npeft 1.0\n{FAILED}")
    assert answer["verdict"] == "untestable"
    assert "git could not get the repository of peft" in answer["reason"]
    assert "contents of" not in answer["reply"]


def test_the_reporters_own_script_is_asked_for_and_not_taken_from_the_repository(user, github):
    github.git("tag", "v1.0")
    answer = answer_to(user, f"{ADDRESS}\npeft 1.0\n`python train.py`\nKeyError: 'lost'")
    assert (answer["verdict"], answer["run"]) == ("untestable", None)
    assert "- the contents of `train.py`" in answer["reply"]


def test_a_draft_runs_and_replays_from_any_folder(user, github):
    github.git("tag", "v1.0")
    user.write("report.txt", f"{ADDRESS}\npeft 1.0\n{FAILED}")
    assert user.lab("new", "case.py", "--from", "report.txt").code == 0
    assert '# checkout = "peft==1.0"' in (user.folder / "case.py").read_text()
    assert user.run("case.py")["verdict"] == "reproduced"
    archive = user.lab("pack", "--json")["path"]
    assert user.lab("gc").code == 0
    assert user.lab("replay", archive, "--trust", "--json")["verdict"] == "reproduced"


def test_the_archives_readme_gets_the_repository_without_the_lab(user, github):
    github.git("tag", "1.0")
    run = answer_to(user, f"{ADDRESS}\npeft 1.0\n{FAILED}")["run"]["path"]
    user.write("conftest.py", "def pytest_terminal_summary(terminalreporter): terminalreporter.line('added file ran')")
    files = open_archive(Path(user.lab("pack", run, "--add", "conftest.py", "--json")["path"])).files
    for name, content in files.items():
        user.write(f"opened/{name}", content.decode())
    (commands,) = re.findall(r"```bash\n(.*?)```", files["README.md"].decode(), re.DOTALL)
    commands = commands.replace(GITHUB, user.variables["LAB_GITHUB_URL"])
    variables = user.variables | {"PATH": f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", commands], cwd=user.folder / "opened", env=variables, capture_output=True)
    assert FAILED.partition(" - ")[0].encode() in done.stdout, done.stdout + done.stderr
    assert b"KeyError: 'lost'" in done.stdout
    assert b"added file ran" in done.stdout


@pytest.mark.parametrize("release", ["einops==1.0", "peft>=1.0", "../../peft==1.0"])
def test_a_header_can_name_only_a_release_of_a_known_repository(user, release):
    answer = user.lab("run", user.script("pass", lab=f'checkout = "{release}"'))
    assert answer.code == 129
    assert "checkout" in answer.stderr
