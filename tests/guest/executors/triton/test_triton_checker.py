"""The checker under the real Triton. A run takes seconds, so each holds many cases."""

import json
from pathlib import Path

import pytest

from tests.guest.answers import (
    CASES,
    assert_as_stated,
    cases_in,
    outcomes_of,
    run_cases,
)

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("triton")]

LIBRARY_OPERATORS = Path(__file__).with_name("library_operators")
ENVIRONMENT = 'environment = "cu128-torch2.10"'
MODULES = [
    f"executors.{name}"
    for name in (
        "addresses",
        "large_offsets",
        "pointers",
        "autotuning",
        "races",
        "language",
        "drawn",
        "card",
        "huge_tensors",
    )
] + ["executors.compiler", "executors.descriptors", "executors.waiting", "executors.races"]
# Most are on one torch, which is the large download. Torch 2.10 comes with Triton 3.6, and 2.16 with 3.9.
RELEASES = [
    "triton==3.6.0",
    pytest.param("triton==3.1.0", marks=pytest.mark.long),
    pytest.param("torch==2.16.0", marks=pytest.mark.long),
    *(
        pytest.param(f"triton=={each}", marks=pytest.mark.exhaustive)
        for each in ("3.2.0", "3.3.1", "3.4.0", "3.5.1", "3.7.0", "3.8.0", "3.9.0")
    ),
]


@pytest.fixture(scope="module", params=RELEASES)
def run(real_user, request):
    packages = [] if request.param == RELEASES[0] else [f"--with={request.param}", "--with=setuptools"]
    return run_cases(real_user, MODULES, "--card=h100", "--gpus=2", *packages, lab=ENVIRONMENT)


@pytest.fixture(scope="module")
def outcomes(run):
    return outcomes_of(run)


@pytest.mark.parametrize("case", cases_in(*MODULES))
def test_a_case_gives_the_answer_that_it_states(run, outcomes, case):
    assert outcomes[case.name]["answer"] != "skipped" or run["packages"]["triton"] != "3.6.0"
    assert_as_stated(case, outcomes)


def test_only_an_offset_that_wrapped_is_said_to(outcomes):
    said_to = {name for name, outcome in outcomes.items() if "offset wrapped, and should be" in outcome["message"]}
    assert said_to == {name for name in outcomes if ".wrapped" in name}


def test_a_finding_shows_the_fault_and_counts_though_the_script_caught_it(run):
    lines = (CASES / "executors" / "addresses.py").read_text().splitlines()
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
    assert "A kernel that took one had only its addresses checked" in "\n".join(run["unchecked"])
    assert "add_to was checked with BLOCK=32" in "\n".join(run["notes"])


@pytest.mark.exhaustive
@pytest.mark.parametrize(("script", "count"), [("operators.py", 26), ("newest_operators.py", 28)])
def test_operators_of_fla_and_liger_are_clean_and_agree_with_torch(real_user, script, count):
    answer = real_user.run(LIBRARY_OPERATORS / script)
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
    return user.run(user.script(code, lab=f"{ENVIRONMENT}\n{lab}"), *options)


def test_a_script_that_asks_for_the_interpreter_is_checked_too(real_user):
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(7).cuda(), 8)", "--env", "TRITON_INTERPRET=1")
    assert answer["failure"]["message"].startswith("fill (case.py:12) stores to offset 7 of `x`, which has 7 elements")


def test_an_obstacle_is_never_clean_though_the_script_caught_it(real_user):
    code = "try: triton.runtime.driver.active.utils.load_binary()\nexcept Exception: pass"
    answer = own_script(real_user, FILL + code)
    assert answer["verdict"] == "untestable"
    assert answer["reason"].startswith("the virtual GPU does not support Triton's `load_binary`")


@pytest.mark.long
def test_slow_interpreting_is_not_a_hang(real_user):
    answer = own_script(real_user, FILL + "fill[(1,)](torch.zeros(8).cuda(), 10**9)", "--timeout", "15")
    assert answer["verdict"] == "untestable"
    assert "still computing" in answer["reason"]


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
