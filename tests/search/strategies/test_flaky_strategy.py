import random

from hypothesis import given, settings
from hypothesis import strategies as st

from lab.search.strategies.boundaries import Boundary
from lab.search.strategies.flaky import CONFIDENCE, MOST_RUNS, Odds


def search(count, outcome):
    odds = Odds(count)
    while (place := odds.next_place()) is not None:
        odds.record(place, outcome(place))
    return odds


def test_it_is_nearly_always_right_without_being_told_the_rate_or_the_direction():
    chance, right = random.Random(0), 0
    for _ in range(60):
        after, is_fix, rate = chance.randrange(1, 12), chance.random() < 0.5, chance.choice([0.3, 0.5, 1])
        odds = search(12, lambda place: (place < after) == is_fix and chance.random() < rate)  # noqa: B023
        right += odds.belief().boundary == Boundary(after - 1, after, is_fix)
    assert right >= 58


@settings(max_examples=60)
@given(st.lists(st.sampled_from([0, 0.4, 1, None]), min_size=2, max_size=8), st.randoms(use_true_random=True))
def test_whatever_the_truth_a_boundary_has_a_failure_on_one_side_and_none_on_the_other(rates, chance):
    odds = search(len(rates), lambda place: None if rates[place] is None else chance.random() < rates[place])
    belief = odds.belief()
    if (found := belief.boundary) and belief.confidence >= CONFIDENCE and sum(odds.runs) < MOST_RUNS:
        good, bad = (found.after, found.before) if found.is_fix else (found.before, found.after)
        assert (odds.failures[good], odds.runs[good] > 0, odds.failures[bad] > 0) == (0, True, True)
        assert all(rates[place] is None for place in found.between)


def test_no_change_is_an_answer_too():
    for failed in (True, False):
        belief = search(10, lambda place, failed=failed: failed).belief()
        assert (belief.boundary, belief.confidence >= CONFIDENCE) == (None, True)
