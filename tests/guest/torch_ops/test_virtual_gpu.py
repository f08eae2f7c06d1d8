"""The virtual GPU under the real torch. A run takes seconds, so each holds many cases."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("virtual-gpu")]

HERE = Path(__file__).parent
FURTHER_RELEASES = [pytest.param(version, marks=pytest.mark.exhaustive) for version in ("2.6.0", "2.9.1", "2.16.0")]

CORRECT = [
    *("importing_starts_nothing", "fork_before_cuda", "visible_devices", "fork_after_asking", "one_truth"),
    *("recurrent_layers", "attention_backends", "results_have_the_cards_dtypes", "tensors_are_freed_at_once"),
    *("training_in_a_graph", "profiler", "zeros_fill_the_card", "fused_optimizers", "scales_for_each_row"),
]
SINCE_TORCH_2_9 = ["sparse_tensors", "padded_encoder", "packed_attention", "fake_process_group"]
ERRORS_OF_A_CARD = {
    "two_cards_mixed": "RuntimeError: Expected all tensors to be on the same device",
    "dtypes_mixed": "RuntimeError: expected mat1 and mat2 to have the same dtype",
    "overlap_after_a_good_call": "RuntimeError: unsupported operation: some elements of the input tensor",
    "negative_repeats": "RuntimeError: repeats can not be negative",
    "product_too_large": "OutOfMemoryError: CUDA out of memory. Tried to allocate 149.01 GiB",
    "half_precision_fft": "RuntimeError: cuFFT only supports dimensions whose sizes are powers of two",
    "freed_storage": "CheckerFinding: [illegal-address] aten.add.Tensor uses `self`, whose memory was freed",
}
ASSERTS = {
    "embedding": "token id 50257 at [0, 1], but the embedding has 50257 rows",
    "loss": "target 4 at [1], but the loss has 4 classes (2 of 3 are out of range)",
    "gather": "index -1 at [1, 0], but gather works on dimension 1, which has size 3",
    "scatter": "index 5 at [1, 0], but scatter works on dimension -1, which has size 3",
    "index_select": "index 2 at [0], but index_select works on dimension 0, which has size 2",
    "indexing": "index -5 at [0], but dimension 2 of the indexed tensor has size 4",
    "assignment": "index 4 at [1], but dimension 0 of the indexed tensor has size 4",
    "sampling_from_nan": "aten.multinomial: probability tensor contains either `inf`, `nan` or element < 0",
    "assert_in_a_replay": "token id 3 at [0], but the embedding has 3 rows",
}
GAPS = {
    "division_by_zero": "cannot compute aten.floor_divide",
    "quantized": "aten.quantize_per_tensor makes one",
    "sharing_between_processes": "cannot follow a call of cudaIpcGetMemHandle",
    "cublas": "cannot follow a call of cublasCreate_v2",
    "launch_that_nobody_checks": "cannot run the compiled kernel",
    "more_than_the_machine_has": "keeps its tensors in RAM, and aten.mul.Tensor needs",
}


@pytest.fixture(scope="module", params=["2.10.0", *FURTHER_RELEASES])
def run(real_user, request):
    def on_the_virtual_gpu(*command, options=()):
        packages = ["--with", f"torch=={request.param}", "--with", "numpy", "--with", "nvidia-ml-py"]
        line = shlex.join(map(str, command))
        return real_user.run("--command", line, "--backend=venv", "--device=virtual", *packages, *options)

    return on_the_virtual_gpu


@pytest.fixture(scope="module")
def cases(run):
    return run("python", HERE / "cases.py", options=["--card=h100", "--gpus=2"])


@pytest.fixture(scope="module")
def outcomes(cases):
    assert cases["passes"][0]["exit_code"] == 0, cases.file("run/stderr.log")
    return json.loads(cases.file("run/stdout.log").splitlines()[0])


def assert_clean(answer):
    assert answer["verdict"] == "clean", answer["reason"]


@pytest.mark.long
def test_the_ladder_is_clean(run):
    answer = run("python", HERE / "climb.py", "tensors", "training", "graphs")
    assert_clean(answer)
    assert answer.file("run/stdout.log").split() == ["ok"] * 3


@pytest.mark.long
def test_the_trainer_is_clean(run):
    options = ["--with", "transformers==5.3.0", "--with", "accelerate"]
    assert_clean(run("python", HERE / "ladder" / "trainer.py", options=options))


@pytest.mark.exhaustive
def test_asserts_in_child_processes_are_found(run):
    answer = run("python", HERE / "ladder" / "asserts.py")
    assert answer.file("run/stdout.log") == "ok\n"
    assert [finding["kind"] for finding in answer["findings"]] == ["device-assert"] * 4


def test_every_case_is_judged(outcomes):
    assert set(outcomes) - {*SINCE_TORCH_2_9} == {*CORRECT, *ERRORS_OF_A_CARD, *ASSERTS, *GAPS}


@pytest.mark.parametrize("case", CORRECT)
def test_correct_code_gives_the_right_values(outcomes, case):
    assert outcomes[case] == "ok"


@pytest.mark.parametrize("case", SINCE_TORCH_2_9)
def test_irregular_tensors_give_the_right_values(cases, outcomes, case):
    assert outcomes.get(case) == (None if cases["packages"]["torch"] == "2.6.0" else "ok")


@pytest.mark.parametrize("case", ERRORS_OF_A_CARD)
def test_the_errors_of_a_card_are_raised(outcomes, case):
    assert outcomes[case].startswith(ERRORS_OF_A_CARD[case])


@pytest.mark.parametrize("case", ASSERTS)
def test_an_assert_is_explained_and_counts_though_it_was_caught(cases, outcomes, case):
    assert outcomes[case] == f"CheckerFinding: [device-assert] {ASSERTS[case]}"
    assert [each["kind"] for each in cases["findings"] if ASSERTS[case] in each["message"]] == ["device-assert"]


@pytest.mark.parametrize("case", GAPS)
def test_a_gap_stops_the_script_and_is_reported_by_name(cases, outcomes, case):
    if case == "more_than_the_machine_has" and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >= 140 << 30:
        pytest.skip("this machine has the memory")
    assert outcomes[case] != "ok"
    assert GAPS[case] in cases.file("run/stdout.log").splitlines()[1]


def test_only_the_scripts_own_data_is_beyond_an_upgrade(real_user, run):
    real_user.write(
        "model/__init__.py",
        """
        import torch
        import torch.nn.functional as F

        def embed_positions(ids):
            return F.embedding(torch.arange(len(ids), device="cuda"), torch.ones(2, 1, device="cuda"))

        def loss(labels):
            return F.cross_entropy(torch.ones(3, 2, device="cuda"), labels.roll(1))
        """,
    )
    script = real_user.script(
        """
        import contextlib, model, torch
        for function in (model.embed_positions, model.loss):
            with contextlib.suppress(RuntimeError):
                function(torch.tensor([0, 1, 2]).cuda())
        """
    )
    answer = run("python", script)
    assert (answer["verdict"], answer["failure"]["kind"], len(answer["findings"])) == ("reproduced", "device-assert", 2)
    assert [note for note in answer["notes"] if "no upgrade" in note] == [
        "The target that is out of range comes from the script's own data, so no upgrade will help."
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("ending", "verdict", "words"),
    [("while True: x @ x", "untestable", "still computing"), ("time.sleep(300)", "reproduced", "still running")],
)
def test_only_a_script_that_has_stopped_computing_hangs(real_user, run, ending, verdict, words):
    script = real_user.script(f"import time, torch\nx = torch.ones(512, 512).cuda()\n{ending}")
    answer = run("python", script, options=["--timeout=20"])
    assert (answer["verdict"], words in answer["reason"]) == (verdict, True), answer["reason"]


@pytest.mark.long
def test_a_script_gets_the_cards_that_it_names_or_spawns_processes_for(real_user, run):
    script = real_user.script(
        """
        import os, sys, torch

        def work(rank):
            assert torch.ones(1, device=rank).device.index == rank

        def name_cards(names):
            if not os.fork():
                os.environ["CUDA_VISIBLE_DEVICES"] = names
                print(torch.cuda.is_available() and torch.ones(1).cuda().item(), torch.cuda.device_count())
                sys.exit()
            os.wait()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
        for names in ("3", "2,5", "GPU-feed"):
            name_cards(names)
        """
    )
    answer = run("python", script)
    assert answer.file("run/stdout.log").splitlines() == ["1.0 1", "1.0 2", "False 0"]
    assert answer["verdict"] == "untestable"
    assert "CUDA_VISIBLE_DEVICES=GPU-feed names no virtual card" in answer["reason"]


@pytest.mark.long
def test_nccl_works_on_two_cards_and_its_gaps_are_no_crash(run):
    launcher = ["torchrun", "--nproc-per-node", "2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    answer = run(*launcher, "--local-addr=127.0.0.1", HERE / "collective_cases.py")
    ranks = [json.loads(line) for line in re.findall("^outcomes: (.*)", answer.file("run/stdout.log"), re.MULTILINE)]
    assert len(ranks) == 2, answer.file("run/stderr.log")
    for outcomes in ranks:
        assert "Duplicate GPU detected" in outcomes.pop("one_card_for_both")
        assert outcomes.pop("sizes_differ").startswith("UnsupportedCall")
        assert list(outcomes.values()) == ["ok"] * 6, outcomes
    assert answer["verdict"] == "untestable"
    assert "NCCL would hang or corrupt data" in answer["reason"]
