"""Real regressions in public packages. The recorded answers are model-labelled."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

CASES = [
    pytest.param(file, id=file.stem, marks=pytest.mark.long if "batch-encode" in file.stem else pytest.mark.exhaustive)
    for file in sorted(Path(__file__).with_name("bisect_cases").glob("*.json"))
]


@pytest.mark.parametrize("recorded", CASES)
def test_it_gives_the_recorded_answer(real_user, recorded):
    case = json.loads(recorded.read_text())
    # The case's own ten seconds for each of nine hangs would be most of this file's time.
    more = ["--all", "--timeout", "4"] if case["all"] else []
    script = recorded.with_suffix(".py")
    answer = real_user.lab("bisect", case["package"], case["from"], case["to"], "--repro", script, *more, "--json")
    assert [{key: change[key] for key in case["changes"][0]} for change in answer["changes"]] == case["changes"]
    assert {probe["version"]: probe["verdict"] for probe in answer["probes"]}.items() <= case["verified"].items()


@pytest.mark.exhaustive
def test_qwen35s_boundary_is_found_through_forks_and_holds_when_run_plainly(real_user):
    answer = real_user.lab("bisect", "transformers", "5.1.0", "5.5.0", "--repro", "qwen35-fa2", "--json")
    (change,) = answer["changes"]
    assert (change["direction"], change["before"], change["after"]) == ("fixed", "5.3.0", "5.4.0")
    assert change["confirmed"] is True
    assert any(probe["forked"] for probe in answer["probes"])
    plain = [real_user.run("qwen35-fa2", "--with", f"transformers=={change[side]}") for side in ("before", "after")]
    assert [run["verdict"] for run in plain] == ["reproduced", "clean"]
