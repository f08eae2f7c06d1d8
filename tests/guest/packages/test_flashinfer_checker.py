"""The checker under the real Python layer of FlashInfer."""

import pytest

from tests.guest.answers import assert_as_stated, cases_in, outcomes_of, run_cases

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("flashinfer")]

MODULE = "packages.flashinfer_cases"
FURTHER_SETUPS = [("0.3.1", "b200"), ("0.7.6.post1", "b200"), ("0.2.5", "a100"), ("0.5.3", "h100"), ("0.7.4", "h100")]
SETUPS = [
    pytest.param(("0.6.12", "b200"), marks=pytest.mark.long),
    *(pytest.param(setup, marks=pytest.mark.exhaustive) for setup in FURTHER_SETUPS),
]


@pytest.fixture(scope="module", params=SETUPS, ids="-".join)
def outcomes(real_user, request):
    release, card = request.param
    header = {"dependencies": ["flashinfer-python==0.6.12", "setuptools"], "lab": 'environment = "cu128-torch2.10"'}
    run = run_cases(real_user, [MODULE], f"--with=flashinfer-python=={release}", f"--card={card}", **header)
    assert run["verdict"] == "reproduced", run["reason"]
    outcomes = outcomes_of(run)
    assert (outcomes[f"{MODULE}.sound_trtllm_decode"]["answer"] == "skipped") == (card != "b200")
    return outcomes


@pytest.mark.parametrize("case", cases_in(MODULE))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)


DECODE = """
    import os, flashinfer, torch
    ints = lambda *values: torch.tensor(values, dtype=torch.int32, device="cuda")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(torch.empty(128 << 20, dtype=torch.uint8, device="cuda"))
    wrapper.plan(ints(0, 2), ints(0, int(os.environ["PAGE"])), ints(3), 8, 2, 128, 16)
    out = wrapper.run(torch.randn(1, 8, 128).half().cuda(), torch.ones(2, 2, 16, 2, 128).half().cuda())
    assert out.eq(1).all()
"""


@pytest.mark.parametrize(
    ("page", "verdict"),
    [pytest.param(1, "clean", marks=pytest.mark.long), pytest.param(2, "reproduced", marks=pytest.mark.exhaustive)],
)
def test_an_ordinary_script_gets_its_verdict(real_user, page, verdict):
    header = 'environment = "cu128-torch2.10"\nmust-reach = ["flashinfer"]'
    script = real_user.script(DECODE, dependencies=["flashinfer-python==0.6.12", "setuptools"], lab=header)
    answer = real_user.run(script, "--with", "flashinfer-python==0.6.12", "--env", f"PAGE={page}")
    assert (answer["verdict"], answer["kernels"]) == (verdict, {"flashinfer": ["run"]}), answer["reason"]
