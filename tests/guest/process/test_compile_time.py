"""Time spent compiling is no hang."""

import shutil

import pytest

pytestmark = pytest.mark.slow

CUTE = "import time\nclass CompileCallable:\n    def _compile(self, seconds): time.sleep(seconds)"
FILES = {"cutlass/base_dsl/compiler.py": CUTE}
COMPILES = "import subprocess, time\nfrom cutlass.base_dsl.compiler import CompileCallable\n"


@pytest.mark.parametrize(
    ("work", "timeout", "verdict"),
    [
        ("CompileCallable()._compile(2.6); time.sleep(0.6)", 3, "clean"),
        ("subprocess.run(['./ptxas', '2.6']); time.sleep(0.6)", 3, "clean"),
        ("CompileCallable()._compile(60)", 2, "untestable"),
        ("CompileCallable()._compile(0.5); time.sleep(60)", 2, "reproduced"),
    ],
)
def test_the_timeout_leaves_out_compiling_up_to_a_limit(run_here, user, work, timeout, verdict):
    shutil.copy(shutil.which("sleep"), user.folder / "ptxas")
    result = run_here(COMPILES + work, files=FILES, timeout=timeout, expect="hang")
    assert result["verdict"] == verdict, result["reason"]


@pytest.mark.long
def test_a_test_that_only_compiles_past_its_limit_has_not_hung_on_a_card(gpu_user, run_here, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tests = COMPILES + "def test_compiles(): CompileCallable()._compile(60)\ndef test_hangs(): time.sleep(60)"
    files = {**FILES, "test_it.py": tests}
    result = run_here(files=files, command="python -m pytest", test_timeout=1, device="cuda", sanitizer="none")
    assert result["tests"] == {"passed": 0, "failed": 1, "skipped": 0, "untestable": 1}
    assert result["failure"]["test"] == "test_it.py::test_hangs"
