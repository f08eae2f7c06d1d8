"""A long log is searched whole, and only its telling parts are kept."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.triage import excerpts
from tests.triage.reading import ILLEGAL, read, stack

CRASH = stack(ILLEGAL, "fla/b.py", prefix="[rank1]: ")


@pytest.fixture(autouse=True, scope="module")
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"BLOCK": 3000, "ENDS": 900, "BEFORE": 500, "AFTER": 200}.items():
            patch.setattr(excerpts, name, size)
        yield


def steps(count):
    return "".join(f"step {step} loss 0.25\n" for step in range(count))


@settings(max_examples=40)
@given(st.integers(0, 700), st.integers(0, 700), st.sampled_from("\n "))
def test_a_crash_is_found_wherever_it_lies(before, after, line_end):
    report = read(f"torch==2.9.1\n{steps(before)}{CRASH}{steps(after)}".replace("\n", line_end))
    assert (report.failure.kind, report.site_package) == ("illegal-address", "fla")
    if line_end == "\n":
        assert (report.findings.first.line.number, report.setup.packages) == (before + 7, {"torch": "2.9.1"})


def test_a_flood_of_errors_is_not_kept_and_hides_nothing():
    flood = "".join(f"WARNING 01-02 03:04:05 OSError: shard {n:x}{'z' * (n % 30)} is slow\n" for n in range(9000))
    log = flood + CRASH + flood
    assert sum(len(part.text) for part in excerpts.excerpts_of(io.StringIO(log), "log")) < 10_000
    assert read(log).site_package == "fla"
