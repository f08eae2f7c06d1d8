"""The checker under the real Triton. A run takes seconds, so each holds many cases."""

import json
import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("triton")]

KERNELS = Path(__file__).with_name("triton_kernels.py")
OPERATORS = Path(__file__).with_name("triton_operators.py")

CORRECT = [
    *("masked", "views", "block_pointers", "wide_counter", "wrapping_on_purpose", "moving_pointer", "atomics", "lock"),
    *("unknown_mask_within_a_known_one", "pointer_table", "chosen_pointers", "cast_pointer", "descriptors"),
    *("autotuned", "narrow_floats", "library_functions", "own_reductions", "assertion_is_off", "believes_in_a_gpu"),
]
WRAPPED = "elements; a 32-bit offset wrapped, and should be"
OVERRUNS = {
    "missing_mask": "copy loads from offset 100 of `x`, which has 100 elements",
    "wrong_stride": "copy_rows stores to offset 64 of `y`, which has 64 elements",
    "past_a_view": "offset 6 of `x`, a view of 4 elements whose storage runs from -4 to 5",
    "before_the_start": "offset -1 of `x`",
    "empty_tensor": "offset 0 of `x`, which has 0 elements",
    "into_another_argument": "of `x`, which has 16 elements",
    "no_boundary_check": "copy_blocks loads from offset 320 of `x`, which has 320 elements",
    "wrapped_program_id": f"offset {39_999 * 2**16 - 2**32} of `x`, which has 2621440000 {WRAPPED} {39_999 * 2**16}",
    "wrapped_back_inside": f"offset {69_999 * 2**16 - 2**32} of `x`, which has 4587520000 {WRAPPED} {69_999 * 2**16}",
    "wrapped_counter": f"{WRAPPED} {39_998 * 2**16}",
    "wrapped_with_values": f"offset {-(2**31)} of `x`, which has {2**31 + 1} {WRAPPED} {2**31}",
    "moving_pointer_overruns": "offset 15999 of `x`, which has 15999 elements",
    "moving_block_overruns": "offset 128016 of `x`, which has 128016 elements",
    "bad_index": "offset 10 of `x`",
    "atomic_add_overruns": "does an atomic on offset 3 of `counts`",
    "atomic_cas_overruns": "does an atomic on offset 3 of `counts`",
    "pointer_table_overruns": "offset 8 of a tensor that was passed by its address",
    "pointer_table_into_its_neighbour": "passed by its address, which has 8 elements",
    "null_pointer": "loads from a null pointer",
    "chosen_pointer_overruns": "offset 8 of `pair[1]`",
    "cast_pointer_overruns": "offset 4 of `x`, which has 7 elements",
    "descriptor_overruns": "stores to offset 48 of `y`",
    "one_configuration_overruns": "offset 96 of `x`, which has 96 elements (with BLOCK=64)",
    "and_does_not_guard_a_load": "offset 4 of `x`",
}
OTHER_FAILURES = {
    "misaligned": "CheckerFinding: [misaligned-address] as_words loads from byte 2 of `x` in pieces of 4 bytes",
    "assertion_is_on": "CheckerFinding: [device-assert] asserts fails an assertion: x is positive",
    "grid_too_tall": "RuntimeError: no GPU can launch a grid of (1, 65536, 1)",
}
UNFOLLOWED = {
    "irregular_step": "stores to an address that depends on values",
    "unknown_address": "loads from an address that depends on values",
    "unknown_mask": "relies on a mask",
    "unknown_branch": "branches on a value",
    "waits_for_another_program": "waited for another program",
    "pointer_from_nowhere": "cannot be traced",
    "assembly": "inline assembly",
    "unknown_function": "__nv_j0f",
    "compiled_kernel": "no `n_regs`",
}
ON_META = {
    *("wrapped_program_id", "wrapped_back_inside", "wrapped_counter", "wide_counter", "moving_pointer"),
    *("moving_pointer_overruns", "moving_block_overruns", "irregular_step", "unknown_address", "unknown_mask"),
    *("unknown_mask_within_a_known_one", "unknown_branch"),
}


@pytest.fixture(scope="module", params=["3.5.1 cpu", "3.6.0 cpu", "3.6.0 virtual"])
def run(real_user, request):
    version, device = request.param.split()
    # Both on one torch, which is the large download.
    answer = real_user.run(KERNELS, "--with", f"triton=={version}", "--device", device)
    assert answer["packages"]["triton"] == version
    return answer


@pytest.fixture(scope="module")
def outcomes(run):
    assert run["passes"][0]["exit_code"] == 0, run.file("run/stderr.log")
    return json.loads(re.sub(r" \(triton_kernels\.py:\d+\)", "", run.file("run/stdout.log")))


def is_refused_as_meta(run, outcomes, case):
    """A card cannot read a `meta` tensor, so on the virtual GPU the cases that use them are not followed."""
    if not (run["virtual_gpu"] and case in ON_META):
        return False
    assert outcomes[case].startswith("CheckerCannotFollow")
    assert outcomes[case].endswith("a tensor on the device meta")
    return True


def test_every_case_is_judged(outcomes):
    assert set(outcomes) == {*CORRECT, *OVERRUNS, *OTHER_FAILURES, *UNFOLLOWED}


@pytest.mark.parametrize("case", CORRECT)
def test_a_correct_kernel_gives_the_right_values_and_no_report(run, outcomes, case):
    assert is_refused_as_meta(run, outcomes, case) or outcomes[case] == "ok"


@pytest.mark.parametrize("case", OVERRUNS)
def test_an_overrun_is_caught_with_its_numbers(run, outcomes, case):
    if is_refused_as_meta(run, outcomes, case):
        return
    assert outcomes[case].startswith("CheckerFinding: [illegal-address]")
    assert OVERRUNS[case] in outcomes[case]
    assert (WRAPPED in outcomes[case]) == case.startswith("wrapped")


@pytest.mark.parametrize("case", OTHER_FAILURES)
def test_other_failures_keep_their_kind(outcomes, case):
    assert outcomes[case].startswith(OTHER_FAILURES[case])


@pytest.mark.parametrize("case", UNFOLLOWED)
def test_what_cannot_be_followed_is_refused(run, outcomes, case):
    assert outcomes[case].startswith("CheckerCannotFollow")
    assert is_refused_as_meta(run, outcomes, case) or UNFOLLOWED[case] in outcomes[case]


def test_a_finding_names_the_line_and_counts_though_the_script_caught_it(run):
    line = next(n for n, text in enumerate(KERNELS.read_text().splitlines(), 1) if "# the missing mask" in text)
    assert (run["verdict"], run["evidence"]) == ("reproduced", "cpu-check")
    assert run["failure"]["message"].startswith(f"copy (triton_kernels.py:{line}) loads from offset 100")
    assert [run["failure"]["frames"][-1][key] for key in ("function", "line")] == ["copy", line]


def test_the_result_says_what_was_only_sampled(run):
    notes = "\n".join(run["notes"])
    assert ("Shapes only: a sample" in notes) == (run["virtual_gpu"] is None)
    assert "add_to was checked with BLOCK=32" in notes


def test_operators_of_fla_and_liger_are_clean_and_agree_with_torch(real_user):
    answer = real_user.run(OPERATORS)
    assert answer["verdict"] == "clean", answer["reason"]
    errors = json.loads(answer.file("run/stdout.log").splitlines()[-1])
    assert len(errors) == 26
    # bf16 keeps eight bits, and these operators round several times.
    assert {name: error for name, error in errors.items() if not error < (1e-2 if "bf16" in name else 1e-4)} == {}


FILL = """
import os, subprocess, sys, triton, triton.language as tl, torch

@triton.jit
def fill(x, turns):
    for turn in range(turns):
        tl.store(x + turn % 8, 1)
"""


def own_script(user, code, *options, lab=""):
    return user.run(user.script(code, lab=f'environment = "cu128-torch2.10"\n{lab}'), *options)


def test_a_script_that_asks_for_the_interpreter_is_checked_too(real_user):
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(7).cuda(), 8)", "--env", "TRITON_INTERPRET=1")
    assert answer["failure"]["message"].endswith("stores to offset 7 of `x`, which has 7 elements")


def test_an_obstacle_is_never_clean_though_the_script_caught_it(real_user):
    answer = own_script(real_user, FILL + "try: fill[(1,)](torch.zeros(8).cuda(), 2.5)\nexcept Exception: pass")
    assert answer["verdict"] == "untestable"
    assert answer["reason"].startswith("the Triton checker cannot follow fill")


def test_slow_interpreting_is_not_a_hang(real_user):
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(8).cuda(), 10**9)", "--timeout", "15")
    assert answer["verdict"] == "untestable"
    assert "still interpreting" in answer["reason"]


def test_on_a_gpu_a_launch_is_only_counted(real_user):
    code = FILL + (
        "if os.environ['LAB_DEVICE'] == 'cuda': fill[(1,)](torch.zeros(7), 8)\n"
        "else: subprocess.run([sys.executable, __file__], env={**os.environ, 'LAB_DEVICE': 'cuda'})"
    )
    answer = own_script(real_user, code, "--device", "cpu")
    assert answer["kernels"] == {"__main__": ["fill"]}
    # The launch went on to Triton itself, which looked for a real driver.
    assert "0 active drivers" in answer.file("run/stderr.log")


def test_a_script_without_kernels_sees_no_gpu_and_loads_no_checker(real_user):
    code = """
        import sys, torch, torch._dynamo
        assert "triton" in sys.modules
        assert not any(name.endswith(("runtime.interpreter", "triton.launch")) for name in sys.modules)
        assert (torch.cuda.is_available(), torch.cuda.device_count(), torch.ones(1).is_cuda) == (False, 0, False)
        torch.cuda.get_device_name()
    """
    answer = own_script(real_user, code, "--device", "cpu")
    assert (answer["verdict"], answer["evidence"]) == ("untestable", "cpu")
    assert "needs a GPU" in answer["reason"]
