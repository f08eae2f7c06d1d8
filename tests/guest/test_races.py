"""What a race or a mismatch of ranks does to a run's verdict. The cases in `cases/` cover what is found."""

import pytest

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("races")]

PACKAGES = ("--with=torch==2.10.0", "--with=numpy", "--backend=venv", "--device=virtual")
STAGING = """
    import torch
    staging = torch.zeros(8).pin_memory()
    for step in range(3):
        staging.fill_(step)
        staging.to("cuda", non_blocking={})
"""


@pytest.mark.parametrize(
    ("non_blocking", "expect", "verdict"),
    [
        (True, 'kind = "illegal-address", as-reported = "edited since"', "reproduced"),
        (False, 'kind = "race"', "clean"),
    ],
)
def test_a_race_counts_for_a_report_and_its_repro_can_be_clean(real_user, non_blocking, expect, verdict):
    script = real_user.script(STAGING.format(non_blocking), lab=f"expect = {{{expect}}}")
    answer = real_user.run(script, *PACKAGES)
    assert answer["verdict"] == verdict, answer["reason"]
    assert [each["kind"] for each in answer["findings"]] == ["race"] * non_blocking


def test_a_crash_is_still_seen_while_pinned_memory_is_watched(real_user):
    code = "import ctypes, torch\nx = torch.zeros(8).pin_memory()\nx.cuda(non_blocking=True)\nctypes.string_at(8)"
    answer = real_user.run(real_user.script(code), *PACKAGES)
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "segfault"), answer["reason"]


@pytest.mark.parametrize(
    ("on_rank_1", "verdict", "words"),
    [
        ("pass", "reproduced", "on rank 0, a call waits for rank 1, which has ended"),
        ("raise KeyError('own')", "other-failure", "KeyError"),
    ],
)
def test_a_rank_that_ends_early_is_a_mismatch_unless_it_has_failed(real_user, on_rank_1, verdict, words):
    code = f"""
        import tempfile, torch, torch.distributed as dist

        def work(rank, folder):
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", store=dist.FileStore(folder + "/store", 2), rank=rank, world_size=2)
            if rank:
                {on_rank_1}
            else:
                dist.all_reduce(torch.ones(1, device="cuda"))

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(work, [tempfile.mkdtemp(dir=".")], nprocs=2, start_method="fork")
    """
    answer = real_user.run(real_user.script(code, lab='expect = {kind = "nccl-timeout"}'), *PACKAGES)
    assert (answer["verdict"], words in answer["reason"]) == (verdict, True), answer["reason"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("release", "verdict"), [("0.5.1", "reproduced"), ("0.5.2", "clean")])
def test_flas_race_in_decoding_is_found_before_its_fix_and_not_after(real_user, release, verdict):
    code = """
        import torch
        from fla.ops.attn.decoding import attn_decoding_one_step

        q, k, v = (torch.randn(1, *shape).half().cuda() for shape in ((1, 2, 64), (64, 2, 64), (64, 2, 320)))
        attn_decoding_one_step(q=q, k=k, v=v, cu_seqlens=torch.tensor([0, 64]).int().cuda())
    """
    script = real_user.script(code, lab='expect = {kind = "race"}')
    answer = real_user.run(script, *PACKAGES, f"--with=fla-core=={release}", "--with=packaging")
    assert answer["verdict"] == verdict, answer["reason"]
