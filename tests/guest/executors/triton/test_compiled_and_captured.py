"""Triton kernels in CUDA graphs and under torch.compile, on a machine without a C compiler."""

import pytest

from tests.guest.answers import (
    assert_as_stated,
    cases_in,
    outcomes_of,
    run_cases,
)

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("compiled-and-captured")]

MODULE = "executors.compiled_and_captured"


@pytest.fixture(scope="module", params=["2.10.0", "2.6.0"])
def outcomes(real_user, request):
    packages = [f"torch=={request.param}", "numpy", "setuptools"]
    return outcomes_of(run_cases(real_user, [MODULE], "--card=h100", "--env=PATH=/none", dependencies=packages))


@pytest.mark.parametrize("case", cases_in(MODULE))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)
