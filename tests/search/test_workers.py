"""`--jobs`, and `--scheduler` with a real Dask scheduler and two workers."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.search.test_bisect import changes, publish
from tests.user import add_program, is_alive, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.long]

# It reports to the test, and waits for as long as the test says.
WAITS = """
import os, pathlib, time, toy
board = pathlib.Path({board!r})
(board / f"{{os.getpid()}}.run").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
while (board / "hold").exists():
    time.sleep(0.02)
toy.work()
"""


@pytest.fixture
def board(user, index, tmp_path):
    publish(index, "vvxx")
    (tmp_path / "board").mkdir()
    (tmp_path / "board/hold").touch()
    user.script(WAITS.format(board=str(tmp_path / "board")))
    return tmp_path / "board"


def start_two(user, board, *arguments):
    search = user.start("bisect", "toy", "1.0", "4.0", "--repro", "case.py", "--json", *arguments)
    wait_until(lambda: len(list(board.glob("*.run"))) == 2 or search.poll() is not None)
    return search


def test_jobs_run_side_by_side_each_on_its_own_gpu(gpu_user, board):
    add_program(gpu_user, "nvidia-smi", "for n in 0 1; do echo $n, GPU-$n, 9.0, 81559, 570.86.10, NVIDIA H100; done")
    search = start_two(gpu_user, board, "--jobs", "2", "--sanitizer", "none")
    wait_until(lambda: sorted(file.read_text() for file in board.glob("*.run")) == ["0", "1"])
    (board / "hold").unlink()
    assert changes(gpu_user.finish(search)) == [("broke", "2.0", "3.0")]
    assert "needs 3 GPUs" in gpu_user.lab("bisect", "toy", "1.0", "4.0", "--repro", "case.py", "--jobs", "3").stderr


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_no_job_outlives_the_search(user, board, signum):
    search = start_two(user, board, "--jobs", "2")
    search.send_signal(signum)
    user.finish(search)
    wait_until(lambda: not any(is_alive(file.stem) for file in board.glob("*.run")))
    assert user.stored_runs() == []


def test_a_lost_worker_costs_a_retry_and_logs_come_back(user, board, tmp_path):
    started = []

    def dask(name, *arguments):
        (tmp_path / name).mkdir()
        variables = {**user.variables, "LAB_CACHE_DIR": str(tmp_path / name)}
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", tmp_path / "scheduler.json"]
        started.append(subprocess.Popen(command, cwd=tmp_path / name, env=variables, stderr=subprocess.DEVNULL))

    try:
        dask("scheduler", "scheduler", "--port", "0")
        for name in ("one", "two"):
            dask(name, "worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path / name)
        wait_until(lambda: len(list(tmp_path.glob("*/dask-scratch-space/worker-*/"))) == 2)
        wait_until(lambda: (file := tmp_path / "scheduler.json").exists() and file.read_text().endswith("}"))
        search = start_two(user, board, "--scheduler", json.loads((tmp_path / "scheduler.json").read_text())["address"])
        # From here on, the workers have only the copy that travels with each probe.
        (user.folder / "case.py").unlink()
        started[1].kill()
        wait_until(lambda: sum(is_alive(file.stem) for file in board.glob("*.run")) == 1)
        (board / "hold").unlink()
        answer = user.finish(search)
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert changes(answer, "between") == [("broke", "2.0", "3.0", [])]
    assert [probe["verdict"] for probe in answer["probes"]] == ["clean", "clean", "reproduced", "reproduced"]
    assert "the bug" in answer.file("probes/3.0/run/stderr.log")
    assert not Path(user.variables["LAB_CACHE_DIR"], "venvs").exists()


def test_a_scheduler_that_does_not_answer(user, board):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{never_listening.getsockname()[1]}"
        answer = user.lab("bisect", "toy", "1.0", "4.0", "--repro", "case.py", "--scheduler", address, "--json")
    assert (answer.code, answer["error"]) == (128, f"No Dask scheduler answers at {address}.")
