"""The two pure searches that shrinking is built on."""

from hypothesis import given
from hypothesis import strategies as st

from lab.search.strategies.reducing import lowest, needed


@given(st.integers(1, 10**9), st.integers(0, 10**9), st.lists(st.integers(0, 10**9), max_size=5))
def test_a_threshold_is_found_in_few_trials_whatever_the_guesses(threshold, above, guesses):
    tried = []
    assert lowest(lambda n: tried.append(n) or n >= threshold, 1, threshold + above, guesses) == threshold
    assert len(tried) <= len(guesses) + (threshold + above).bit_length()


@given(st.sets(st.integers(1, 200), min_size=1), st.lists(st.integers(0, 300), max_size=5))
def test_the_answer_fails_and_the_number_below_it_does_not(failing, guesses):
    answer = lowest(failing.__contains__, 1, max(failing), guesses)
    assert answer in failing
    assert answer - 1 not in failing


@given(st.integers(0, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, max(n - 1, 0)), max_size=n))))
def test_just_the_items_that_matter_are_kept(case):
    count, mattering = case
    assert needed(mattering.issubset, range(count)) == sorted(mattering)


def test_it_stops_after_its_trials_with_a_list_that_still_fails():
    tried = []
    kept = needed(lambda items: tried.append(items) or {3, 90} <= set(items), range(100), most_trials=5)
    assert len(tried) == 5
    assert {3, 90} <= set(kept)
