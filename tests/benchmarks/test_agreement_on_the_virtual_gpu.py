"""The virtual half of the agreement benchmark, with real torch and Triton."""

import json

import pytest

from tests.benchmarks.test_agreement import BENCHMARKS, benchmark, result


@pytest.mark.real
@pytest.mark.long
def test_real_runs_on_the_virtual_gpu_are_held_against_a_cards_results(real_user, tmp_path):
    header = 'environment = "cu128-torch2.10"\ndate = 2026-03-21'
    python = real_user.run(real_user.script("import sys; print(sys.executable)", lab=header)).file("run/stdout.log")
    lines = (BENCHMARKS / "agreement_cases.py").read_text().splitlines()
    line = lines.index("    values = tl.load(table + rows)") + 1
    (tmp_path / "card").mkdir()
    for twin in ("planted", "sound"):
        card = result(kernel_line=f"/there/agreement_cases.py:{line}")
        (tmp_path / f"card/bad_gather_index-{twin}.json").write_text(json.dumps(card))
    done = benchmark(real_user, "gather", "--python", python.strip(), "--card-from", tmp_path, "--output", tmp_path)
    assert [row.split()[:2] for row in done.stdout.splitlines()[:2]] == [
        ["agree", "bad_gather_index-planted"],
        ["differ", "bad_gather_index-sound"],
    ], done.stdout
    assert done.returncode == 1
