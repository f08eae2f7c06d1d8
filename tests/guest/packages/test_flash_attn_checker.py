"""The checker under the real Python layer of flash-attn."""

import json
from pathlib import Path

import pytest

from tests.guest.answers import (
    assert_as_stated,
    cases_in,
    outcomes_of,
    run_cases,
)

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("flash-attn")]

MODULE = "packages.flash_attn_cases"
ENVIRONMENT = 'environment = "cu128-torch2.10"\ndate = 2026-03-21'


@pytest.fixture(scope="module")
def run(real_user):
    return run_cases(real_user, [MODULE], dependencies=["flash-attn==2.8.3"], lab=ENVIRONMENT)


@pytest.fixture(scope="module")
def outcomes(run):
    return outcomes_of(run)


@pytest.mark.parametrize("case", cases_in(MODULE))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)


def test_rows_outside_every_sequence_are_noted(run):
    assert "covers 6 of the 8 tokens" in run["notes"][0]


def test_a_finding_counts_though_the_script_caught_it(run):
    assert (run["verdict"], run["evidence"]) == ("reproduced", "cpu-check")
    assert run["failure"]["message"] == "cu_seqlens_q ends at 9, but q has 8 tokens"
    assert run["kernels"] == {"flash_attn": ["bwd", "fwd", "fwd_kvcache", "varlen_bwd", "varlen_fwd"]}


def own_script(user, code, lab=""):
    start = "import os, torch, flash_attn\nq = torch.ones(1, 8, 2, 16, device=os.environ['LAB_DEVICE']).half()\n"
    lab = f"{ENVIRONMENT}\n{lab}"
    return user.run(user.script(start + code, dependencies=["flash-attn==2.8.3"], lab=lab))


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "lab", "words"),
    [
        ("try: flash_attn.flash_attn_func(q, q, q, 0.1, return_attn_probs=True)\nexcept: pass", "", "probabilities"),
        ("q.to('cuda:1')", "", "needs a GPU"),
    ],
)
def test_what_the_checker_cannot_follow_is_never_clean(real_user, code, lab, words):
    answer = own_script(real_user, code, lab)
    assert answer["verdict"] == "untestable"
    assert words in answer["reason"]


@pytest.mark.long
def test_a_small_card_has_no_backward_pass_for_large_heads_with_dropout(real_user):
    code = "q = q.repeat(1, 1, 1, 16).requires_grad_()\nflash_attn.flash_attn_func(q, q, q, 0.1).sum().backward()"
    failure = own_script(real_user, code, 'card = "rtx4090"')["failure"]
    assert (failure["kind"], "launches no kernel" in failure["message"]) == ("wrong-result", True)


@pytest.mark.long
def test_the_checker_is_in_child_processes_too(real_user):
    code = (
        "def work(rank):\n    cu = torch.tensor([0, 9]).int().cuda()\n"
        "    flash_attn.flash_attn_varlen_func(q[0], q[0], q[0], cu, cu, 9, 9)\n"
        "if __name__ == '__main__': torch.multiprocessing.spawn(work)"
    )
    failure = own_script(real_user, code)["failure"]
    assert (failure["kind"], failure["site"]) == ("illegal-address", "flash_attn")


# Each of these has an argument list, a layout or a setup.py that the one before it lacks.
OTHER_RELEASES = (
    *("2.0.0.post1", "2.0.6", "2.1.0", "2.2.0", "2.2.5", "2.3.0", "2.3.2", "2.3.6", "2.4.0.post1", "2.4.1", "2.5.0"),
    *("2.5.7", "2.6.0.post1", "2.6.3", "2.7.0.post2"),
)


@pytest.mark.parametrize(
    "release",
    [
        pytest.param("2.0.3", marks=pytest.mark.long),
        *(pytest.param(release, marks=pytest.mark.exhaustive) for release in OTHER_RELEASES),
    ],
)
def test_an_older_release_installs_and_is_checked(real_user, release):
    run = real_user.run(Path(__file__).with_name("flash_attn_any_release.py"), "--with", f"flash-attn=={release}")
    assert run["verdict"] == "reproduced", run["reason"]
    outcomes = json.loads(run.file("run/stdout.log"))
    assert "[illegal-address] cu_seqlens_q ends at 13, but q has 12 tokens" in outcomes.pop("past q")
    if not release.startswith(("2.0.", "2.1.")):
        assert "[illegal-address] sequence 0 has 9 cached and 2 new keys" in outcomes.pop("past the cache")
    assert all(error < 8e-3 for error in outcomes.values()), outcomes
