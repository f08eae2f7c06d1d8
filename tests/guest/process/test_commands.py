"""`--command`, in this Python, which has pytest."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# As torchrun does: a process for each rank, and an error of its own when one has failed.
LAUNCHER = """
    import os, subprocess, sys
    ranks = [subprocess.Popen([sys.executable, "job.py"], env={**os.environ, "RANK": str(rank)}) for rank in (0, 1)]
    if any([rank.wait() for rank in ranks]):
        raise RuntimeError("a child failed")
"""


def run(user, command, *more):
    return user.run(
        "--command", command, "--python", sys.executable, "--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", *more
    )


@pytest.mark.parametrize(
    ("test", "options", "verdict", "words"),
    [
        ("def test_a(): pass", "", "clean", "ran to its end"),
        ("def test_a(): assert 1 == 2", "| cat", "reproduced", "AssertionError: assert 1 == 2"),
        ("def test_a(): {}['k']\ndef test_b(): 1 / 0", "-p xdist.plugin -n1", "reproduced", "KeyError: 'k'"),
        ("def test_a(): import ctypes; ctypes.string_at(0)", "", "reproduced", "Segmentation fault"),
        ("import pytest\ndef test_a(): pytest.skip()", "", "untestable", "skipped them all"),
        ("def test_a(): pass", "-k nothing || true", "untestable", "collected no test"),
        ("def test_a(): pass", "--no-such-flag", "untestable", "stopped before"),
        ("import not_there", "", "untestable", "an import failed: ModuleNotFoundError"),
    ],
)
def test_pytest(user, test, options, verdict, words):
    user.write("test_it.py", test)
    answer = run(user, f"pytest test_it.py {options}")
    assert (answer["verdict"], answer["backend"]) == (verdict, "current")
    assert words in answer["reason"]


def test_a_checker_that_gives_up_before_the_tests_start_is_named_as_the_reason(user):
    user.write("conftest.py", "from _lab_guest.reporting import unsupported\nunsupported('its library is gone')")
    answer = run(user, "pytest")
    assert (answer["verdict"], answer["reason"]) == ("untestable", "its library is gone")


@pytest.mark.parametrize(("fault", "kind"), [("{}['k']", "exception"), ("ctypes.string_at(0)", "segfault")])
def test_the_earliest_failure_decides_and_each_process_has_a_log(user, fault, kind):
    user.write("launch.py", LAUNCHER)
    job = f"""
        import ctypes, os, time
        print("hello from", os.environ["RANK"])
        if os.environ["RANK"] == "1":
            {fault}
        time.sleep(0.7)
        raise ConnectionError("the peer is gone")
    """
    user.write("job.py", job)
    answer = run(user, "python launch.py")
    assert (answer["failure"]["kind"], answer["failure"]["rank"], answer["reason"][:10]) == (kind, 1, "on rank 1,")
    logs = {process: answer.file(f"run/{log}") for log, process in answer["passes"][0]["processes"].items()}
    assert "a child failed" in logs["launch.py"]
    assert ("hello from 0" in logs["rank 0"], "hello from 1" in logs["rank 0"]) == (True, False)
    assert "working directory" in user.lab("pack", "--json")["left_out"][0]
    assert "--mount ." in user.lab("replay", next(user.folder.glob("*.tar.gz"))).stderr


def test_a_hang_shows_where_every_process_stood(user):
    user.write("launch.py", LAUNCHER)
    user.write("job.py", "import os, time\nif os.environ['RANK'] == '0':\n    time.sleep(99)\ntime.sleep(99)")
    shown = user.lab("run", "--command", "python launch.py", "--python", sys.executable, "--timeout", "2").stdout
    assert "rank 0: job.py:3" in shown
    assert "rank 1: job.py:4" in shown


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("true", "clean"),
        ("false | cat", "reproduced"),
        ("python -I -c pass", "untestable"),
        ("kill -9 $$", "untestable"),
    ],
)
def test_clean_needs_exit_0_and_a_witness(user, command, verdict):
    assert run(user, command)["verdict"] == verdict


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--command", "pytset -x"], "pytset: command not found"),
        (["--command", "python absent.py", "--python", sys.executable], "can't open file"),
        (["--command", "echo 'a"], "no closing quotation"),
        (["--command", "true", "qwen35-fa2"], "not both"),
        (["--command", "true", "--mount", "absent"], "there is no absent"),
    ],
)
def test_bad_usage(user, arguments, words):
    answer = user.run(*arguments)
    assert (answer.code, user.stored_runs()) == (129, [])
    assert words in answer["error"]


def test_a_passed_through_value_is_in_no_file(user):
    arguments = ("--command", "python -c 'import os; print(os.environ[\"A\"])'", "--env", "A")
    folder = Path(user.run(*arguments, "--python", sys.executable, A="my own words")["path"])
    assert (folder / "run/stdout.log").read_text() == "[hidden]\n"
    assert [file for file in folder.rglob("*.*") if "my own words" in file.read_text()] == []


def test_blocking_launches_can_be_turned_off(gpu_user):
    script = gpu_user.script("import os; assert os.environ['CUDA_LAUNCH_BLOCKING'] == '1'")
    answer = gpu_user.run(script, "--no-launch-blocking", "--sanitizer", "none")
    assert (answer["verdict"], answer["request"]["launch_blocking"]) == ("reproduced", False)
