import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lab

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["qwen35-fa"], "Did you mean qwen35-fa2?"),
        (["missing/case.py"], "There is no file missing/case.py"),
        (["."], "is not a file"),
        ([], "Name a repro"),
        (["case.py", "--wiht", "a==1"], "--with"),
        (["case.py", "--backend", "vnev"], "Did you mean venv?"),
        (["case.py", "--expect", "hung"], "Did you mean hang?"),
        (["case.py", "--timeout", "-1"], "above 0"),
        (["case.py", "--timeout", "soon"], "--timeout"),
        (["case.py", "--with", "toy=1"], "PACKAGE==VERSION"),
        (["case.py", "--with", "./nowhere"], "There is no folder"),
        (["case.py", "--with", "toy==1", "--with", "toy==2"], "twice"),
        (["case.py", "--with", "toy==1", "--without", "toy"], "both"),
        (["case.py", "--without", "toy==1"], "name alone"),
        (["case.py", "--env", "NOT_SET_ANYWHERE"], "is not set"),
        (["case.py", "--env", "LAB_DEVICE=cuda"], "--device"),
        (["case.py", "--python", "nowhere/python"], "There is no nowhere/python"),
        (["case.py", "--python", "/bin/true"], "not a Python interpreter"),
        (["case.py", "--python", "python", "--backend", "venv"], "--backend current"),
        (["typo.py"], "Did you mean cu128-torch2.10?"),
    ],
)
def test_bad_usage_gets_one_message_and_no_result(user, arguments, words):
    user.script("pass")
    user.script("pass", lab='environment = "cu128-torch210"', name="typo.py")
    answer = user.run(*arguments)
    assert answer.code == 129
    assert words in answer["error"]
    assert answer.stderr == f"lab: {answer['error']}\n"
    assert user.stored_runs() == []


@pytest.mark.parametrize("obstacle", ["results", "../cache"])
def test_a_folder_that_cannot_be_written_is_a_fault(user, obstacle):
    user.write(obstacle, "a file where a folder must go")
    assert user.run(user.script("pass")).code == 128


def test_the_summary_says_what_where_and_what_next(user, index):
    index.add("toy", "1.0", "def go(): raise ValueError('[bold]7 \\x1b[2J of 3')")
    answer = user.lab("run", user.script("import toy\ntoy.go()", dependencies=["toy"]))
    lines = answer.stdout.splitlines()
    assert lines[0] == "reproduced: ValueError: [bold]7  of 3"
    assert "  where     toy/__init__.py:2 in go" in lines
    assert "            case.py:6" in lines
    assert "cpu, venv backend" in answer.stdout
    assert "Installing 1 package" in answer.stderr
    assert lines[-1].startswith("  next      lab ")


def test_list_shows_repros_and_environments(user):
    assert all(name in user.lab("list").stdout for name in ("qwen35-fa2", "cu129-torch2.10"))
    assert "qwen35-fa2" in [json.loads(line)["repro"] for line in user.lab("list", "--json").stdout.splitlines()]


@pytest.mark.parametrize(("command", "unloaded"), [("--help", "pydantic"), ("list", "requests")])
def test_quick_commands_load_nothing_heavy(command, unloaded):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "lab", command], capture_output=True, text=True)
    assert done.returncode == 0
    assert f" {unloaded}\n" not in done.stderr


def test_a_result_folder_holds_the_run_and_opens_again(user, index):
    index.add("toy", "1.0")
    answer = user.run(user.script("import sys; print('out'); print('err', file=sys.stderr)", dependencies=["toy"]))
    assert answer.file("case.py") == (user.folder / "case.py").read_text()
    assert (answer.file("run/stdout.log"), answer.file("run/stderr.log")) == ("out\n", "err\n")
    assert answer["machine"]["cores"] >= 1
    assert lab.read_result(answer["path"]) == answer.json


def test_the_python_api_takes_every_option_of_the_command_line(user):
    flags = set(re.findall(r"^  (--[\w-]+)", user.lab("run", "--help").stdout, re.MULTILINE)) - {"--json"}
    assert len(flags) == len(inspect.signature(lab.run).parameters.keys() - {"repro"}) >= 15
    with pytest.raises(TypeError, match="Did you mean indexes"):
        lab.run("case.py", index=[])


def test_the_python_api_runs_and_raises(user, monkeypatch):
    monkeypatch.chdir(user.folder)
    assert lab.run(user.script("assert False"), python=sys.executable, device="cpu")["verdict"] == "reproduced"
    with pytest.raises(lab.LabError) as raised:
        lab.run("nothing-by-this-name")
    assert raised.value.exit_code == 129


@pytest.mark.parametrize("folder", sorted(STORED.glob("run-*")), ids=lambda f: f.name)
def test_a_result_of_every_stored_format_opens_whole(folder):
    stored = json.loads((folder / "result.json").read_text())
    assert contains(lab.read_result(folder), stored)


def contains(opened, stored):
    if isinstance(stored, dict):
        return all(contains(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(contains, opened, stored))
    return opened == stored


@pytest.mark.parametrize(
    ("content", "words"), [('{"format": 99}', "newer"), ('{"format": 1}', "damaged"), ("{", "damaged")]
)
def test_a_result_that_cannot_be_opened_says_why(tmp_path, content, words):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(lab.LabError, match=words):
        lab.read_result(tmp_path)
