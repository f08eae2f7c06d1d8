"""What fails the gate, and what a file of accepted findings lets through."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def findings_of(result):
    return Path(result["path"], "findings.txt").read_text()


@pytest.mark.parametrize(
    "death",
    [
        "ctypes.string_at(0)",
        "os.abort()",
        "raise RuntimeError('Triton Error [CUDA]: invalid argument')",
        "raise RuntimeError('out of resource: shared memory, Required: 262144, Hardware limit: 232448')",
        "raise RuntimeError('CUDA out of memory. Tried to allocate 90.00 GiB')",
        "raise RuntimeError('Expected all tensors to be on the same device, but found cuda:0 and cpu')",
    ],
)
def test_what_a_card_would_die_of_is_a_finding(run_suite, death):
    tests = f"import ctypes, os, kernels\ndef test_sound(): kernels.launch('rope')\ndef test_dies(): {death}"
    result = run_suite(tests, findings_only=True, device="virtual")
    assert (result["verdict"], [each["test"] for each in result["findings"]]) == (
        "reproduced",
        ["test_ops.py::test_dies"],
    )


@pytest.mark.parametrize("findings_only", [True, False])
def test_an_unchecked_test_fails_the_gate_until_it_is_accepted(user, run_suite, findings_only):
    tests = "import kernels\ndef test_sound(): kernels.launch('rope')\ndef test_renamed(): import old_name\n"
    first = run_suite(tests, findings_only=findings_only)
    assert (first["verdict"], findings_of(first)) == ("untestable", "untestable test_ops.py::test_renamed\n")
    user.write("accepted.txt", findings_of(first))
    assert run_suite(tests, findings_only=findings_only, accept="accepted.txt")["verdict"] == "clean"
    more = run_suite(tests + "def test_new(): import old_name", findings_only=findings_only, accept="accepted.txt")
    assert more["verdict"] == "untestable"


@pytest.mark.parametrize(
    ("ending", "findings_only", "verdict"),
    [
        ("assert False", True, "untestable"),
        ("pytest.skip()", True, "untestable"),
        ("pytest.skip()", False, "untestable"),
        ("assert False", False, "reproduced"),
        ("kernels.launch('rope', overruns=True)", True, "reproduced"),
    ],
)
def test_work_that_a_test_left_undone_is_not_hidden_by_how_it_ends(run_suite, ending, findings_only, verdict):
    tests = f"""
        import kernels, pytest
        def test_sound(): kernels.launch('rope')
        def test_partly():
            kernels.reporting.send(kernels.protocol.WorkNotDone('half of the programs never ran'))
            {ending}
    """
    result = run_suite(tests, findings_only=findings_only)
    assert result["verdict"] == verdict
    assert ("never ran" in result["cases"]["test_partly"]["reason"]) == (verdict == "untestable")


OPERATOR = """
from kernels import reporting

def run(tail):
    if tail:
        reporting.found(
            "illegal-address",
            "it overruns",
        )
    else:
        reporting.found(
            "illegal-address",
            "it overruns",
        )
"""


def test_an_accepted_line_covers_one_statement_of_one_file(user, run_suite):
    for package in ("delta", "gla"):
        user.write(f"ops/{package}/chunk.py", OPERATOR)

    def gate(*calls, **options):
        tests = "".join(f"def test_{number}(): ops.{call}\n" for number, call in enumerate(calls))
        start = "import kernels, ops.delta.chunk, ops.gla.chunk\ndef test_sound(): kernels.launch('rope')\n"
        return run_suite(start + tests, findings_only=True, **options)

    known = findings_of(gate("delta.chunk.run(True)"))
    assert known.startswith(
        "illegal-address in ops/delta/chunk.py:run: reporting.found('illegal-address', 'it overruns')"
    )
    user.write("accepted.txt", known)
    user.write("ops/delta/chunk.py", f"# Every line has moved.\n{OPERATOR}")
    assert gate("delta.chunk.run(True)", accept="accepted.txt")["verdict"] == "clean"
    both = gate("delta.chunk.run(True)", "delta.chunk.run(False)", "gla.chunk.run(True)", accept="accepted.txt")
    assert {each["test"][-1]: each["accepted"] for each in both["findings"]} == {"0": True, "1": False, "2": False}
    mended = gate(accept="accepted.txt")
    assert mended["notes"][:2] == [
        "1 line of accepted.txt matched nothing. To write the file anew, review and copy this result's findings.txt.",
        f"It matched nothing: {known.strip()}",
    ]
    assert (mended["verdict"], findings_of(mended)) == ("clean", "")
