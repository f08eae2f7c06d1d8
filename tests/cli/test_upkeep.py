"""`lab doctor`, `lab gc` and `lab build` on a machine without Docker."""

from pathlib import Path

from tests.user import wait_until


def test_doctor_says_what_is_missing_and_what_a_run_gets(user):
    answer = user.lab("doctor")
    assert answer.code == 0
    assert all(words in answer.stdout for words in ("No Docker daemon", "systemctl start docker", "GB free"))
    assert "the venv backend and cpu-check evidence" in answer.stdout


def test_docker_without_a_daemon_is_a_fault(user):
    for command in (["run", user.script("pass")], ["build"]):
        answer = user.lab(*command, "--backend", "docker", "--json")
        assert answer.code == 128
        assert answer["error"].startswith("No Docker daemon answers")


def test_build_refuses_an_unknown_environment(user):
    answer = user.lab("build", "cu128-torch2.1", "--json")
    assert answer.code == 129
    assert "Did you mean cu128-torch2.10?" in answer["error"]


def test_gc_frees_what_is_idle_and_only_what_is_the_labs(user, index):
    index.add("toy", "1.0")
    user.run(user.script("pass"))
    venvs = Path(user.variables["LAB_CACHE_DIR"], "venvs")
    stranger = user.write(venvs / "my-own" / "file", "mine")
    waiting = "import os, time\nopen('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\nimport toy"
    running = user.start("run", user.script(waiting, dependencies=["toy"], name="waits.py"), "--json")
    wait_until((user.folder / "began").exists)

    shown = user.lab("gc", "--dry-run", "--json")
    assert (shown["holdings"][0]["count"], shown["freed_bytes"], len(list(venvs.iterdir()))) == (2, 0, 3)
    freed = user.lab("gc", "--json")
    assert (freed["holdings"][0]["in_use"], len(list(venvs.iterdir()))) == (1, 2)
    assert freed["freed_bytes"] > 0

    user.write("go", "")
    assert user.finish(running)["verdict"] == "clean"
    assert stranger.exists()
    assert len(user.stored_runs()) == 2
