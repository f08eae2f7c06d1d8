"""A known answer is given only on good evidence."""

import json

import pytest

from lab.model.repro import read_repro
from lab.support import paths
from tests.triage.reading import ILLEGAL, facts, stack

HEADERS = {
    "overrun": """dependencies = ["trl==1.2.0", "liger-kernel==0.6.0"]
[tool.lab]
title = "Otter2.5 reads past the end of q"
report = "https://github.com/some/where/issues/123"
suspects = ["trl"]
expect = {kind = "illegal-address", site = "liger_kernel"}""",
    "stall": """[tool.lab]
title = "A deterministic backward pass hangs on SM100"
suspects = ["einops"]
expect = {kind = "hang"}""",
    "grid": """dependencies = ["timm==1.0.0"]
[tool.lab]
title = "Beaver2.5 has too many blocks"
expect = {kind = "exception", site = "timm", message = "invalid (configuration )?argument"}""",
    "refusal": """[tool.lab]
title = "The host refuses"
expect = {kind = "assertion", message = "needs two blocks"}""",
}
CRASH = stack(ILLEGAL, "trl/a.py", "liger_kernel/b.py")


@pytest.fixture(autouse=True)
def repros(tmp_path, monkeypatch):
    for name, header in HEADERS.items():
        lines = ["/// script", *header.splitlines(), "///"]
        (tmp_path / f"{name}.py").write_text("".join(f"# {line}\n" for line in lines) + "rearrange_many_tensors()")
    monkeypatch.setattr("lab.triage.report.shipped_repros", lambda: list(map(read_repro, tmp_path.glob("*.py"))))
    monkeypatch.setattr(paths, "ANSWERS", tmp_path / "answers.json")


@pytest.mark.parametrize(
    ("text", "known", "similar"),
    [
        (f"Otter2_5ForCausalLM\n{CRASH}", ["overrun"], []),
        (f"Same as some/where#123\n{CRASH}", ["overrun"], []),
        ("AssertionError: this needs two blocks", ["refusal"], []),
        (f"Otter2.5, trl 1.4.0\n{CRASH}", [], ["overrun"]),
        ("Otter2.5 under trl\n" + stack(ILLEGAL, "liger_kernel/b.py"), [], ["overrun"]),
        ("einops.rearrange_many_tensors hangs on SM100 in a deterministic backward pass", ["stall"], []),
        ("einops.rearrange_many_tensors hangs on SM100", [], ["stall"]),
        (CRASH, [], []),
        ("RuntimeError: CUDA error: invalid configuration argument", [], []),
        (stack("RuntimeError: Triton Error [CUDA]: invalid argument", "timm/a.py"), [], []),
        ("Beaver2.5\n" + stack("RuntimeError: CUDA error: invalid argument", "timm/a.py"), [], ["grid"]),
        (f"Same as some/where#1234\n{CRASH}", [], []),
        ("Otter2.5\n" + stack(ILLEGAL, "trl/a.py", "fla/b.py"), [], []),
        ("Otter2.5, some/where#123\n" + stack("KeyError: 1", "trl/a.py", "liger_kernel/b.py"), [], []),
        ("AssertionError: something else", [], []),
    ],
)
def test_a_match_needs_more_than_a_kind_and_a_package(text, known, similar):
    found = facts(text)
    assert ([each["repro"] for each in found["known"]], found["similar"]) == (known, similar)


def test_the_answer_comes_with_the_match_if_there_is_one():
    report = f"Otter2.5\n{CRASH}"
    assert facts(report)["known"] == [{"repro": "overrun", "answer": None, "page": None}]
    paths.ANSWERS.write_text(json.dumps({"overrun": {"answer": "Fixed in 1.3.", "page": "results/overrun.md"}}))
    assert facts(report)["known"] == [{"repro": "overrun", "answer": "Fixed in 1.3.", "page": "results/overrun.md"}]
