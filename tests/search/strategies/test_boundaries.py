from itertools import pairwise
from math import ceil, log2

from hypothesis import given, settings
from hypothesis import strategies as st

from lab.search.strategies.boundaries import MOST_BLIND_PROBES, boundaries, decided, grounds, next_probes, recommended

DECISIVE = ("clean", "reproduced")
VERDICTS = st.sampled_from([*DECISIVE, "untestable", "other-failure"])
# Runs of one verdict, as in real histories, down to single releases.
HISTORIES = st.lists(st.tuples(VERDICTS, st.integers(1, 6)), min_size=2, max_size=10).map(
    lambda runs: [verdict for verdict, length in runs for _ in range(length)]
)


def search(truth, **settings):
    known = [None] * len(truth)
    while places := next_probes(known, **settings):
        assert len(set(places)) == len(places)
        for place in places:
            assert known[place] is None
            known[place] = truth[place]
    return known


@settings(max_examples=400)
@given(HISTORIES, st.sets(st.integers(0, 30)), st.integers(1, 4))
def test_every_boundary_is_supported_by_probes(truth, yanked, width):
    known = search(truth, yanked=yanked, width=width)
    for found in boundaries(known):
        assert (known[found.before], known[found.after]) == (DECISIVE[::-1] if found.is_fix else DECISIVE)
        assert all(known[place] in ("untestable", "other-failure") for place in found.between)
        assert found in boundaries(truth)
        assert {found.before, *found.between, found.after} <= set(grounds(known, yanked))
    pin = recommended(known, yanked)
    assert pin is None or (known[pin] == "clean" and pin not in yanked)


@given(HISTORIES.filter(lambda truth: len(truth) <= MOST_BLIND_PROBES))
def test_a_change_is_found_whenever_the_outermost_verdicts_differ(truth):
    span = decided(truth)
    if span and truth[span[0]] != truth[span[-1]]:
        assert boundaries(search(truth))
    elif not boundaries(known := search(truth)):
        assert decided(known)[:1] + decided(known)[-1:] == span[:1] + span[-1:]


@given(HISTORIES)
def test_a_scan_finds_every_change(truth):
    verdicts = [verdict for verdict in truth if verdict in DECISIVE]
    assert len(boundaries(search(truth, scan=True))) == sum(old != new for old, new in pairwise(verdicts))


@given(st.integers(1, 300), st.integers(1, 300))
def test_a_plain_history_takes_no_more_probes_than_halving(bad, good):
    known = search(["reproduced"] * bad + ["clean"] * good)
    assert len(known) - known.count(None) <= 2 + ceil(log2(bad + good - 1))


def test_an_untestable_end_costs_one_probe():
    assert search(["untestable"] + ["reproduced"] * 2 + ["clean"] * 47).count(None) >= 50 - 9


def test_a_range_where_nothing_installs_is_given_up():
    assert search(["untestable"] * 500).count(None) == 500 - MOST_BLIND_PROBES


def test_more_workers_cut_the_range_evenly():
    assert next_probes(["clean", *[None] * 11, "reproduced"], width=3) == [3, 6, 9]
