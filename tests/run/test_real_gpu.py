"""On a real GPU. These need no network: they use `python` on the path, which must have torch and triton."""

import os

import pytest

from lab.model.machine import visible_gpus
from tests.user import User

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu"), pytest.mark.skipif(not visible_gpus(), reason="no GPU")]

KERNEL = """
    import torch, triton
    import triton.language as tl

    @triton.jit
    def fill_kernel(numbers, count, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK)
        tl.store(numbers + offsets, 1.0, mask=offsets < count)

    numbers = torch.zeros(1000, device="cuda")
    fill_kernel[(1,)](numbers, {count}, BLOCK=1024)
    assert numbers.sum().item() == 1000
"""


@pytest.fixture
def run(tmp_path):
    user = User(tmp_path, {**os.environ, "LAB_CACHE_DIR": str(tmp_path / "cache")})
    return lambda code: user.run(user.script(code), "--python", os.environ.get("LAB_TEST_PYTHON", "python"))


def test_doctor_proves_the_sanitizer(tmp_path):
    checks = User(tmp_path, dict(os.environ)).lab("doctor", "--json")["checks"]
    assert (checks[-1]["name"], checks[-1]["status"]) == ("self-test", "ok"), checks


def test_a_correct_kernel_is_clean(run):
    answer = run(KERNEL.format(count=1000))
    assert (answer["verdict"], answer["evidence"]) == ("clean", "sanitizer"), answer["reason"]


def test_an_overrun_that_does_not_crash_is_caught(run):
    answer = run(KERNEL.format(count=1004))
    assert answer["passes"][0]["exit_code"] == 0
    assert (answer["verdict"], answer["evidence"]) == ("reproduced", "sanitizer")
    assert (answer["failure"]["kind"], answer["failure"]["kernel"]) == ("illegal-address", "fill_kernel")


def test_a_cuda_error_that_the_script_swallows_surfaces_at_its_end(run):
    code = "import torch\ntry: torch.ones(2).cuda()[torch.tensor([9]).cuda()].item()\nexcept Exception: pass"
    assert run(code)["verdict"] == "reproduced"


def test_a_script_without_cuda_is_clean_on_cpu_evidence(run):
    answer = run("pass")
    assert (answer["verdict"], answer["evidence"]) == ("clean", "cpu"), answer["reason"]
