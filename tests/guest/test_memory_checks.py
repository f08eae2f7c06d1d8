"""The checks of memory, on the virtual GPU under the real torch, Triton and flash-attn."""

import pytest

from tests.guest.answers import TORCH_RELEASES, assert_as_stated, cases_in, outcomes_of, run_cases

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("memory-checks")]

MODULES = (
    "pieces_of_graphs",
    "uninitialised",
    "dependence",
    "whole_grid",
    "correct_programs",
    "missing_values",
    "zeroed_caches",
    "packages.sorting_by_expert",
)
PATHS = ("operator", "triton_kernel", "package_call", "collective", "copy")
ANSWERS = {
    "sound": "ok",
    "freed": "illegal-address",
    "other_card": "illegal-address",
    "uninitialised": "uninitialised-read",
    "missing_values": "NoValues",
}
# A card itself treats these otherwise: torch and Triton refuse a call across cards, and a copy may cross them.
ACROSS_CARDS = {"operator": "RuntimeError", "triton_kernel": "ValueError", "copy": "ok", "raw_copy": "ok"}


@pytest.fixture(scope="module", params=TORCH_RELEASES)
def outcomes(real_user, request):
    packages = [f"--with={each}" for each in (f"torch=={request.param}", "flash-attn==2.8.3", "setuptools", "numpy")]
    options = ("--backend=venv", "--card=h100", "--gpus=2")
    return outcomes_of(run_cases(real_user, [*MODULES, "launch_paths"], *options, *packages))


@pytest.mark.parametrize("case", cases_in(*MODULES))
def test_a_case_gives_the_answer_that_it_states(outcomes, case):
    assert_as_stated(case, outcomes)


@pytest.mark.parametrize("condition", ANSWERS)
@pytest.mark.parametrize("path", [*PATHS, *(f"replayed {path}" for path in PATHS), "raw_copy"])
def test_every_launch_path_treats_memory_alike(outcomes, path, condition):
    expected = ANSWERS[condition]
    if condition == "other_card":
        expected = ACROSS_CARDS.get(path.removeprefix("replayed "), expected)
    outcome = outcomes[f"{path} {condition}"]
    assert outcome["answer"] == expected, outcome["message"]
