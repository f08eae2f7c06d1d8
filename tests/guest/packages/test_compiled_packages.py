"""The checkers of bitsandbytes and other compiled packages, under each package's real Python code."""

import pytest

from tests.guest.answers import assert_as_stated, cases_in, outcomes_of, run_cases

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("compiled-packages")]

TORCH = ["torch==2.10.0", "numpy==2.3.5"]
# Old releases of bitsandbytes import `triton.ops`, which Triton 3.2 has dropped.
OLD_TRITON = "triton==3.1.0"
# Each module of cases, with the release that it usually runs on.
RELEASES = {
    "packages.bitsandbytes_cases": "bitsandbytes==0.51.0",
    "packages.causal_conv1d_cases": "causal-conv1d==1.7.0",
    "packages.mamba_cases": "mamba-ssm==2.3.1",
    "packages.deepspeed_cases": "deepspeed==0.20.4",
    "packages.xformers_cases": "xformers==0.0.34",
}


@pytest.fixture(scope="module")
def run(real_user):
    return run_cases(real_user, RELEASES, dependencies=[*TORCH, *RELEASES.values()])


@pytest.fixture(scope="module")
def outcomes(run):
    return outcomes_of(run)


@pytest.mark.parametrize("case", cases_in(*RELEASES))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)


@pytest.mark.parametrize(
    ("package", "kernel"),
    [
        ("bitsandbytes", "cadam_8bit_blockwise_grad_fp32"),
        ("causal-conv1d", "causal_conv1d_update"),
        ("mamba-ssm", "bwd"),
        ("DeepSpeed", "multi_tensor_adam"),
        ("xformers", "mha_bwd"),
    ],
)
def test_the_result_names_the_kernels_and_says_once_that_they_did_not_run(run, package, kernel):
    assert kernel in run["kernels"][package.replace("-", "_").lower()]
    assert sum(line.startswith(f"{package}'s compiled kernels did not run") for line in run["unchecked"]) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("module", "dependencies"),
    [
        ("bitsandbytes_cases", [*TORCH, "bitsandbytes==0.49.1"]),
        ("bitsandbytes_cases", [*TORCH, "bitsandbytes==0.45.5"]),
        ("bitsandbytes_cases", ["torch==2.6.0", "numpy==2.3.5", "setuptools", OLD_TRITON, "bitsandbytes==0.43.3"]),
        *(
            ("causal_conv1d_cases", [*TORCH, f"causal-conv1d=={each}"])
            for each in ("1.1.1", "1.3.0.post1", "1.5.0.post8")
        ),
        ("mamba_cases", [*TORCH, "transformers==4.46.3", "causal-conv1d==1.4.0", "mamba-ssm==2.2.2"]),
        ("mamba_cases", [*TORCH, "transformers==4.46.3", "causal-conv1d==1.2.0.post2", "mamba-ssm==1.2.0.post1"]),
        ("deepspeed_cases", [*TORCH, "setuptools", "deepspeed==0.16.4"]),
        ("xformers_cases", ["torch==2.6.0", "numpy==2.3.5", "setuptools", "xformers==0.0.29.post3"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_other_releases_give_the_same_answers(real_user, module, dependencies):
    # Only in an environment does another Triton overrule torch's own.
    header = 'environment = "cu128-torch2.10"' if OLD_TRITON in dependencies else ""
    outcomes = outcomes_of(run_cases(real_user, [f"packages.{module}"], dependencies=dependencies, lab=header))
    for case in (each.values[0] for each in cases_in(f"packages.{module}")):
        if outcomes[case.name]["answer"] != "skipped":
            assert_as_stated(case, outcomes)
