"""Correct programs that the machine or the lab cannot run. The reason names that cause, and blames no package."""

import pytest

pytestmark = [pytest.mark.real, pytest.mark.long]

PACKAGES = ("--with=torch==2.10.0", "--with=numpy", "--backend=venv", "--device=virtual")
TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ranks.py"


@pytest.mark.parametrize(("device", "cause"), [("cpu", "the machine ran out of memory"), ("cuda", "refuses to map")])
def test_a_limit_on_the_hosts_memory_gives_no_verdict_and_is_not_stored(real_user, device, cause):
    code = f"""
        import resource, torch
        # As `ulimit -v` does on a cluster's login node.
        resource.setrlimit(resource.RLIMIT_AS, (12 << 30, 12 << 30))
        torch.empty(2**33, dtype=torch.half, device={device!r})
    """
    answer = real_user.run(real_user.script(code), *PACKAGES)
    assert (answer["verdict"], answer["reusable"]) == ("untestable", False)
    assert cause in answer["reason"]


def test_named_tensors_are_not_blamed_on_torch(real_user):
    code = "import torch\ntorch.ones(2, 3, device='cuda').refine_names('rows', 'columns').sum('rows')"
    answer = real_user.run(real_user.script(code), *PACKAGES)
    assert (answer["verdict"], answer["failure"]) == ("untestable", None)


@pytest.mark.parametrize(
    ("on_rank_0", "on_rank_1", "cause"),
    [
        ("time.sleep(60)", "torch.cuda.current_blas_handle()", "a call of cuBLAS"),
        ("dist.recv(x, 1)", "dist.send(x, 0)", "cannot check what rank 0 does with memory that was never written"),
    ],
)
def test_what_one_rank_could_not_run_is_the_reason(real_user, on_rank_0, on_rank_1, cause):
    code = f"""
        import time, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        torch.cuda.set_device(dist.get_rank())
        x = torch.empty(4, device="cuda")
        {on_rank_1} if dist.get_rank() else {on_rank_0}
    """
    real_user.write("ranks.py", code)
    answer = real_user.run("--command", TORCHRUN, *PACKAGES)
    assert (answer["verdict"], cause in answer["reason"]) == ("untestable", True), answer["reason"]
