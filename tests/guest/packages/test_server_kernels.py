"""The references of vLLM's and SGLang's compiled kernels, under each package's real Python and host code."""

import pytest

from tests.guest.answers import assert_as_stated, cases_in, outcomes_of, run_cases

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("server-kernels")]


def outcomes_with(user, module, release):
    return outcomes_of(run_cases(user, [module], "--card=h100", f"--with={release}", "--backend=venv"))


@pytest.fixture(
    scope="module",
    params=[pytest.param("0.19.1", marks=pytest.mark.long), pytest.param("0.36.0", marks=pytest.mark.exhaustive)],
)
def of_vllm(real_user, request):
    return outcomes_with(real_user, "packages.vllm_cases", f"vllm=={request.param}")


@pytest.fixture(scope="module")
def of_sglang(real_user):
    return outcomes_with(real_user, "packages.sglang_cases", "sglang==0.5.23")


@pytest.mark.parametrize("case", cases_in("packages.vllm_cases"))
def test_a_case_of_vllm_gives_the_answer_that_it_states(of_vllm, case):
    assert_as_stated(case, of_vllm)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", cases_in("packages.sglang_cases"))
def test_a_case_of_sglang_gives_the_answer_that_it_states(of_sglang, case):
    assert_as_stated(case, of_sglang)
