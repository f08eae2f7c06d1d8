"""A result for each test, and the verdict of the suite as a whole."""

from pathlib import Path

import pytest

from lab import LabError

MIXED = """
    import pytest
    from kernels import launch, launch_unknown

    def test_tolerance():
        launch("norm")
        assert 1.001 == 1

    @pytest.mark.parametrize("T", [8, 16, 32])
    @pytest.mark.parametrize("D", [60, 64])
    def test_rope(D, T):
        launch("rope", overruns=D == 60)

    def test_caught():
        with pytest.raises(RuntimeError):
            launch("gate", overruns=True)

    def test_unknown():
        launch_unknown()

    @pytest.mark.skip(reason="needs two cards")
    def test_skipped(): ...
"""
NO_FINDING = """
    from kernels import launch, launch_unknown

    def test_tolerance():
        launch("norm")
        assert 1.001 == 1

    def test_unknown():
        launch_unknown()

    def test_sound():
        launch("rope")
"""
XDIST = "python -m pytest -q -p xdist -n 2"


def outcomes(result):
    return {name: case["outcome"] for name, case in result["cases"].items()}


@pytest.mark.parametrize("command", ["python -m pytest -q", pytest.param(XDIST, marks=pytest.mark.slow)])
def test_each_finding_is_listed_once_with_its_tests(run_suite, command):
    result = run_suite(MIXED, command)
    assert (result["verdict"], result["failure"]["kind"]) == ("reproduced", "illegal-address")
    assert result["tests"] == {"passed": 3, "failed": 5, "skipped": 1, "untestable": 1}
    findings = {each["kernel"]: each for each in result["findings"]}
    assert {kernel: each["count"] for kernel, each in findings.items()} == {"rope": 3, "gate": 1}
    assert sorted(findings["rope"]["tests"]) == [f"test_ops.py::test_rope[60-{T}]" for T in (16, 32, 8)]
    assert findings["rope"]["parameters"] == ["test_rope: all 3 with D=60; none with D=64"]
    assert [each["tests"] for each in result["other_failures"]] == [["test_ops.py::test_tolerance"]]
    assert "1 test was not checked: the checker does not know `tt.odd`" in result["notes"]


def test_findings_only_passes_a_missed_tolerance_and_an_accepted_unchecked_test(user, run_suite):
    assert run_suite(NO_FINDING)["verdict"] == "reproduced"
    result = run_suite(NO_FINDING, "python -m pytest -q -x", findings_only=True)
    assert (result["verdict"], result["failure"]) == ("untestable", None)
    assert result["reason"].startswith("1 test was not checked: test_ops.py::test_unknown: the checker does not know")
    user.write("accepted.txt", Path(result["path"], "findings.txt").read_text())
    result = run_suite(NO_FINDING, "python -m pytest -q -x", findings_only=True, accept="accepted.txt")
    assert (result["verdict"], result["failure"]) == ("clean", None)
    assert outcomes(result) == {"test_tolerance": "failed", "test_unknown": "untestable", "test_sound": "passed"}
    assert "1 passed, 1 failed, 1 not checked" in result["reason"]
    assert len(result["other_failures"]) == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("launch_unknown()", "no test was checked: the checker does not know"),
        ("import not_installed", "no test was checked: an import failed"),
        ("raise TypeError('before any kernel')", "no test that was checked has run a kernel"),
        ("launch('rope'); pytest.exit('enough', 0)", ""),
    ],
)
def test_a_gate_that_checked_nothing_is_not_clean(run_suite, body, reason):
    tests = f"import pytest\nfrom kernels import *\ndef test_one(): {body}\ndef test_two(): {body}"
    result = run_suite(tests, findings_only=True)
    assert result["verdict"] == "untestable"
    assert reason in result["reason"]


def test_a_file_that_cannot_be_collected_fails_the_gate(user, run_suite):
    user.write("test_broken.py", "import not_installed")
    for flags in ("", "--continue-on-collection-errors"):
        assert run_suite(NO_FINDING, f"python -m pytest -q {flags}", findings_only=True)["verdict"] == "untestable"


def test_a_slow_test_is_stopped_and_the_others_run(run_suite):
    tests = """
        import time
        from kernels import launch
        def test_first(): launch("rope")
        def test_slow(): time.sleep(60)
        def test_last(): launch("rope")
    """
    result = run_suite(tests, test_timeout=1)
    assert outcomes(result) == {"test_first": "passed", "test_slow": "untestable", "test_last": "passed"}
    assert result["verdict"] == "untestable"
    assert "1 test was not checked: it passed the limit of 1 s; raise --test-timeout" in result["notes"]


@pytest.mark.parametrize("command", ["python -m pytest -q", pytest.param(XDIST, marks=pytest.mark.slow)])
def test_a_crash_fails_its_own_test_only(run_suite, command):
    result = run_suite("import ctypes\ndef test_crash(): ctypes.string_at(0)\ndef test_last(): ...", command)
    assert outcomes(result) == {"test_crash": "failed", "test_last": "passed"}
    assert (result["verdict"], result["failure"]["kind"]) == ("reproduced", "segfault")
    assert result["failure"]["test"] == "test_ops.py::test_crash"


def test_unittest_gets_the_same_results(run_suite):
    tests = """
        import unittest
        from kernels import launch, launch_unknown

        class Ops(unittest.TestCase):
            def test_overrun(self): launch("rope", overruns=True)
            def test_sound(self): launch("rope")
            def test_unknown(self): launch_unknown()
            @unittest.skip("later")
            def test_skipped(self): ...
    """
    result = run_suite(tests, "python -m unittest", findings_only=True)
    assert result["tests"] == {"passed": 1, "failed": 1, "skipped": 1, "untestable": 1}
    assert [each["tests"] for each in result["findings"]] == [["test_ops.Ops.test_overrun"]]


def test_a_script_has_no_counts(run_here):
    assert run_here("print(1)")["tests"] is None


def test_only_new_findings_fail(user, run_suite):
    first = run_suite(MIXED, findings_only=True)
    known = Path(first["path"], "findings.txt").read_text().splitlines()
    # As an editor on Windows saves it.
    user.write("accepted.txt", "").write_bytes("\r\n".join(["\ufeff# known", *known, ""]).encode())
    result = run_suite(MIXED, findings_only=True, accept="accepted.txt")
    assert (result["verdict"], [each["accepted"] for each in result["findings"]]) == ("clean", [True, True])
    user.write("accepted.txt", known[0])
    result = run_suite(MIXED, findings_only=True, accept="accepted.txt")
    assert (result["verdict"], result["failure"]["kernel"]) == ("reproduced", "gate")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"rope is known", "Line 1 of accepted.txt names no finding"), ("# x".encode("utf-16"), "is not UTF-8")],
)
def test_a_bad_file_of_accepted_findings_is_refused(user, run_suite, content, complaint):
    user.write("accepted.txt", "").write_bytes(content)
    with pytest.raises(LabError, match=complaint):
        run_suite(MIXED, accept="accepted.txt")


def test_a_failed_tests_tensors_are_freed_though_a_plugin_keeps_its_exception(run_suite, user):
    user.write("conftest.py", "kept = []\ndef pytest_runtest_makereport(call): kept.append(call.excinfo)")
    tests = """
        import gc, weakref
        from kernels import launch, launch_unknown

        class Tensor: ...
        alive = weakref.WeakSet()

        def test_unknown():
            tensor = Tensor()
            alive.add(tensor)
            launch_unknown()

        def test_next():
            launch("rope")
            gc.collect()
            assert not alive
    """
    assert run_suite(tests)["cases"]["test_next"]["outcome"] == "passed"
