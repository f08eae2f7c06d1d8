"""Commands in environments that the user already has, with real pytest, torchrun and torch."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.real

CASE = Path(__file__).parents[1] / "search" / "bisect_cases" / "tokenizers-merges.py"
TORCHRUN = "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 job.py"
JOB = """
    import torch, torch.distributed as dist
    from flash_attn import flash_attn_varlen_func

    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    q = torch.randn(8, 2, 16, dtype=torch.float16).cuda()
    lengths = torch.tensor([0, 24 if dist.get_rank() == 1 else 8], dtype=torch.int32).cuda()
    flash_attn_varlen_func(q, q, q, lengths, lengths, 24, 24)
    dist.barrier()
"""
DEADLOCK = """
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        dist.recv(torch.zeros(1), 1)
    dist.recv(torch.zeros(1), 0)
"""


def uv(*arguments):
    return subprocess.check_output([find_uv_bin(), "--quiet", *arguments], text=True)


@pytest.mark.long
def test_a_pytest_case_is_bisected_and_blamed_and_the_venv_is_unchanged(real_user, tmp_path):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    python, freezes = tmp_path / "venv/bin/python", []
    for version, day in (("0.19.1", "2024-05-01"), ("0.20.3", "2024-12-01")):
        uv(
            "pip",
            "install",
            "--python",
            python,
            "--upgrade",
            f"--exclude-newer={day}",
            f"tokenizers=={version}",
            "pytest",
        )
        freezes.append(real_user.write(f"{version}.txt", uv("pip", "freeze", "--python", python)))
    before = {path: path.lstat()[6:9] for path in (tmp_path / "venv").rglob("*")}
    real_user.write("test_it.py", f"import runpy\ndef test_it(): runpy.run_path({str(CASE)!r})")
    search = ("tokenizers", "0.14.0", "0.20.3", "--python", python, "--command", "pytest -x test_it.py", "--json")
    (change,) = real_user.lab("bisect", *search)["changes"]
    assert (change["direction"], change["before"], change["after"]) == ("broke", "0.19.1", "0.20.0")
    assert {path: path.lstat()[6:9:2] for path in before} == {path: facts[::2] for path, facts in before.items()}
    assert set((tmp_path / "venv").rglob("*")) == set(before)
    blamed = real_user.lab("blame", *freezes, "--repro", CASE, "--json")
    assert (blamed["changed"] > 5, blamed["culprits"]) == (
        True,
        [{"package": "tokenizers", "good": "0.19.1", "bad": "0.20.3"}],
    )


@pytest.fixture(scope="module")
def torchrun(real_user):
    header = {"dependencies": ["flash-attn==2.8.3"], "lab": 'environment = "cu128-torch2.10"\ndate = 2026-03-21'}
    found = real_user.run(real_user.script("import sys, flash_attn; print(sys.executable)", **header))
    python = found.file("run/stdout.log").strip()

    def run(code, *more):
        real_user.write("job.py", code)
        return real_user.run("--command", TORCHRUN, "--python", python, "--env", "GLOO_SOCKET_IFNAME=lo", *more)

    return run


@pytest.mark.long
def test_a_bad_call_on_one_rank_is_reported_on_that_rank(torchrun):
    answer = torchrun(JOB)
    assert (answer["failure"]["kind"], answer["failure"]["rank"]) == ("illegal-address", 1)
    assert answer["reason"] == "on rank 1, cu_seqlens_q ends at 24, but q has 8 tokens"


@pytest.mark.exhaustive
def test_a_deadlock_is_a_hang_with_both_stacks(torchrun):
    answer = torchrun(DEADLOCK, "--timeout", "35")
    lines = {stack["rank"]: stack["frames"][0]["line"] for stack in answer["stacks"] if stack["rank"] is not None}
    assert (answer["failure"]["kind"], lines) == ("hang", {0: 6, 1: 7})


@pytest.mark.exhaustive
def test_bisecting_torch_brings_its_own_triton(real_user):
    # This module is new in 2.10.
    script = real_user.script(
        "import torch.nn.attention.varlen", lab='environment = "cu128-torch2.9.1"', expect='kind = "exception"'
    )
    (change,) = real_user.lab("bisect", "torch", "2.9.1", "2.10.0", "--repro", script, "--json")["changes"]
    assert (change["direction"], change["moved"]["triton"]) == ("fixed", ["3.5.1", "3.6.0"])
