"""A test that passes its limit keeps its process for the other tests, unless that could change their outcomes."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SUITE = """
import ctypes, subprocess, sys, threading, time, unittest
import kernels

with open("imports", "a") as file:
    file.write("+")
half_done = []

class Ops(unittest.TestCase):
    def test_1_slow(self):
        half_done.append(True)
        {slow}

    def test_2_next(self):
        kernels.launch("rope", overruns={overruns})
"""
STUCK = "mutex = ctypes.create_string_buffer(64); [ctypes.CDLL(None).pthread_mutex_lock(mutex) for _ in range(2)]"
PYTEST, UNITTEST = "python -m pytest -q", "python -m unittest"


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("command", "slow", "overruns", "outcome", "imports"),
    [
        (UNITTEST, "while True: pass", "False", "passed", 1),
        (UNITTEST, STUCK, "False", "passed", 2),
        (PYTEST, "time.sleep(600)", "bool(half_done)", "passed", 2),
        exhaustive(PYTEST, "time.sleep(600)", "False", "passed", 1),
        exhaustive(PYTEST, "time.sleep(600)", "True", "failed", 2),
        exhaustive(UNITTEST, "time.sleep(600)", "bool(half_done)", "passed", 2),
        exhaustive(f"{PYTEST} -x", "time.sleep(600)", "bool(half_done)", "passed", 2),
        exhaustive(
            PYTEST, "self.addCleanup(kernels.launch, 'rope', overruns=True); time.sleep(600)", "False", "passed", 1
        ),
        exhaustive(PYTEST, "threading.Timer(600, print).start(); time.sleep(600)", "False", "passed", 2),
        exhaustive(PYTEST, "subprocess.Popen(['sleep', '600']).wait()", "False", "passed", 2),
        exhaustive(PYTEST, "open('lazy.py', 'w').write('while True: pass'); import lazy", "False", "passed", 2),
    ],
)
def test_a_slow_test_costs_a_new_import_only_where_it_must(run_suite, command, slow, overruns, outcome, imports):
    result = run_suite(SUITE.format(slow=slow, overruns=overruns), command, test_timeout=0.5)
    assert [each["outcome"] for each in result["cases"].values()] == ["untestable", outcome]
    assert "raise --test-timeout" in result["cases"]["test_1_slow"]["reason"]
    assert result["verdict"] == ("reproduced" if outcome == "failed" else "untestable")
    assert Path("imports").read_text() == "+" * imports


@pytest.mark.exhaustive
def test_a_failure_that_came_before_the_slow_test_too_needs_no_new_import(run_suite):
    tests = SUITE.format(slow="time.sleep(600)", overruns=True) + "    test_0_first = test_2_next\n"
    result = run_suite(tests, UNITTEST, test_timeout=0.5)
    assert [each["outcome"] for each in result["cases"].values()] == ["failed", "untestable", "failed"]
    assert Path("imports").read_text() == "+"


@pytest.mark.exhaustive
def test_a_worker_of_xdist_stops_a_slow_test_too(run_suite):
    tests = SUITE.format(slow="time.sleep(600)", overruns="bool(half_done)")
    result = run_suite(tests, f"{PYTEST} -p xdist -n 1", test_timeout=0.5)
    assert [each["outcome"] for each in result["cases"].values()] == ["untestable", "passed"]
    assert (result["verdict"], result["findings"]) == ("untestable", [])
