"""Kernels that the lab's nvcc has built. A run takes seconds, so each holds many cases."""

from functools import cache

import pytest

from tests.guest.answers import assert_as_stated, cases_in, outcomes_of, run_cases

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("cuda kernels")]

QUICK, OTHERS = ("cuda.accesses", "cuda.threads", "cuda.values"), ("cuda.computing",)
# These are built for CUDA 12.8, 13.2 and 12.4.
USUAL, NEWEST, OLDEST = "2.10.0", "2.16.0", "2.6.0"
RUNS = [
    (USUAL, QUICK, ()),
    (USUAL, OTHERS, (pytest.mark.long,)),
    (NEWEST, OTHERS, (pytest.mark.long,)),
    (NEWEST, QUICK, (pytest.mark.exhaustive,)),
    (OLDEST, QUICK + OTHERS, (pytest.mark.exhaustive,)),
]


@pytest.fixture(scope="module")
def outcomes(real_user):
    @cache
    def of_one_run(torch, modules):
        return outcomes_of(run_cases(real_user, modules, f"--with=torch=={torch}", "--with=numpy", "--backend=venv"))

    return of_one_run


@pytest.mark.parametrize(
    ("torch", "modules", "case"),
    [
        pytest.param(torch, modules, *case.values, id=f"{torch}-{case.id}", marks=marks)
        for torch, modules, marks in RUNS
        for case in cases_in(*modules)
    ],
)
def test_a_case_gives_its_answer(outcomes, torch, modules, case):
    assert_as_stated(case, outcomes(torch, modules))
