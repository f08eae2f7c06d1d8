"""The checker under the real Triton. A run takes seconds, so each holds many cases."""

import json
import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("triton")]

CASES = Path(__file__).with_name("triton_cases")

CORRECT = [
    *("masked", "views", "block_pointers", "ragged_rows", "compiled_ahead", "hint_that_is_true_enough"),
    *("wide_counter", "wrapping_on_purpose", "moving_pointer", "ring_buffer", "unknown_mask_within_a_known_one"),
    *("atomics", "results_of_atomics", "lock", "pointer_table", "chosen_pointers", "cast_pointer", "descriptors"),
    *("autotuned", "narrow_floats", "eight_bit_floats", "library_functions", "own_reductions", "assembly"),
    *("assertion_is_off", "believes_in_a_gpu", "very_long_loop", "one_idle_program"),
    "false_hint_under_a_mask_that_keeps_loads_narrow",
    *("integers_wrap_as_in_numpy", "accesses_fail_just_where_numpy_says"),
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
    "only_a_middle_program_overruns": "program (1234, 0, 0) of the grid (3000, 1, 1), lane [5]",
    "compiled_ahead_overruns": "offset 11 of `x`",
    "wrap_triton_overruns": "copy loads from offset 100 of `x`",
    "wrapped_program_id": f"offset {-(2**31)} of `x`, which has 2621440000 {WRAPPED} {2**31}",
    "wrapped_back_inside": f"offset 0 of `x`, which has 4587520000 {WRAPPED} {2**32}",
    "divisor_wraps": "elements; a 32-bit offset wrapped",
    "wrapped_counter": WRAPPED,
    "wrapped_with_values": f"offset {-(2**31)} of `x`, which has {2**31 + 1} {WRAPPED} {2**31}",
    "moving_pointer_overruns": "offset 15999 of `x`, which has 15999 elements",
    "last_turn_of_a_very_long_loop_overruns": "offset 3199999999 of `x`, which has 3199999999 elements",
    "wrapped_in_a_very_long_loop": f"{WRAPPED} {3_200_000_000 - 32}",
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
UNFOLLOWED = {
    "unknown_address": "loads from an address that depends on a tensor without values",
    "unknown_mask": "relies on a mask",
    "unknown_branch": "branches on a value",
    "waits_for_another_program": "waited for another program",
    "pointer_from_nowhere": "cannot be traced",
    "unknown_assembly": "`ld.global.f32 $0, [$1]`",
    "unknown_function": "__nv_j0f",
    "unknown_operation": "`tt.dot_scaled`",
    "compiled_kernel": "no `n_regs`",
}
MISALIGNED, OVERRUN = "CheckerFinding: [misaligned-address]", "CheckerFinding: [illegal-address]"
# For each case, how its outcome starts, and something that it says.
EXPECTED = {
    **dict.fromkeys(CORRECT, ("ok", "")),
    **{case: (OVERRUN, words) for case, words in OVERRUNS.items()},
    **{case: ("UnsupportedCall", words) for case, words in UNFOLLOWED.items()},
    "misaligned": (MISALIGNED, "as_words loads from byte 2 of `x` in pieces of 4 bytes"),
    "false_hint_under_a_mask_of_whole_vectors": (MISALIGNED, "offset 1002 of `x`, which is not aligned to 16 bytes"),
    "false_hint": (MISALIGNED, "`tl.multiple_of` promised a multiple of 16, but got 3"),
    "assertion_is_on": ("CheckerFinding: [device-assert]", "asserts fails an assertion: x is positive"),
    "grid_too_tall": ("GridTooLarge", "no GPU can launch a grid of (1, 65536, 1)"),
    "does_not_compile": ("CompilationError", "tl.arange(0, 3)"),
}

CORRECT_ON_A_CARD = [
    *("fits_the_card", "configuration_that_does_not_fit_is_skipped", "second_card", "huge_training_step", "sampled"),
    *("small_tensors_keep_their_values", "rows_from_loaded_indexes", "huge_convolution"),
]
NO_VALUES = "needs the values of a tensor that has none"
EXPECTED_ON_A_CARD = {
    **dict.fromkeys(CORRECT_ON_A_CARD, ("ok", "")),
    **dict.fromkeys(("too_much_shared_memory", "no_configuration_fits"), ("OutOfResources", "Hardware limit: 232448")),
    "wrong_card": (OVERRUN, "`x`, which is on cuda:1, while the launch is on cuda:0"),
    "wrapped_loaded_index": (OVERRUN, f"{WRAPPED} {39_999 * 2**16}"),
    "bad_index_into_a_huge_tensor": ("CheckerFinding: [device-assert]", "index 40000 at [0]"),
    "value_of_a_huge_tensor": ("UnsupportedCall", f"the host {NO_VALUES}"),
    "value_of_a_huge_product": ("UnsupportedCall", f"a copy to the host {NO_VALUES}"),
    "value_that_a_kernel_took_from_one": ("UnsupportedCall", NO_VALUES),
    "value_of_a_program_that_was_only_bounded": ("UnsupportedCall", NO_VALUES),
    "index_from_a_huge_tensor": ("UnsupportedCall", f"`indices` of aten.index.Tensor {NO_VALUES}"),
}

VIRTUAL = "--device virtual --card h100 --gpus 2"
NEWEST = "--with torch==2.16.0"
# Most are on one torch, which is the large download.
SETUPS = [
    VIRTUAL,
    pytest.param(f"{VIRTUAL} --with triton==3.5.1", marks=pytest.mark.exhaustive),
    pytest.param(f"{VIRTUAL} --with triton==3.1.0 --with setuptools", marks=pytest.mark.long),
    pytest.param(f"{VIRTUAL} --with triton==3.2.0 --with setuptools", marks=pytest.mark.long),
    pytest.param(f"{VIRTUAL} --with triton==3.9.0", marks=pytest.mark.long),
    *(
        pytest.param(f"{VIRTUAL} --with triton=={version} --with setuptools", marks=pytest.mark.exhaustive)
        for version in ("3.3.1", "3.4.0", "3.7.0", "3.8.0")
    ),
    pytest.param(f"{VIRTUAL} {NEWEST}", marks=pytest.mark.exhaustive),
]


@pytest.fixture(scope="module", params=SETUPS)
def run(real_user, request):
    return real_user.run(CASES / "all_cases.py", *request.param.split())


@pytest.fixture(scope="module")
def outcomes(run):
    assert run["passes"][0]["exit_code"] == 0, run.file("run/stderr.log")
    return json.loads(re.sub(r" \(\w+\.py:\d+\)", "", run.file("run/stdout.log")))


def test_every_case_ends_as_it_should(run, outcomes):
    expected = {**EXPECTED, **(EXPECTED_ON_A_CARD if run["virtual_gpu"] else {})}
    assert set(outcomes) == set(expected)
    ran = {case: outcome for case, outcome in outcomes.items() if outcome != "skipped"}
    assert len(ran) == len(outcomes) or run["packages"]["triton"] != "3.6.0"
    wrong = {
        case: outcome
        for case, outcome in ran.items()
        if not outcome.startswith(expected[case][0]) or expected[case][1] not in outcome
    }
    assert wrong == {}


def test_only_an_offset_that_wrapped_is_said_to(outcomes):
    assert all((WRAPPED in outcome) == case.startswith("wrapped") for case, outcome in outcomes.items())


def test_a_finding_shows_the_fault_and_counts_though_the_script_caught_it(run):
    lines = (CASES / "addresses.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "# the missing mask" in text)
    assert (run["verdict"], run["evidence"]) == ("reproduced", "cpu-check")
    assert run["failure"]["message"].splitlines() == [
        f"copy (addresses.py:{line}) loads from offset 100 of `x`, which has 100 elements",
        f"  addresses.py:{line}: {lines[line - 1].strip()}",
        "  program (3, 0, 0) of the grid (4, 1, 1), lane [4]",
        "  arguments: x=float32[100], y=float32[128], n=100",
        "  constants: BLOCK=32, MASKED=False",
    ]
    assert [run["failure"]["frames"][-1][key] for key in ("function", "line")] == ["copy", line]


def test_the_result_says_what_was_left_out(run):
    notes = "\n".join(run["notes"])
    assert "A kernel that took one had only its addresses checked" in notes
    assert "add_to was checked with BLOCK=32" in notes


@pytest.mark.long
@pytest.mark.parametrize(("script", "count"), [("operators.py", 26), ("newest_operators.py", 28)])
def test_operators_of_fla_and_liger_are_clean_and_agree_with_torch(real_user, script, count):
    answer = real_user.run(CASES / script)
    assert answer["verdict"] == "clean", answer["reason"]
    errors = json.loads(answer.file("run/stdout.log").splitlines()[-1])
    assert len(errors) == count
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
    assert answer["failure"]["message"].startswith("fill (case.py:12) stores to offset 7 of `x`, which has 7 elements")


def test_an_obstacle_is_never_clean_though_the_script_caught_it(real_user):
    answer = own_script(real_user, FILL + "try: fill[(1,)](torch.zeros(8).cuda(), 2).n_regs\nexcept Exception: pass")
    assert answer["verdict"] == "untestable"
    assert answer["reason"].startswith("the Triton checker makes no machine code")


@pytest.mark.long
def test_slow_interpreting_is_not_a_hang(real_user):
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(8).cuda(), 10**9)", "--timeout", "15")
    assert answer["verdict"] == "untestable"
    assert "still interpreting" in answer["reason"]


def test_wrap_triton_is_checked_in_a_shapes_only_run(real_user):
    launch = "torch.library.wrap_triton(fill)[(1,)](torch.zeros(7, device=os.environ['LAB_DEVICE']), 8)"
    answer = own_script(real_user, FILL + launch, lab="shapes-only = true")
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "illegal-address")


@pytest.mark.parametrize("interpreter", ["0", "1"])
def test_without_a_gpu_a_kernel_is_untestable(real_user, interpreter):
    options = ("--device", "cpu", "--env", f"TRITON_INTERPRET={interpreter}")
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(8), 8)", *options)
    assert (answer["verdict"], "leave out `--device cpu`" in answer["reason"]) == ("untestable", True)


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
