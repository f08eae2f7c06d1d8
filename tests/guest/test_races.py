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


@pytest.mark.exhaustive
def test_pinned_memory_that_cannot_be_protected_is_untestable(real_user):
    code = """
        import mmap, torch
        with open("numbers", "wb") as file:
            file.write(bytes(1 << 16))
        with open("numbers", "rb") as file:
            x = torch.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), dtype=torch.uint8)
        torch.cuda.cudart().cudaHostRegister(x.data_ptr(), x.nbytes, 0)
        x.cuda(non_blocking=True)
    """
    answer = real_user.run(real_user.script(code), *PACKAGES)
    assert (answer["verdict"], "refused to protect" in answer["reason"]) == ("untestable", True), answer["reason"]


SEND = "dist.send(x, 1 - rank)"
ONE_PAIR = f"{SEND} if rank else dist.recv(x, 1)"


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("lines", "verdict", "words"),
    [
        ([ONE_PAIR, f"rank and {SEND}"], "untestable", "no call of rank 0 matches rank 1's send of float32[2]"),
        exhaustive([f"rank and {SEND}", "dist.destroy_process_group()"], "reproduced", "waits for rank 0, which has"),
        exhaustive([ONE_PAIR, f"rank and {SEND}", "dist.destroy_process_group()"], "untestable", "rank 1's send"),
        exhaustive(["x = x.new_ones(2**21)", f"rank and {SEND}"], "untestable", "send of float32[2097152]"),
        exhaustive(["rank and dist.irecv(x, 0)"], "untestable", "rank 1's recv"),
        exhaustive([ONE_PAIR, ONE_PAIR, "dist.destroy_process_group()"], "clean", "ran to its end"),
        exhaustive([SEND, "dist.recv(x, 1 - rank)"], "clean", "ran to its end"),
    ],
)
def test_a_transfer_that_no_rank_matches_is_never_clean(real_user, lines, verdict, words):
    code = f"""
        import tempfile, torch, torch.distributed as dist

        def work(rank, folder):
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", store=dist.FileStore(folder + "/store", 2), rank=rank, world_size=2)
            x = torch.ones(2, device="cuda")
            {"; ".join(lines)}

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(work, [tempfile.mkdtemp(dir=".")], nprocs=2, start_method="fork")
    """
    answer = real_user.run(real_user.script(code), *PACKAGES)
    assert (answer["verdict"], words in answer["reason"]) == (verdict, True), answer["reason"]
