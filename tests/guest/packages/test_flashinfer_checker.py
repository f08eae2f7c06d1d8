"""The checker under the real Python layer of FlashInfer."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("flashinfer")]

SOUND = [
    *("decode", "decode in HND, from a tuple", "decode with options", "decode on tensor cores", "decode from fp8"),
    *("decode with a padded request", "garbage in unused slots", "long decode"),
    *("prefill", "prefill in HND, from a tuple", "prefill with options", "as SGLang"),
    *("graph", "graph on tensor cores", "custom mask", "append"),
]
ILLEGAL, WRONG = "CheckerFinding: [illegal-address]", "CheckerFinding: [wrong-result]"
REFUSED, UNTESTABLE = "Rejected:", "UnsupportedCall:"
OTHERS = {
    "absent page": (ILLEGAL, "paged_kv_indices[1] names page 8 for request 0, but the cache has 8 pages"),
    "negative page on tensor cores": (ILLEGAL, "names page -1"),
    "absent page in prefill": (ILLEGAL, "names page 8 for request 0"),
    "absent page before the window": (ILLEGAL, "paged_kv_indices[0] names page 8"),
    "absent page in a replay": (ILLEGAL, "paged_kv_indices[2] names page 8"),
    "absent page in an append": (ILLEGAL, "kv_indices[1] names page 8"),
    "absent page of a huge cache": (ILLEGAL, "names page 70000"),
    "too few indices": (ILLEGAL, "request 1 needs paged_kv_indices[2], but that has 2 entries"),
    "too few indices in prefill": (ILLEGAL, "indices[2], but that has 2 entries"),
    "short mask": (ILLEGAL, "needs a mask of 137 entries, but it has 128"),
    "long last page": (WRONG, "is said to hold 17 keys, but a page holds 16"),
    "long last page in prefill": (WRONG, "is said to hold 17 keys"),
    "falling indptr": (WRONG, "goes from 3 to 2 for request 1"),
    "falling indptr in prefill": (REFUSED, "should be non-negative"),
    "odd group": (REFUSED, "group_size: 7"),
    "small workspace": (REFUSED, "need 26000 bytes, but the float workspace has 1024"),
    "small workspace in prefill": (REFUSED, "batch_prefill_tmp_v"),
    "empty last page": (UNTESTABLE, "an empty last page for request 0"),
    "int64 indices": (UNTESTABLE, "no contiguous list of int32"),
    "changed after the plan": (UNTESTABLE, "another number of pages for request 0"),
    "output from a huge cache": (UNTESTABLE, "needs the values of a tensor that has none"),
    "rotary": (UNTESTABLE, "pos_encoding_mode"),
    "ragged": (UNTESTABLE, "does not know BatchPrefillWithRaggedKVCacheRun"),
    "another module": (UNTESTABLE, "not the module single_decode"),
}
BLACKWELL = [
    pytest.param(("0.6.12", "b200"), marks=pytest.mark.long, id="0.6.12-b200"),
    pytest.param(("0.3.1", "b200"), marks=pytest.mark.exhaustive, id="0.3.1-b200"),
    pytest.param(("0.7.6.post1", "b200"), marks=pytest.mark.exhaustive, id="0.7.6-b200"),
]
EARLIER_CARDS = [
    pytest.param((release, card), marks=pytest.mark.exhaustive, id=f"{release}-{card}")
    for release, card in (("0.2.5", "a100"), ("0.5.3", "h100"), ("0.7.4", "h100"))
]


@pytest.fixture(scope="module")
def outcomes_on(real_user):
    known = {}

    def outcomes(release, card):
        if (release, card) not in known:
            script = Path(__file__).with_name("flashinfer_calls.py")
            run = real_user.run(script, "--with", f"flashinfer-python=={release}", "--card", card)
            assert (run["verdict"], run["passes"][0]["exit_code"]) == ("reproduced", 0), run["reason"]
            known[release, card] = json.loads(run.file("run/stdout.log").splitlines()[-1])
        return known[release, card]

    return outcomes


def differing(outcomes, calls):
    # One unit in the last place of an fp16 value between 4 and 8.
    return {call: outcomes[call] for call in calls if isinstance(outcomes[call], str) or not outcomes[call] < 4e-3}


@pytest.mark.parametrize("setup", [*BLACKWELL, *EARLIER_CARDS])
def test_a_sound_call_agrees_with_torch(outcomes_on, setup):
    assert differing(outcomes_on(*setup), SOUND) == {}


@pytest.mark.parametrize("setup", [*BLACKWELL, *EARLIER_CARDS])
def test_any_other_call_is_a_finding_a_refusal_or_untestable(outcomes_on, setup):
    outcomes = outcomes_on(*setup)
    for call, (kind, words) in OTHERS.items():
        assert str(outcomes[call]).startswith(kind), (call, outcomes[call])
        assert words in outcomes[call], call


@pytest.mark.parametrize("setup", BLACKWELL)
def test_a_prebuilt_kernel_has_real_outputs_and_only_leads(outcomes_on, setup):
    outcomes = outcomes_on(*setup)
    assert differing(outcomes, ["trtllm decode", "trtllm prefill"]) == {}
    assert outcomes["absent page in trtllm"].startswith(f"{UNTESTABLE} block_tables names page 8")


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
