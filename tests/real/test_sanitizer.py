"""NVIDIA's own compute-sanitizer, on a machine without a GPU."""

import shutil
from pathlib import Path

import pytest

from lab.model.machine import find_cuda_program
from tests.user import add_program, need

pytestmark = pytest.mark.real


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_it_takes_our_flags_and_its_answer_is_untestable(gpu_user, tool):
    if shutil.which("nvidia-smi"):
        pytest.skip("this is about a machine without a driver")
    sanitizer = find_cuda_program("compute-sanitizer")
    need(sanitizer, "compute-sanitizer, such as conda-forge's cuda-sanitizer-api")
    add_program(gpu_user, "compute-sanitizer", f'exec {sanitizer} "$@"')
    answer = gpu_user.run(gpu_user.script("pass"), "--sanitizer", tool)
    assert answer["verdict"] == "untestable"
    # A flag that it does not know makes it stop before it writes a log.
    (log,) = Path(answer["path"]).glob("sanitizer/sanitizer.*.log")
    assert "before first instrumented API call" in log.read_text()
