"""The search for unordered accesses, against a model that keeps every byte of every access."""

import itertools
import random

import pytest

from lab.guest.memory import history
from lab.guest.memory.history import Access, History, Work
from lab.guest.memory.overlap import share_a_byte

pytestmark = pytest.mark.fast


def draw_view(draw):
    steps = (
        (1, draw.choice([1, 2, 4])),
        *((draw.randint(0, 24), draw.randint(1, 4)) for _ in range(draw.randint(0, 3))),
    )
    return draw.randint(0, 100), steps


def bytes_of(start, steps):
    counts = itertools.product(*(range(length) for _, length in steps))
    return {start + sum(count * stride for count, (stride, _) in zip(each, steps, strict=True)) for each in counts}


def test_views_share_a_byte_exactly_when_their_bytes_do():
    draw, answers = random.Random(0), set()
    for _ in range(3000):
        one, other = draw_view(draw), draw_view(draw)
        answers.add(answer := share_a_byte(*one, *other))
        assert answer == bool(bytes_of(*one) & bytes_of(*other)), (one, other)
    assert answers == {True, False}


def test_columns_of_a_huge_matrix_share_no_byte():
    column = ((1, 4), (4096, 10**9))
    assert not share_a_byte(0, column, 4, column)
    assert share_a_byte(0, column, 4096 * (10**9 - 1) + 3, column)


def draw_access(draw):
    start, steps = draw_view(draw)
    start += 200 * draw.randint(0, 3)
    use, end = draw.choice(["reads", "reads", "writes", "updates atomically"]), max(bytes_of(start, steps)) + 1
    return Access(use, start, end, draw.choice([steps, None]))


def conflict(one, other):
    own, others = (bytes_of(each.start, each.steps or ((1, each.end - each.start),)) for each in (one, other))
    return bool(own & others) and not one.use == other.use != "writes"


@pytest.mark.parametrize("seed", range(5))
def test_the_first_race_is_found_and_none_before_it(seed):
    draw, lengths = random.Random(seed), []
    for _ in range(60):
        found, log, clocks = History(), [], [[0] * 3 for _ in range(3)]
        for time in range(1, 80):
            stream, access = draw.randrange(3), draw_access(draw)
            for other in range(3):
                if draw.random() < 0.7:
                    clocks[stream] = list(map(max, clocks[stream], clocks[other]))
            known = clocks[stream]
            unordered = [each for each in log if each.time > known[each.stream]]
            has_race = any(conflict(each.accesses[0], access) for each in unordered)
            assert bool(found.conflicts(stream, [access], known.__getitem__)) == has_race
            if has_race:
                break
            known[stream] = time
            log.append(Work(stream, time, "", [access]))
            found.add(log[-1])
        lengths.append(len(log))
    assert min(lengths) < 20 < max(lengths)


def test_old_launches_are_forgotten_and_recent_ones_are_not(monkeypatch):
    monkeypatch.setattr(history, "LAUNCHES_KEPT", 10)
    found = History()
    for time in range(1, 1000):
        found.add(Work(0, time, "", [Access("reads", 8 * time, 8 * time + 8)]))
        conflicts = found.conflicts(1, [Access("writes", 0, 10**6)], lambda stream: 0)
        assert min(time, 10) <= len(conflicts) <= 21


@pytest.mark.parametrize(
    ("earlier", "later", "is_certain"),
    [
        (Access("writes", 0, 8, is_partial=True), Access("reads", 0, 16), True),
        (Access("writes", 0, 8, is_partial=True), Access("reads", 4, 16), False),
        (Access("writes", 0, 8, is_partial=True), Access("reads", 0, 8, is_partial=True), False),
        (Access("writes", 0, 8), Access("reads", 4, 16), True),
    ],
)
def test_a_part_of_a_tensor_races_for_certain_only_with_all_of_it(earlier, later, is_certain):
    found = History()
    found.add(Work(0, 1, "", [earlier]))
    assert [each.is_certain for each in found.conflicts(1, [later], lambda stream: 0)] == [is_certain]
