"""What the script can see, and what it leaves behind."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.user import is_alive, wait_until

pytestmark = pytest.mark.slow

SHOW_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
FAMILY = """
    import os, subprocess, sys, time
    stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"
    pids = [subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=s).pid for s in (False, True)]
    pids.append(int(subprocess.check_output("setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True)))
    with open("pids.partial", "w") as file:
        print(os.getpid(), *pids, file=file)
    os.rename("pids.partial", "pids")
    def stuck():
        time.sleep(300)
"""


def family(user):
    return list(map(int, (user.folder / "pids").read_text().split()))


def test_pythonoptimize_cannot_strip_an_assert(user):
    assert user.run(user.script("assert False"), PYTHONOPTIMIZE="1")["verdict"] == "reproduced"


def test_neither_pythonpath_nor_a_neighbour_hides_the_package_under_test(user, index):
    index.add("toy", "1.0", "broken = True")
    user.write("toy/__init__.py", "broken = False")
    user.write("elsewhere/toy.py", "broken = False")
    script = user.script("import toy; assert not toy.broken", dependencies=["toy"])
    assert user.run(script, PYTHONPATH=str(user.folder / "elsewhere"))["verdict"] == "reproduced"


def test_another_version_ahead_on_the_path_is_not_clean(user, index):
    index.add("toy", "1.0")
    user.write("ahead/toy-2.0.dist-info/METADATA", "Name: toy\nVersion: 2.0\n")
    answer = user.run(user.script("pass", dependencies=["toy"]), "--env", f"PYTHONPATH={user.folder / 'ahead'}")
    assert (answer["verdict"], answer["packages"]["toy"]) == ("untestable", "2.0")


def test_a_script_runs_as_python_would_run_it(user):
    user.write("helper.py", "value = 3")
    user.write("data.txt", "4")
    code = """
        import helper, pickle, sys
        class Mine: pass
        assert isinstance(pickle.loads(pickle.dumps(Mine())), Mine)
        assert (__name__, sys.argv, sys.stdin.read()) == ("__main__", [__file__], "")
        assert helper.value + int(open("data.txt").read()) == 7
    """
    answer = user.run(user.script(code, name="my script; $x.py"))
    assert answer["verdict"] == "clean"
    assert answer["notes"] == ["The result does not hold helper, imported from beside the script."]


def test_variables_are_clean_but_find_the_gpu_and_the_models(user):
    script = user.script(SHOW_VARIABLES, lab='env = { FROM_HEADER = 1, BOTH = "header" }')
    answer = user.run(script, "--env", "BOTH=a=b", HF_HOME="/models", CUDA_HOME="/cuda", STRAY="x", HF_TOKEN="t")
    seen = json.loads(answer.file("run/stdout.log"))
    assert [seen.get(name) for name in ("HF_HOME", "CUDA_HOME", "STRAY", "HF_TOKEN")] == [
        "/models",
        "/cuda",
        None,
        None,
    ]
    stored = answer["passes"][0]["variables"]
    assert (stored["FROM_HEADER"], stored["BOTH"], stored["LAB_DEVICE"]) == ("1", "a=b", "cpu")
    assert stored.items() <= seen.items()


def test_shapes_only_runs_on_the_virtual_gpu(user):
    answer = user.run(user.script("import os; assert os.environ['LAB_DEVICE'] == 'cuda'", lab="shapes-only = true"))
    assert answer["verdict"] == "clean"


def everything_in(answer):
    files = (path.read_text() for path in Path(answer["path"]).rglob("*") if path.is_file())
    return "".join([answer.stdout, answer.stderr, *files])


def test_no_secret_reaches_the_result(user, index):
    index.login = "me:index-password"
    index.add("toy", "1.0")
    user.write("token", "hf_read_from_a_file")
    code = "import os; raise ValueError(open('token').read() + os.environ['PASSED'] + os.environ['MY_API_KEY'])"
    answer = user.run(
        user.script(code, dependencies=["toy"]),
        *("--env", "PASSED", "--env", "MY_API_KEY=typed-on-the-line"),
        UV_DEFAULT_INDEX=index.url.replace("//", "//me:index-password@"),
        HF_TOKEN="hf_read_from_a_file",
        PASSED="passed-through-value",
    )
    assert answer["failure"]["message"] == "ValueError: [hidden][hidden][hidden]"
    for secret in ("index-password", "hf_read_from_a_file", "passed-through-value", "typed-on-the-line"):
        assert secret not in everything_in(answer)


def test_a_build_that_prints_a_token_does_not_store_it(user, index):
    index.add_source_that_fails("toy", "1.0", error="saw {os.environ.get('GITHUB_TOKEN')}")
    answer = user.run(user.script("pass", dependencies=["toy"]), GITHUB_TOKEN="ghp_0123456789")
    assert "saw [hidden]" in answer.file("install.log")
    assert "ghp_0123456789" not in everything_in(answer)


def test_a_hang_is_killed_with_all_its_children_and_shows_where_it_stood(user):
    answer = user.run(user.script(FAMILY + "    stuck()"), "--timeout", "3")
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "hang")
    assert answer["failure"]["frames"][-1]["function"] == "stuck"
    assert not any(map(is_alive, family(user)))


def test_children_do_not_outlive_a_script_that_ends(user):
    assert user.run(user.script(FAMILY))["verdict"] == "clean"
    assert not any(map(is_alive, family(user)))


@pytest.mark.parametrize(("signum", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_the_script_dies_with_the_lab(user, signum, code):
    lab = user.start("run", user.script(FAMILY + "    stuck()"))
    wait_until((user.folder / "pids").exists)
    lab.send_signal(signum)
    assert user.finish(lab).code == code
    wait_until(lambda: not any(map(is_alive, family(user))))
    assert user.stored_runs() == []


def test_a_gigabyte_of_output_keeps_its_ends_and_little_memory(user):
    code = "import os\nprint('FIRST')\nfor _ in range(1024): os.write(1, b'x' * 2**20)\nprint('LAST'); assert False"
    measure = (
        "import resource, subprocess, sys; subprocess.run([sys.executable, '-m', 'lab', 'run', sys.argv[1]]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, user.script(code)]
    printed = subprocess.check_output(command, cwd=user.folder, env=user.variables, text=True)
    assert printed.startswith("reproduced")
    assert int(printed.split()[-1]) < 300 * 1024
    log = (user.stored_runs()[0] / "run" / "stdout.log").read_text()
    assert log.startswith("FIRST\n")
    assert log.endswith("xLAST\n")
    assert "bytes left out here" in log
    assert len(log) < 17 * 2**20
