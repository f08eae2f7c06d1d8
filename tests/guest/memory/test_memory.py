"""The table of allocations and their shadows, against plain models of each."""

from hypothesis import given
from hypothesis import strategies as st

from lab.guest.memory import shadow
from lab.guest.memory.allocation import Allocation
from lab.guest.memory.shadow import Origin
from lab.guest.memory.table import Table

ORIGIN = Origin((4,), "torch.float32", __file__, 1, "main")
SPANS = st.tuples(st.integers(0, 40), st.integers(0, 40)).map(sorted)


@given(st.lists(st.tuples(st.booleans(), SPANS)))
def test_the_table_finds_the_latest_allocation_at_each_address(steps):
    table, live = Table(), []
    for is_a_free, (start, end) in steps:
        if is_a_free and live:
            table.free(live.pop(start % len(live)))
        elif start < end:
            overlapping = [each for each in live if each.start < end and start < each.end]
            new = Allocation(start, end - start, card=0)
            assert set(table.add(new)) == set(overlapping)
            live = [*(each for each in live if each not in overlapping), new]
        for address in range(-1, 42):
            assert table.find(address) is next((each for each in live if each.start <= address < each.end), None)


def test_a_replay_finds_the_allocations_of_its_capture():
    table, captured, later = Table(), Allocation(100, 8, card=0), Allocation(96, 32, card=0)
    table.add(captured)
    table.free(captured)
    table.add(later)
    with table.preferring([captured]):
        assert (table.find(104), table.find(96)) == (captured, later)
    assert table.find(104) is later


def test_an_allocation_that_was_freed_can_be_listed_again():
    table, allocation = Table(), Allocation(100, 8, card=0)
    table.add(allocation)
    table.free(allocation)
    table.add(allocation)
    table.add(Allocation(200, 8, card=0))
    assert table.find(100) is allocation


@given(st.lists(SPANS), SPANS, st.booleans())
def test_the_shadow_knows_each_byte_and_goes_once_all_are_written(writes, asked, is_mapped):
    largest, shadow._LARGEST_ARRAY = shadow._LARGEST_ARRAY, 7 if is_mapped else 64
    try:
        allocation, unwritten = Allocation(1000, 40, card=0), set(range(40))
        allocation.mark_uninitialised(ORIGIN)
        for start, end in writes:
            allocation.mark_written(1000 + start, 1000 + end)
            unwritten -= set(range(start, end))
            assert allocation.is_plain == (not unwritten)
        assert allocation.has_unwritten(1000 + asked[0], 1000 + asked[1]) == bool(unwritten & set(range(*asked)))
    finally:
        shadow._LARGEST_ARRAY = largest


def test_a_new_shadow_takes_no_memory_however_large_it_is():
    allocation = Allocation(0, 1 << 50, card=0)
    allocation.mark_uninitialised(ORIGIN)
    assert allocation.has_unwritten(1 << 49, (1 << 49) + 1)
    assert allocation.shadow.is_untouched


def test_marking_a_written_allocation_leaves_its_other_bytes_written():
    allocation = Allocation(0, 8, card=0)
    allocation.shadow_for(ORIGIN).bytes[3:4] = shadow.UNWRITTEN
    assert [allocation.has_unwritten(byte, byte + 1) for byte in range(8)] == [byte == 3 for byte in range(8)]


def test_an_allocation_without_values_has_no_marks():
    allocation = Allocation(0, 8, card=0)
    allocation.mark_uninitialised(ORIGIN)
    allocation.forget_values()
    assert (allocation.is_plain, allocation.has_unwritten(0, 8)) == (False, False)
