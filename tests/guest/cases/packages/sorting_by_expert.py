"""Which unknown experts each release of vLLM skips. These cases call the lab's reference, and need no vLLM."""

from unittest import mock

import torch
from _lab_guest.packages.serving import launching
from _lab_guest.packages.vllm import operators
from harness import case


def tokens_kept(release, unknown, *, ids=4, experts=8):
    chosen = torch.zeros(ids, 1, dtype=torch.int32)
    chosen[1] = unknown
    tokens, blocks, total = (torch.empty(size, dtype=torch.int32) for size in (ids, ids, 1))
    with mock.patch.object(operators, "release_of", return_value=release):
        launching.run("vLLM", operators._sort_by_expert, dict(enumerate((chosen, experts, 1, tokens, blocks, total))))
    return total.item()


@case
def none_is_skipped_before_0_11():
    # expect illegal-address: names expert 8, but the layer has 8
    tokens_kept((0, 10, 2), 8, ids=1024)


@case
def then_a_high_one_is_skipped_among_many_tokens_or_experts():
    assert (tokens_kept((0, 11, 0), 8, ids=1024), tokens_kept((0, 11, 0), 65, experts=65)) == (1023, 3)


@case
def but_not_in_a_small_batch():
    # expect illegal-address: names expert 64, but the layer has 64
    tokens_kept((0, 25, 1), 64, ids=1023, experts=64)


@case
def nor_is_a_negative_one():
    # expect illegal-address: names expert -1, but the layer has 8
    tokens_kept((0, 25, 1), -1, ids=1024)


@case
def all_are_skipped_since_0_26():
    assert (tokens_kept((0, 26, 0), -1), tokens_kept((0, 26, 0), 8)) == (3, 3)
