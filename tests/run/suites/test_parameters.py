import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.run.parameters import what_separates

AXES = {"B": "12", "D": "456", "T": "789"}
GRID = [dict(zip(AXES, values, strict=True)) for values in itertools.product(*AXES.values())]


def said_of(fails):
    return what_separates([case for case in GRID if fails(case)], [case for case in GRID if not fails(case)])


@pytest.mark.parametrize(
    ("fails", "sentence"),
    [
        (lambda case: case["D"] == "4", "all 6 with D=4; none with D=5 or 6"),
        (lambda case: case["D"] == "4" and case["B"] == "2", "all 3 with B=2 and D=4; none of the other 15"),
        (lambda case: case == GRID[0], "1 of 18, only with B=1 and D=4 and T=7"),
        (lambda case: sum(map(int, case.values())) % 2, "9 of 18, with no simple pattern"),
        (lambda case: True, "all 18, whatever the parameters"),
    ],
)
def test_sentences(fails, sentence):
    assert said_of(fails) == sentence


def test_a_parameter_that_moves_with_another_is_named_too():
    sentence = what_separates([{"D": "60", "H": "1"}], [{"D": "64", "H": "2"}, {"D": "64", "H": "3"}])
    assert sentence == "the one with D=60; none with D=64 (H would explain it too)"


@given(st.permutations(list(AXES)), st.sets(st.sampled_from(range(len(GRID))), min_size=1, max_size=4))
def test_a_rule_on_two_parameters_is_found_and_picks_exactly_the_failing_tests(names, chosen):
    pairs = {tuple(GRID[index][name] for name in names[:2]) for index in chosen}
    failing = [case for case in GRID if tuple(case[name] for name in names[:2]) in pairs]
    sentence = said_of(failing.__contains__)
    assert sentence.startswith(f"all {len(failing)} with ")
    rule = sentence.partition(" with ")[2].partition(";")[0]

    def fits(case):
        for row in rule.split(", or "):
            conditions = (condition.split("=") for condition in row.split(" and "))
            if all(case[name] in values.split(" or ") for name, values in conditions):
                return True
        return False

    assert list(filter(fits, GRID)) == failing
