import pytest

from tests.search.test_bisect import bisect, changes, publish

pytestmark = [pytest.mark.slow, pytest.mark.long]

# Each version counts its own runs, and a bad one fails in every second.
SOMETIMES = """
import os, toy
with open(os.environ["HOME"] + "/" + toy.__version__, "ab") as runs:
    runs.write(b".")
    if runs.tell() % 2 == 0:
        toy.work()
"""


def test_a_flaky_search_states_its_confidence_and_calls_no_lucky_version_clean(user, index, tmp_path):
    publish(index, "vxx")
    answer = bisect(user, "toy", "1.0", "3.0", "--flaky", code=SOMETIMES, HOME=str(tmp_path))
    assert (changes(answer), answer["pin"]) == ([("broke", "1.0", "2.0")], "toy==1.0")
    assert answer["confidence"] >= 0.99
    assert f"Confidence {answer['confidence']:.1%}" in answer["answer"]
    assert [probe["version"] for probe in answer["probes"] if probe["verdict"] == "clean"] == ["1.0"]
    assert all(probe["runs"] == len((tmp_path / probe["version"]).read_text()) for probe in answer["probes"])
    assert list((tmp_path / "cache/verdicts").iterdir()) == []


def test_an_ordinary_search_that_sees_two_verdicts_says_so(user, index, tmp_path):
    publish(index, "vxx")
    (tmp_path / "3.0").write_text(".")
    answer = bisect(user, "toy", "1.0", "3.0", code=SOMETIMES, HOME=str(tmp_path))
    assert changes(answer) == [("broke", "1.0", "2.0")]
    (note,) = answer["notes"]
    assert note.startswith("2.0 gave two verdicts: clean, then reproduced.")
    assert "--flaky" in note
