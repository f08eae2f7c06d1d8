"""A run names the failure that came first, and blames no package for what the lab or the machine did."""

import pytest

from tests.run.suites.conftest import KERNELS
from tests.run.test_false_clean import MAIN

pytestmark = pytest.mark.slow

HYDRA = """
import sys, traceback
try:
    {}
except Exception:
    traceback.print_exc()
    {}
"""


@pytest.mark.parametrize(
    ("command", "leave"), [(None, "sys.exit(1)"), ("python job.py", "sys.exit(1)"), ("python job.py", "os._exit(1)")]
)
@pytest.mark.parametrize(
    ("statement", "verdict", "exception"),
    [("open('absent.parquet')", "untestable", "FileNotFoundError"), ("{}['key']", "reproduced", "KeyError")],
)
def test_an_exit_in_a_handler_shows_the_error_that_was_handled(run_here, command, leave, statement, verdict, exception):
    code = "import os" + HYDRA.format(statement, leave)
    result = run_here(command=command, files={"job.py": code}) if command else run_here(code)
    assert (result["verdict"], result["failure"]["exception"]) == (verdict, exception)


SERVER = f"""
import multiprocessing, os, signal, time, traceback
from kernels import launch_unknown

def work(failed):
    try:
        {{}}
    except Exception:
        traceback.print_exc()
        {{}}
    failed.set()
    time.sleep(60)

{MAIN}
    failed = multiprocessing.Event()
    multiprocessing.Process(target=work, args=[failed]).start()
    failed.wait()
    os.killpg(0, signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("statement", "in_handler", "verdict", "words"),
    [
        ("launch_unknown()", "pass", "untestable", "the checker does not know `tt.odd`"),
        (
            "{}['key']",
            "pass",
            "untestable",
            "the script was killed by the job itself, after this error: KeyError: 'key'",
        ),
        ("{}['key']", "os.kill(os.getppid(), signal.SIGTERM)", "reproduced", "KeyError: 'key'"),
    ],
)
def test_a_server_that_kills_itself_shows_what_its_worker_met(run_here, statement, in_handler, verdict, words):
    result = run_here(SERVER.format(statement, in_handler), files={"kernels.py": KERNELS})
    assert (result["verdict"], words in result["reason"]) == (verdict, True), result["reason"]


LAUNCHER = """
import os, signal, subprocess, sys
ranks = [subprocess.Popen([sys.executable, "rank.py", str(rank)], start_new_session=True) for rank in range(2)]
ranks[1].wait()
os.killpg(ranks[0].pid, signal.SIGTERM)
ranks[0].wait()
class ChildFailedError(Exception): ...
raise ChildFailedError("\\nFailures:\\n  Signal 15 (SIGTERM) received by PID 1\\nRoot Cause (first observed failure)")
"""


def test_a_launcher_that_ends_the_other_ranks_does_not_hide_the_first_failure(run_here):
    files = {"launcher.py": LAUNCHER, "rank.py": "import sys, time\n1 / 0 if sys.argv[1] == '1' else time.sleep(60)"}
    result = run_here("import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'launcher.py']))", files=files)
    assert (result["verdict"], result["reason"]) == ("reproduced", "ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes", "ran out of memory"),
        ("libtorch_cuda.so: failed to map segment from shared object", "ran out of memory"),
        ("The detected CUDA version (13.0) mismatches the version that was used to compile PyTorch", "CUDA toolkit"),
        ("Error building extension 'add': /usr/bin/ld: cannot find -lcudart: No such file", "CUDA toolkit"),
        ("Error building extension 'add': fatal error: cuda_runtime_api.h: No such file", "CUDA toolkit"),
    ],
)
def test_what_the_machine_lacks_is_no_verdict_and_is_not_stored(run_here, message, cause):
    result = run_here(f"raise RuntimeError({message!r})")
    assert (result["verdict"], result["reusable"], cause in result["reason"]) == ("untestable", False, True)


def test_the_hosts_lack_of_memory_is_not_an_expected_full_card(run_here):
    assert run_here("bytearray(1 << 60)", expect="out-of-memory")["verdict"] == "untestable"


GUEST = "import importlib, os\nguest = lambda name: importlib.import_module('_lab_guest.' + name)\n"


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("guest('reporting.frames').frames_of([None])", "untestable"),
        (
            "try: guest('reporting.frames').frames_of([None])\nexcept TypeError as error: raise KeyError from error",
            "untestable",
        ),
        ("guest('wrapping').replace(os, 'renamed_upstream', print)", "untestable"),
        ("guest('imports').stand_in('compiled', vars); import compiled; compiled.forward", "untestable"),
        ("os.kill(2**22 + 1, 0)", "reproduced"),
        ("os.stat(None)", "reproduced"),
    ],
)
def test_an_error_of_the_labs_own_is_untestable_and_one_that_passes_through_it_is_not(run_here, code, verdict):
    result = run_here(GUEST + code)
    assert (result["verdict"], "the lab itself failed" in result["reason"]) == (verdict, verdict == "untestable")
    assert result["reusable"] == (verdict == "reproduced")
