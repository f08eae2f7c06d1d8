"""The checker under the real Python layer of flash-attn."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("flash-attn")]

VALID = [
    *("plain", "bf16", "causal", "grouped heads", "padded head size", "more keys", "fewer keys", "empty sequence"),
    *("window", "softcap", "alibi", "scale", "several blocks", "batched", "batched decode", "qkv in one tensor"),
    *("paged", "dropout", "autocast", "unused slots at the end", "max_seqlen_k that is not used"),
    *("cache", "cache that is only read", "cache with options", "cache with an odd head size"),
    *("cache entries and padding", "rotary in halves", "rotary in pairs", "paged cache", "garbage in unused slots"),
    *("dropped page before the window", "many heads in few groups"),
]
INVALID = {
    "past q": "CheckerFinding: [illegal-address] cu_seqlens_q ends at 9, but q has 8 tokens",
    "past k": "CheckerFinding: [illegal-address] cu_seqlens_k ends at 8, but k has 6 tokens",
    "negative": "CheckerFinding: [illegal-address] cu_seqlens_q starts at -1",
    "out of order": "CheckerFinding: [illegal-address] cu_seqlens_k ends at 9, but k has 8 tokens",
    "short max_seqlen_q": "CheckerFinding: [wrong-result] max_seqlen_q is 3, but cu_seqlens_q holds a sequence of 4",
    "short max_seqlen_k": "CheckerFinding: [wrong-result] max_seqlen_k is 3",
    "short max_seqlen_k in a window": "CheckerFinding: [wrong-result] max_seqlen_k is 3",
    "short max_seqlen_k with pages": "CheckerFinding: [wrong-result] max_seqlen_k is 256",
    "keys that fall": "CheckerFinding: [wrong-result] cu_seqlens_k falls from 6 to 4 at index 2",
    "shared rows": "CheckerFinding: [wrong-result] cu_seqlens_q falls, so that two sequences both write token 4",
    "past in backward": "CheckerFinding: [illegal-address] cu_seqlens_q ends at 11",
    "absent page": "CheckerFinding: [illegal-address] block_table names page 3, but k has 3 pages",
    "too few pages": "CheckerFinding: [illegal-address] sequence 0 has 513 keys",
    "misaligned": "CheckerFinding: [misaligned-address] a row of q starts 8 bytes",
    "too many sequences": "GridTooLarge: no GPU can launch a grid for 65536 sequences",
    "too many heads": "GridTooLarge: no GPU can launch a grid for 65536 heads",
    "too many heads to split": "GridTooLarge: no GPU can launch a grid for 65536 heads",
    "fp32": "Rejected: q is torch.float32",
    "mixed types": "Rejected: k is torch.bfloat16",
    "int64": "Rejected: cu_seqlens_q is torch.int64",
    "large head": "Rejected: the head size is 264",
    "odd groups": "Rejected: k has 3 heads",
    "other head size": "Rejected: k has head size 32",
    "other batch": "Rejected: cu_seqlens_k has shape (2,)",
    "absent page of a cache": "CheckerFinding: [illegal-address] block_table names page 4, but k has 4 pages (at [0, 1",
    "dropped page in the window": "CheckerFinding: [illegal-address] block_table names page -1",
    "full cache": "CheckerFinding: [illegal-address] sequence 1 has 19 cached and 2 new keys, but k_cache holds 20",
    "full table": "CheckerFinding: [wrong-result] sequence 0 has 255 cached and 2 new keys, but its block_table row",
    "absent entry": "CheckerFinding: [illegal-address] cache_batch_idx names entry 4, but k_cache has 4",
    "too few entries": "CheckerFinding: [illegal-address] q has more sequences than the 1 of cache_batch_idx",
    "more sequences than the cache": "CheckerFinding: [illegal-address] q has more sequences than the 4 of k_cache",
    "negative padding": "CheckerFinding: [illegal-address] cache_leftpad makes sequence 0 start at key -1",
    "past the rotary table": "CheckerFinding: [illegal-address] cache_seqlens puts a token at position 20",
    "entries with pages": "Rejected: cache_batch_idx cannot be used with a block_table",
    "other arguments": "UnsupportedCall: the flash-attn checker does not know fwd with 3 arguments",
}


@pytest.fixture(scope="module", params=["virtual"])
def run(real_user, request):
    return real_user.run(Path(__file__).with_name("flash_attn_calls.py"), "--device", request.param)


@pytest.fixture(scope="module")
def outcomes(run):
    assert run["passes"][0]["exit_code"] == 0, run.file("run/stderr.log")
    return json.loads(run.file("run/stdout.log"))


@pytest.mark.parametrize("call", VALID)
def test_a_valid_call_agrees_with_torch_forward_and_backward(outcomes, call):
    # Two units in the last place of an fp16 value between 4 and 8.
    assert outcomes[call] < 8e-3


@pytest.mark.parametrize("call", INVALID)
def test_an_invalid_call_is_caught_with_its_numbers(outcomes, call):
    assert outcomes[call].startswith(INVALID[call])


@pytest.mark.parametrize("run", ["virtual"], indirect=True)
def test_on_the_virtual_gpu_graphs_are_replayed_and_devices_are_checked(outcomes):
    assert outcomes["graph"] < 8e-3
    assert outcomes["past q in a replay"].startswith("CheckerFinding: [illegal-address] cu_seqlens_q ends at 10")
    assert outcomes["cache in a graph"] < 8e-3
    assert outcomes["absent page in a replay"].startswith("CheckerFinding: [illegal-address] block_table names page 2")
    assert outcomes["unwritten lengths"].startswith("CheckerFinding: [uninitialised-read]")
    assert outcomes["edges on the cpu"] == "Rejected: cu_seqlens_q must be on CUDA"


def test_rows_outside_every_sequence_are_uninitialised_and_noted(run, outcomes):
    assert outcomes["padding"].startswith("CheckerFinding: [uninitialised-read]")
    assert "covers 6 of the 8 tokens" in run["notes"][0]


def test_a_finding_counts_though_the_script_caught_it(run):
    assert (run["verdict"], run["evidence"]) == ("reproduced", "cpu-check")
    assert run["failure"]["message"] == "cu_seqlens_q ends at 9, but q has 8 tokens"
    assert run["kernels"] == {"flash_attn": ["bwd", "fwd", "fwd_kvcache", "varlen_bwd", "varlen_fwd"]}


def own_script(user, code, lab=""):
    start = "import os, torch, flash_attn\nq = torch.ones(1, 8, 2, 16, device=os.environ['LAB_DEVICE']).half()\n"
    lab = f'environment = "cu128-torch2.10"\ndate = 2026-03-21\n{lab}'
    return user.run(user.script(start + code, dependencies=["flash-attn==2.8.3"], lab=lab))


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "lab", "words"),
    [
        ("try: flash_attn.flash_attn_func(q, q, q, 0.1, return_attn_probs=True)\nexcept: pass", "", "probabilities"),
        ("flash_attn.flash_attn_func(q, q, q).sum().item()", "shapes-only = true", "needs the values"),
        ("q.to('cuda:1')", "", "needs a GPU"),
    ],
)
def test_what_the_checker_cannot_follow_is_never_clean(real_user, code, lab, words):
    answer = own_script(real_user, code, lab)
    assert answer["verdict"] == "untestable"
    assert words in answer["reason"]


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
