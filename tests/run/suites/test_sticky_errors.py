"""On a real card, one illegal access fails every later CUDA call of its process."""

import pytest

pytestmark = pytest.mark.slow

CULPRIT = """
    import pytest
    from kernels import spoil, synchronize

    def test_before(): synchronize()
    def test_culprit(): spoil()

    @pytest.mark.parametrize("n", range(20))
    def test_after(n): synchronize()
"""


@pytest.fixture
def run_on_a_card(gpu_user, run_suite, monkeypatch):
    monkeypatch.setenv("PATH", gpu_user.variables["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda *args, **options: run_suite(*args, device="cuda", sanitizer="none", **options)


@pytest.mark.parametrize("flags", ["", pytest.param("-p xdist -n 2", marks=pytest.mark.slow)])
def test_the_rest_of_the_suite_runs_in_a_new_process(run_on_a_card, flags):
    result = run_on_a_card(CULPRIT, f"python -m pytest -q {flags}")
    assert result["tests"] == {"passed": 21, "failed": 1, "skipped": 0, "untestable": 0}
    (finding,) = result["findings"]
    assert (finding["kind"], finding["count"]) == ("illegal-address", 1)
    assert finding["tests"] == ["test_ops.py::test_culprit"]
    assert (result["verdict"], result["cases"]["test_culprit"]["alone"]) == ("reproduced", "failed")
    assert any("test_culprit spoilt the CUDA context. It fails alone too" in note for note in result["notes"])


def test_a_test_that_passes_alone_is_a_victim(run_on_a_card):
    tests = """
        from kernels import spoil, synchronize
        damaged = []
        def test_damages(): damaged.append(True)
        def test_victim():
            if damaged: spoil()
            synchronize()
        def test_after(): synchronize()
    """
    result = run_on_a_card(tests)
    assert [result["cases"][name]["outcome"] for name in ("test_victim", "test_after")] == ["failed", "passed"]
    assert (result["verdict"], result["cases"]["test_victim"]["alone"]) == ("reproduced", "passed")
    assert any("test_victim met a spoilt CUDA context. It passes alone" in note for note in result["notes"])


def test_stopping_at_the_first_failure_is_respected(run_on_a_card):
    result = run_on_a_card(CULPRIT, "python -m pytest -q -x")
    assert (result["verdict"], result["tests"]["passed"], result["tests"]["failed"]) == ("reproduced", 1, 1)


def test_unittest_carries_on_too(run_on_a_card):
    tests = """
        import unittest
        from kernels import spoil, synchronize
        class Ops(unittest.TestCase):
            def test_1(self): spoil(); synchronize()
            def test_2(self): synchronize()
    """
    result = run_on_a_card(tests, "python -m unittest")
    assert result["tests"] == {"passed": 1, "failed": 1, "skipped": 0, "untestable": 0}


def test_on_a_card_a_test_past_its_limit_is_a_hang(run_on_a_card):
    result = run_on_a_card("import time\ndef test_stuck(): time.sleep(60)\ndef test_last(): ...", test_timeout=1)
    assert (result["failure"]["kind"], result["failure"]["test"]) == ("hang", "test_ops.py::test_stuck")
    assert result["cases"]["test_last"]["outcome"] == "passed"
