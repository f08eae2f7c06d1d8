"""The search upwards, against made-up kernels."""

import re
from dataclasses import replace

import pytest

from lab.failures.failure import Failure
from lab.guest.protocol.calls import SLOW_TRIAL
from lab.search.shrink.larger import Grower
from lab.search.shrink.trials import CUT_SHORT, Outcome
from tests.search.shrink.calls import recipe, tensor

CLEAN = Outcome(reached_kernel=True)
WRAP = Outcome(Failure(kind="illegal-address", message="wraps", wrapped=True, found_by="checker"))
OVERRUN = Outcome(Failure(kind="illegal-address", message="overruns", found_by="checker"))
REFUSAL = Outcome(Failure(kind="exception", message="ValueError: too long", exception="ValueError"))
FULL = Outcome(Failure(kind="out-of-memory", message="torch.OutOfMemoryError: CUDA out of memory"))
HOST_FULL = Outcome(Failure(kind="out-of-memory", message="MemoryError"))


def grown(kernel):
    def run_trial(code):
        sizes = re.search(r"batch, tokens, channels = (.*)", code)[1]
        return kernel(*map(int, sizes.split(",")))

    return Grower(run_trial).grow(recipe(x=tensor(2, 30, 64)))


def test_a_sound_kernel_is_fully_grown():
    growth = grown(lambda *sizes: CLEAN)
    assert (growth.limits, growth.unsupported, growth.has_kernel) == ([], [], True)


def test_a_wrap_is_found_along_each_count_at_its_threshold():
    growth = grown(lambda batch, tokens, channels: WRAP if batch * tokens * channels > 2**31 else CLEAN)
    assert [limit.recipe.sizes.now(limit.size) for limit in growth.limits] == [1_118_482, 16_777_217]


def test_a_wrap_within_one_sequence_is_found_from_a_batch_of_two():
    (limit,) = grown(lambda batch, tokens, channels: WRAP if tokens * min(channels, 64) > 2**31 else CLEAN).limits
    assert [limit.recipe.sizes.now(size) for size in (2, 30, 64)] == [1, 33_554_433, 64]


def test_a_package_that_refuses_a_batch_of_one_is_still_fully_grown():
    growth = grown(lambda batch, tokens, channels: REFUSAL if batch == 1 else CLEAN)
    assert (growth.limits, growth.unsupported) == ([], [])


def test_a_batch_of_one_that_could_not_be_checked_leaves_a_gap():
    growth = grown(lambda batch, tokens, channels: Outcome(reason="it reads a value") if batch == 1 else CLEAN)
    assert growth.unsupported == ["with a larger `tokens`, in a batch of one, it stops: it reads a value"]


def test_a_wrap_that_lies_past_the_memory_of_the_card_is_neither_a_finding_nor_a_gap():
    def kernel(batch, tokens, channels):
        elements = batch * tokens * channels
        return WRAP if elements > 2**31 else FULL if elements > 2**30 else CLEAN

    assert (grown(kernel).limits, grown(kernel).unsupported) == ([], [])


def test_a_size_that_the_package_refuses_is_neither_a_finding_nor_a_gap():
    growth = grown(lambda batch, tokens, channels: REFUSAL if tokens > 8192 or channels > 64 else CLEAN)
    assert (growth.limits, growth.unsupported) == ([], [])


@pytest.mark.parametrize(
    ("with_tokens", "words"),
    [
        (lambda tokens: OVERRUN if tokens > 5000 else CLEAN, "may come from the inputs that the lab made: overruns"),
        (
            lambda tokens: WRAP if tokens > 10**7 else OVERRUN if tokens > 5000 else CLEAN,
            "the lab made: wraps. One step below, it is not clean either: overruns",
        ),
        (lambda tokens: REFUSAL if tokens != 30 else CLEAN, "it stops: ValueError: too long"),
        (lambda tokens: Outcome(reason="it reads a value") if tokens > 5000 else CLEAN, "it stops: it reads a value"),
        (lambda tokens: HOST_FULL if tokens > 5000 else CLEAN, "it stops: MemoryError"),
        (lambda tokens: WRAP if tokens > 10**7 else HOST_FULL if tokens > 10**6 else CLEAN, "either: MemoryError"),
        (lambda tokens: CUT_SHORT if tokens > 5000 else CLEAN, "took too long"),
    ],
)
def test_a_size_that_was_not_checked_leaves_a_gap_though_another_was_clean(with_tokens, words):
    growth = grown(lambda batch, tokens, channels: with_tokens(tokens))
    assert growth.limits == []
    (reason,) = growth.unsupported
    assert reason.startswith("with a larger `tokens`")
    assert words in reason


def test_a_trial_that_reaches_no_kernel_has_checked_nothing():
    assert not grown(lambda *sizes: Outcome()).has_kernel
    assert grown(lambda batch, tokens, channels: CLEAN if (batch, tokens) == (2, 30) else Outcome()).unsupported


@pytest.mark.parametrize("past_the_guard", [REFUSAL, CLEAN, Outcome()])
def test_a_guard_that_comes_too_late_hides_no_wrap(past_the_guard):
    def kernel(batch, tokens, channels):
        elements = batch * tokens * channels
        return past_the_guard if elements > 2_500_000_000 else WRAP if elements > 2**31 else CLEAN

    assert [limit.recipe.sizes.now(limit.size) for limit in grown(kernel).limits] == [1_118_482, 16_777_217]


def test_the_size_below_a_wrap_gets_more_time():
    def run_trial(code):
        rows = int(sizes_line(code).partition("= ")[2].split(", ")[0])
        return WRAP if rows > 2**25 else CUT_SHORT if rows == 2**25 and not code.endswith(SLOW_TRIAL) else CLEAN

    (limit,) = Grower(run_trial).grow(recipe(x=tensor(6, 64))).limits
    assert limit.recipe.sizes.now(6) == 2**25 + 1


def test_a_wrapper_that_takes_only_whole_tiles_is_grown_by_them():
    growth = grown(lambda batch, tokens, channels: REFUSAL if tokens % 30 else WRAP if tokens > 2**24 else CLEAN)
    assert [limit.recipe.sizes.now(limit.size) for limit in growth.limits] == [16_777_230]


def test_a_wrap_below_a_caller_that_may_guard_it_is_no_finding():
    start = recipe(x=tensor(6, 64))
    guarded = replace(start, call=replace(start.call, guard="model.py:7"))
    growth = Grower(lambda code: CLEAN if "_" not in sizes_line(code) else WRAP).grow(guarded)
    assert growth.limits == []
    assert "may prevent that at model.py:7" in growth.unsupported[0]


def sizes_line(code):
    return code.partition("torch.manual_seed(0)\n")[2].partition("\n")[0]


@pytest.mark.parametrize(
    ("tensors", "names", "kept"),
    [
        ({"q": tensor(5, 8, 64)}, {}, [8, 64]),
        ({"q": tensor(2, 300, 8, 64), "k": tensor(2, 500, 4, 64)}, {}, [8, 64, 4]),
        ({"x": tensor(5, 8, 64)}, {"H": 8}, [8, 64]),
        ({"x": tensor(2, 96, 30), "weight": tensor(96, 4)}, {"seqlen": 30}, [96, 4]),
        ({"x": tensor(96, 30)}, {"dim": 96, "num_tokens": 30}, [96]),
        ({"a": tensor(5, 64), "b": tensor(200, 64)}, {}, [64, 200]),
        ({"x": tensor(64, 64), "weight": tensor(64)}, {}, [64]),
        ({"x": tensor(1, 64)}, {}, [64]),
        ({"x": tensor(2, 24, 96)}, {"seq_len": 24, "n_cols": 24}, [96]),
        ({"q": tensor(2, 64, 4, 64)}, {}, [4, 64]),
        ({"q": tensor(1, 16, 576), "cache": tensor(8, 16, 1, 576)}, {"head_num": 16, "Lk": 576}, [16, 576, 8]),
        ({"q": tensor(8, 32, 64), "state": tensor(32, 64, 64)}, {"heads": 32, "d": 64, "L": 64}, [32, 64]),
    ],
)
def test_only_the_sizes_that_count_data_grow(tensors, names, kept):
    growth = Grower(lambda code: CLEAN).grow(recipe(**tensors), list(names.items()))
    assert (growth.kept, growth.unsupported) == (kept, [])


@pytest.mark.parametrize(("name", "end"), [("block_table", "pages"), ("slot_mapping", "16 * pages")])
def test_a_pool_grows_with_indices_at_its_far_end(name, end):
    def run_trial(code):
        pages = int(sizes_line(code).partition("= ")[2].split(", ")[0])
        return WRAP if f".remainder({end})" in code and pages > 2**18 else CLEAN

    call = recipe(cache=tensor(40, 16, 8, 64), **{name: tensor(3, values=[7, 0, 39], dtype="torch.int32")})
    limit, *_ = Grower(run_trial).grow(call).limits
    assert (limit.recipe.sizes.names[limit.size], limit.recipe.sizes.now(limit.size)) == ("pages", 2**18 + 1)


def test_indices_that_cannot_follow_their_pool_leave_a_gap():
    call = recipe(x=tensor(3, 64), cache=tensor(40, 64), ids=tensor(3, values=[7, 0, 39]))
    growth = Grower(lambda code: OVERRUN if "remainder" in code else CLEAN).grow(call)
    assert growth.unsupported == ["the lab cannot tell what the integers of `ids` refer to"]


def test_packed_sequences_keep_their_tokens_while_a_size_within_them_grows():
    def run_trial(code):
        tokens.append(int(re.search(r"tokens, heads, head_size = (\w+)", code)[1]))
        return CLEAN

    tokens = []
    packed = recipe(q=tensor(1, 30, 4, 64), cu_seqlens=tensor(3, values=[0, 10, 30]))
    assert Grower(run_trial).grow(packed).unsupported == []
    assert min(tokens) == 30
