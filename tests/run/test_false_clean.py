"""Runs that exit 0 although something failed or never ran, and their harmless twins."""

import pytest

from tests.run.suites.conftest import KERNELS

pytestmark = pytest.mark.slow

CUDA_ERROR = "CUDA error: an illegal memory access was encountered"
FILES = {
    "fails.py": "import sys; sys.exit('loss mismatch')",
    "raises_exit.py": "raise SystemExit(3)",
    "leaves.py": "import os; os._exit(3)",
    "raises.py": "raise ValueError('bad shape')",
    "killed.py": "import os; os.kill(os.getpid(), 9)",
    "crashes.py": "import ctypes; ctypes.string_at(0)",
    "hangs.py": "import time; open('began', 'w'); time.sleep(60)",
    "ok.py": "",
    "test_crash.py": "def test_a(): import ctypes; ctypes.string_at(0)",
    "job.sh": "python fails.py\necho done",
}
BEGUN = "until [ -e began ]; do sleep 0.05; done"


@pytest.mark.parametrize(
    ("command", "verdict", "words"),
    [
        ("python fails.py & python fails.py & wait", "reproduced", "SystemExit: loss mismatch"),
        ("python raises_exit.py; echo done", "reproduced", "raises_exit.py ended with exit code 3"),
        ("python leaves.py || true", "reproduced", "leaves.py ended with exit code 3"),
        ("for seed in 1 2; do python fails.py; python ok.py; done", "reproduced", "loss mismatch"),
        ("bash job.sh", "reproduced", "loss mismatch"),
        ("echo $(python fails.py)", "reproduced", "loss mismatch"),
        ("python crashes.py; echo done", "reproduced", "Segmentation fault"),
        ("pytest test_crash.py; echo done", "reproduced", "Segmentation fault"),
        ("python killed.py; echo done", "untestable", "killed.py was killed"),
        ("python killed.py & python ok.py; wait", "untestable", "killed.py was killed"),
        ("timeout 1 python hangs.py; python ok.py", "untestable", "hangs.py was stopped from outside"),
        (f"python hangs.py & {BEGUN}; kill $!", "untestable", "hangs.py was stopped from outside"),
        ("pyhton ok.py; echo done", "untestable", "pyhton: command not found"),
        ("cd nowhere && python raises.py; python ok.py", "untestable", "nowhere: No such file"),
        ("PYTHONPATH=src python raises.py; python ok.py", "untestable", "could not see every Python process"),
        ("python -c 'exit(1)' || python ok.py", "untestable", "ended with exit code 1"),
        (f"python hangs.py & {BEGUN}; python ok.py; kill $!", "clean", "ran to its end"),
        ('python -c \'import os; os.execvp("true", ["true"])\'; python ok.py', "clean", "ran to its end"),
        ("python -c 'import sys\ntry: sys.exit(2)\nexcept SystemExit: pass'", "clean", "ran to its end"),
        ("PYTHONPATH=src:$PYTHONPATH python ok.py", "clean", "ran to its end"),
    ],
)
def test_a_shell_cannot_hide_how_a_python_process_ended(run_here, command, verdict, words):
    result = run_here(command=command, files=FILES)
    assert result["verdict"] == verdict, result["reason"]
    assert words in result["reason"]


@pytest.mark.parametrize("command", ["python trian.py; echo done", "python -m absent || true"])
def test_a_python_that_never_began_is_bad_usage(user, command):
    answer = user.run("--command", command)
    assert (answer.code, "cannot be started" in answer["error"]) == (129, True)


WORK = "def work(*_): raise RuntimeError('shape mismatch')\n"
MAIN = "if __name__ == '__main__':\n    "
THREADS = f"from concurrent.futures import *\n{WORK}with ThreadPoolExecutor(1) as pool: "
POOL = f"import multiprocessing as mp\n{WORK}{MAIN}pool = mp.Pool(1); "
TASK = (
    "import asyncio\nasync def work(): raise RuntimeError('shape mismatch')\nasync def main():\n    global kept\n    "
)
RUN_TASKS = "; await asyncio.sleep(0.05)\nasyncio.run(main())"


def worker(body, then="worker.join()", method="fork"):
    return (
        f"import multiprocessing as mp, os, sys, time\ndef work(): {body}\n{MAIN}"
        f"worker = mp.get_context({method!r}).Process(target=work, daemon=True); worker.start(); {then}"
    )


SCRIPTS = {
    "a lost task": (f"{TASK}asyncio.create_task(work()){RUN_TASKS}", "reproduced", "shape mismatch"),
    "a task in a global": (f"{TASK}kept = asyncio.create_task(work()){RUN_TASKS}", "reproduced", "shape mismatch"),
    "a gathered task": (f"{TASK}await asyncio.gather(work(), return_exceptions=True){RUN_TASKS}", "clean", ""),
    "a loop's callback": (
        f"{TASK}asyncio.get_running_loop().call_soon(lambda: 1 / 0){RUN_TASKS}",
        "reproduced",
        "ZeroDivisionError",
    ),
    "a coroutine that is not awaited": ("async def main(): 1 / 0\nmain()", "untestable", "never awaited"),
    "a lost future": (f"{THREADS}pool.submit(work)", "reproduced", "shape mismatch"),
    "a future whose error the lab fails to describe": (
        f"import _lab_guest.reporting as own; own.describe = None\n{THREADS}print(pool.submit(work).exception())",
        "untestable",
        "the lab itself failed to report a RuntimeError",
    ),
    "a future that is only waited for": (f"{THREADS}wait([pool.submit(work)])", "reproduced", "shape mismatch"),
    "an unread map": (f"{THREADS}pool.map(work, [1, 2])", "reproduced", "shape mismatch"),
    "a future that is asked": (f"{THREADS}print(pool.submit(work).exception())", "clean", ""),
    "one of two futures is asked": (
        f"{THREADS}[pool.submit(work) for _ in 'ab'][0].exception()",
        "reproduced",
        "shape mismatch",
    ),
    "a process pool's future": (
        f"from concurrent.futures import *\n{WORK}{MAIN}ProcessPoolExecutor(1).submit(work)",
        "reproduced",
        "shape mismatch",
    ),
    "a pool's task": (f"{POOL}pool.apply_async(work); pool.close(); pool.join()", "reproduced", "shape mismatch"),
    "a pool's unread map": (f"{POOL}pool.imap(work, [1]); pool.close(); pool.join()", "reproduced", "shape mismatch"),
    "a pool's handled task": (f"{POOL}pool.apply_async(work, error_callback=print).wait()", "clean", ""),
    "a pool's caught map": (f"{POOL}\n    try: pool.map(work, [1, 2])\n    except RuntimeError: pass", "clean", ""),
    "a pool that is left early": (
        f"import multiprocessing as mp, time\n{MAIN}with mp.Pool(1) as pool: pool.apply_async(time.sleep, [9])",
        "untestable",
        "before its tasks were done",
    ),
    "a pool that is used well": (
        f"import multiprocessing as mp\n{MAIN}with mp.Pool(2) as p: p.map(abs, [1])",
        "clean",
        "",
    ),
    "a killed worker": (worker("os.kill(os.getpid(), 9)"), "untestable", "a worker was killed"),
    "a killed spawned worker": (worker("os.kill(os.getpid(), 9)", method="spawn"), "untestable", "was killed"),
    "a terminated worker": (worker("os.kill(os.getpid(), 15)"), "untestable", "killed by the job itself"),
    "a worker that exits with 3": (worker("sys.exit(3)"), "reproduced", "exit code 3"),
    "a daemon worker": (worker("time.sleep(9)", "time.sleep(0.2)"), "clean", ""),
    "the user's own script as a child": ("import os; os.system('python raises.py')", "untestable", "bad shape"),
    "a child with variables of its own": (
        "import subprocess, sys; subprocess.run([sys.executable, 'raises.py'], env={})",
        "untestable",
        "bad shape",
    ),
    "a child with another PYTHONPATH": (
        "import os, subprocess, sys; os.environ['PYTHONPATH'] = '.'; subprocess.run([sys.executable, 'raises.py'])",
        "untestable",
        "bad shape",
    ),
    "a child that probes": ("import os; os.system('python -c \"import absent\"')", "clean", ""),
    "a logged error before a long log": (
        f"import logging, sys\ntry: raise RuntimeError({CUDA_ERROR!r})\nexcept Exception: logging.exception('oh')\n"
        "for step in range(9000): print('step', step, 'skipped after an error, waiting', file=sys.stderr)",
        "reproduced",
        "illegal memory access",
    ),
    "a banner": (f"print('RuntimeError: {CUDA_ERROR}')", "clean", ""),
    "a banner with a traceback": (
        f"""print('Traceback (most recent call last):\\n File "a", line 1, in f\\nRuntimeError:', {CUDA_ERROR!r})""",
        "clean",
        "",
    ),
}


@pytest.mark.parametrize("case", SCRIPTS)
def test_a_failure_counts_though_nobody_collected_it(run_here, case):
    code, verdict, words = SCRIPTS[case]
    result = run_here(code, files=FILES)
    assert result["verdict"] == verdict, result["reason"]
    assert words in result["reason"]


@pytest.mark.parametrize("megabytes_before", [0, 9])
def test_on_a_gpu_a_printed_error_counts_anywhere_in_the_log(gpu_user, megabytes_before):
    code = f"""
        def fill(megabytes): print("a step\\n" * 150_000 * megabytes)
        fill({megabytes_before})
        print("skipping a batch:", {CUDA_ERROR!r})
        fill(9)
    """
    gpu_user.write("job.py", code)
    answer = gpu_user.run("--command", "python3 job.py", "--sanitizer", "none")
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "illegal-address")


TORCH = {
    "torch/__init__.py": "from . import cuda",
    "torch/cuda.py": "is_available = is_initialized = bool\ndevice_count = int\ndef manual_seed_all(seed): pass",
}
ONE_A100 = {
    "torch/__init__.py": "from . import cuda, version",
    "torch/version.py": "cuda = None",
    "torch/cuda.py": """
        is_initialized = bool
        def is_available(): return True
        def device_count(): return 1
        def get_device_capability(): return 8, 0
        def get_device_name(index): return "A100"
    """,
}


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("if not torch.cuda.is_available():\n    print('skipped'); raise SystemExit\n1 / 0", "untestable"),
        ("def main():\n    if torch.cuda.device_count() < 2: return\n    1 / 0\nmain()", "untestable"),
        ("found = torch.cuda.is_available()\nif found: train()\nelse: print('skipped')", "untestable"),
        ("for card in range(torch.cuda.device_count()): train(card)", "untestable"),
        ("device = 'cuda' if torch.cuda.is_available() else 'cpu'", "clean"),
        ("if torch.cuda.is_available(): torch.cuda.manual_seed_all(0)", "clean"),
        ("print(torch.cuda.is_available())", "clean"),
    ],
)
def test_a_script_that_skips_its_work_without_a_gpu_is_not_clean(run_here, code, verdict):
    assert run_here(f"import torch\n{code}", files=TORCH)["verdict"] == verdict


@pytest.mark.parametrize("kind", ["illegal-instruction", "launch-failure", "no-kernel-image", "nccl-timeout"])
def test_a_fault_that_only_a_card_shows_is_never_ruled_out_without_one(run_here, kind):
    result = run_here("import kernels; kernels.launch('sum')", files={"kernels.py": KERNELS}, expect=kind)
    assert (result["verdict"], "only a real GPU can show that" in result["reason"]) == ("untestable", True)


def test_a_kernels_fault_cannot_be_ruled_out_where_no_kernel_ran(run_here):
    result = run_here("pass", expect="illegal-address")
    assert (result["verdict"], "no kernel was run or checked" in result["reason"]) == ("untestable", True)
    assert run_here("pass", expect="assertion")["verdict"] == "clean"


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("if cuda.get_device_capability()[0] < 9:\n    print('needs Hopper'); sys.exit(0)\nwork()", "untestable"),
        ("def main():\n    a, b = cuda.get_device_capability()\n    if (a, b) != (9, 0): return\nmain()", "untestable"),
        ("if 'H100' not in cuda.get_device_name(0): exit()", "untestable"),
        ("assert cuda.get_device_capability() >= (9, 0)", "untestable"),
        ("if cuda.get_device_capability()[0] < 8: sys.exit()\nwork()", "clean"),
        ("if cuda.get_device_capability()[0] < 9:\n    work(); sys.exit()", "clean"),
        ("done = True\nwork()\nif cuda.get_device_capability() and done: sys.exit()", "clean"),
        ("if cuda.device_count() < 2: sys.exit()", "untestable"),
        ("if cuda.device_count() > 1: work()", "untestable"),
        ("from torch.cuda import device_count\nneeded = 4\nif device_count() >= needed: work()", "untestable"),
        ("def enough(): return cuda.device_count() >= 2\nif not enough(): sys.exit()\nwork()", "untestable"),
        ("assert cuda.device_count() >= 2", "untestable"),
        ("raise RuntimeError('this needs at least 2 GPUs')", "untestable"),
        ("raise RuntimeError('only Hopper is supported')", "untestable"),
        ("if cuda.device_count() > 0: work()", "clean"),
        ("if cuda.device_count() > 1: sys.exit()\nwork()", "clean"),
        ("if not cuda.is_available(): sys.exit()", "clean"),
        ("for step in range(5):\n    if cuda.is_available() and step > 2: work()", "clean"),
        ("for step in range(5):\n    if cuda.device_count() and step > 2: work()", "clean"),
        ("def unused():\n    if cuda.device_count() < 2: return\n    work()", "clean"),
        ("for step in range(5):\n    if cuda.is_available() and step > 2: raise KeyError(step)", "reproduced"),
        ("raise RuntimeError('Expected all tensors to be on one device, but found cuda:0 and cpu')", "reproduced"),
    ],
)
def test_a_script_that_wants_other_cards_has_no_verdict(run_here, code, verdict):
    result = run_here(f"import sys\nfrom torch import cuda\ndef work(): pass\n{code}", files=ONE_A100, device="virtual")
    assert result["verdict"] == verdict, result["reason"]
