import json
from pathlib import Path

import pytest

# What a checker does with a launch, and what CUDA does after a bad one. The real tests have Triton and torch.
KERNELS = """
import sys, types

guest = next(name for name in sys.modules if name.endswith("guest.reporting")).rpartition(".")[0]
reporting, protocol = (sys.modules[f"{guest}.{name}"] for name in ("reporting", "protocol"))
ILLEGAL = "CUDA error: an illegal memory access was encountered"
is_spoilt = False

def launch(kernel, *, overruns=False):
    reporting.send_once(protocol.KernelCalled("kernels", kernel))
    reporting.send_once_per_test(protocol.TestReachedKernel())
    if overruns:
        reporting.found("illegal-address", f"{kernel} overruns `x`", kernel=kernel, line=f"{__file__}:3", argument="x")

def launch_unknown():
    reporting.unsupported("the checker does not know `tt.odd`")

def spoil():
    global is_spoilt
    is_spoilt = True

def synchronize():
    if is_spoilt:
        raise RuntimeError(ILLEGAL)

sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
"""


@pytest.fixture
def run_suite(run_here):
    """Runs one file of tests. The result also has each test's own record, under `cases`."""

    def run(tests, command="python -m pytest -q", **options):
        result = run_here(files={"kernels.py": KERNELS, "test_ops.py": tests}, command=command, **options)
        cases = json.loads(Path(result["path"], "tests.json").read_text())
        return {**result, "cases": {case["id"].rpartition("::")[2].rpartition(".")[2]: case for case in cases}}

    return run
