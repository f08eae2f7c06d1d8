"""Small reports, each with one way in which a paste can go wrong. The answers are model-labelled."""

import json

import pytest

from lab.triage.drafting import draft_from
from tests.triage.reading import PASTES, facts, read


@pytest.mark.parametrize("paste", sorted(PASTES.glob("*.txt")), ids=lambda paste: paste.stem)
def test_a_paste_reads_as_its_answer_says(paste):
    answer, found = json.loads(paste.with_suffix(".json").read_bytes()), facts(paste.read_text())
    assert {key: found[key] for key in answer} == answer


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("n02", ["import flash_attn\nimport torch\n", "flash_attn_varlen_func(x, x, x"], ["NotImplemented"]),
        ("n03", ["import torch\n", 'DEVICE = "cuda"'], []),
        ("n04", ["transformers==4.47.1"], []),
        ("n05", ["\n    tl.store(dst + at"], [" 12 "]),
        ("n06", ["no code"], ["oldmeter"]),
        ("n07", ["torch.ones(50"], ["torch.ones(64"]),
        ("n08", ["SIZE = 130"], ["SIZE = 128"]),
        ("n09", ["asserts nothing"], []),
        ("n11", ["tests/ops/test_gla.py", "--command"], ["no code"]),
        ("n13", ['line = "double[(1,)](x, x, BLOCK=64)"'], ["cut off", "kind ="]),
    ],
)
def test_a_draft_has_the_edits_that_a_person_would_make(name, has, lacks):
    (paste,) = PASTES.glob(f"{name}*.txt")
    draft = draft_from(read(paste.read_text()))
    text = "\n".join([draft.text, *draft.notes])
    assert [words for words in has if words not in text] == []
    assert [words for words in lacks if words in text] == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("The gradient is always zero with the fused kernel.", "wrong-result"),
        ("top_k gives impossible token ids", "wrong-result"),
        ("The kernel writes past the end of the buffer.", "illegal-address"),
        ("An out-of-bounds read in the backward pass", "illegal-address"),
        ("The pointer offset wraps around for long rows.", "illegal-address"),
        ("[10:02:03.5] coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_MMU_FAULT (20)", "illegal-address"),
        ("coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_MISALIGNED_ADDRESS (6)", "misaligned-address"),
        ("coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_ASSERT (12)", "device-assert"),
        ("Printing the kernel's output gives a false result", "wrong-result"),
        ("An illegal memory access on a card.\nOn the CPU it is a segmentation fault (SIGSEGV).", "illegal-address"),
        ("With a large batch it will raise `RuntimeError: the grid is too tall`.", "exception"),
        ("try:\n    step()\nexcept ValueError: pass", None),
        ('if wide: raise Stop("ValueError: too wide")', None),
        ("There is no out-of-bounds read here.", None),
        ("Loading gives an unexpected warning.", None),
        ("The output is exactly 512 tokens long.", None),
    ],
)
def test_a_failure_in_other_words(text, kind):
    assert facts(text)["kind"] == kind


@pytest.mark.parametrize("prefix", ["", "2026-03-01T10:00:00.1234567Z ", "[10:00:01] ", "10:00:01"])
def test_what_uv_has_removed_is_not_installed(prefix):
    lines = [" + torch==2.9.1", "Uninstalled 2 packages", " - torch==2.9.1", " + torch==2.8.0", " - peft==0.9.0"]
    assert facts("\n".join(["log:", *(prefix + line for line in lines)]))["packages"] == {"torch": "2.8.0"}


def test_a_list_with_bullets_and_a_version_in_a_sentence():
    assert facts("- torch==2.9.1\n- peft==0.9.0")["packages"] == {"torch": "2.9.1", "peft": "0.9.0"}
    assert facts("It crashes again. vLLM is still v0.7.3")["packages"] == {"vllm": "0.7.3"}


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("someone opened this issue on Mar 3, 2025 · 4 comments", "2025-03-03"),
        ("Date: 14 September 2025", "2025-09-14"),
        ('"created_at": "2025-07-01T10:00:00Z",', "2025-07-01"),
        ("2025-06-01 10:00:00 step 1\n2025-06-02 10:00:00 step 2", "2025-06-02"),
        ("Python version: 3.12.3 (main, Jan 17 2025, 18:03:48)", None),
        ("opened on 2025-13-45", None),
    ],
)
def test_the_day_of_a_report(text, day):
    assert facts(text)["date"] == day
