"""The virtual GPU under the real torch. A run takes seconds, so each holds many cases."""

import shlex
from pathlib import Path

import pytest

from tests.guest.answers import (
    TORCH_RELEASES,
    assert_as_stated,
    cases_in,
    outcomes_of,
    outcomes_of_each_rank,
    run_cases,
    script_of_cases,
)

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("virtual-gpu")]

PROGRAMS = Path(__file__).with_name("programs")
MODULE = "torch_ops.ordinary_code"
OTHERS = ("torch_ops.memory_use", "torch_ops.card_rules", "torch_ops.streams", "torch_ops.captures")


def exhaustive(*releases):
    return [pytest.param(each, marks=pytest.mark.exhaustive) for each in releases]


def on_torch(release):
    return ["--backend=venv", "--device=virtual", f"--with=torch=={release}", "--with=numpy", "--with=nvidia-ml-py"]


@pytest.fixture(scope="module", params=["2.10.0", *exhaustive("2.6.0", "2.9.1", "2.16.0")])
def run(real_user, request):
    def on_the_virtual_gpu(*command, options=()):
        return real_user.run("--command", shlex.join(map(str, command)), *on_torch(request.param), *options)

    return on_the_virtual_gpu


@pytest.fixture(scope="module", params=[*TORCH_RELEASES, *exhaustive("2.9.1")])
def cases(real_user, request):
    return run_cases(real_user, [MODULE, *OTHERS], *on_torch(request.param), "--card=h100", "--gpus=2")


@pytest.fixture(scope="module")
def outcomes(cases):
    return outcomes_of(cases)


def assert_clean(answer):
    assert answer["verdict"] == "clean", answer["reason"]


@pytest.mark.long
def test_ordinary_programs_are_clean(real_user, run):
    """They share one process, since importing torch takes most of their time."""
    programs = [str(PROGRAMS / f"{name}.py") for name in ("tensors", "training", "graphs")]
    script = real_user.script(f"import runpy\nfor each in {programs}: runpy.run_path(each, run_name='__main__')")
    answer = run("python", script)
    assert_clean(answer)
    assert answer.file("run/stdout.log").split() == ["ok"] * 3


@pytest.mark.long
def test_the_trainer_is_clean(run):
    options = ["--with", "transformers==5.3.0", "--with", "accelerate"]
    assert_clean(run("python", PROGRAMS / "trainer.py", options=options))


@pytest.mark.exhaustive
def test_asserts_in_child_processes_are_found(run):
    answer = run("python", PROGRAMS / "asserts.py")
    assert answer.file("run/stdout.log") == "ok\n"
    assert [finding["kind"] for finding in answer["findings"]] == ["device-assert"] * 4


@pytest.mark.parametrize("case", cases_in(MODULE, *OTHERS))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)


@pytest.mark.parametrize("case", cases_in(MODULE, answer="device-assert"))
def test_an_assert_counts_though_it_was_caught(cases, outcomes, case):
    assert outcomes[case.name]["message"] == case.words
    assert [each["kind"] for each in cases["findings"] if case.words in each["message"]] == ["device-assert"]


@pytest.mark.parametrize("case", cases_in(MODULE, answer="unsupported"))
def test_a_gap_is_reported_though_it_was_caught(outcomes, case):
    assert_as_stated(case, outcomes)
    assert any(case.words in gap for gap in outcomes[case.name]["gaps"])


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


@pytest.fixture(scope="module")
def two_ranks(real_user, run):
    launcher = ["torchrun", "--nproc-per-node", "2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return run(*launcher, "--local-addr=127.0.0.1", script_of_cases(real_user, ["torch_ops.collectives"]))


@pytest.mark.long
@pytest.mark.parametrize("case", cases_in("torch_ops.collectives"))
def test_a_collective_gives_its_answer_on_both_ranks(two_ranks, case):
    ranks = outcomes_of_each_rank(two_ranks)
    assert len(ranks) == 2, two_ranks.file("run/stderr.log")
    for outcomes in ranks:
        assert_as_stated(case, outcomes)


@pytest.mark.long
def test_a_mismatch_counts_though_it_was_caught_and_training_has_no_race(two_ranks):
    assert "collective-mismatch" in {finding["kind"] for finding in two_ranks["findings"]}
    races = [finding for finding in two_ranks["findings"] if finding["kind"] == "race"]
    assert {race["frames"][-1]["function"] for race in races} == {"a_collective_that_is_not_awaited"}
