"""Calls of the real FlashInfer. A sound call must agree with torch.

The card chooses the kernels: a Hopper gets its own prefill kernel, and a Blackwell also gets the calls of trtllm-gen.
"""

import flashinfer
import torch
from harness import case, case_if, has_values, release_of
from packages.flashinfer_calls import (
    HEADS,
    LONG,
    SIZE,
    TENSOR_CORES,
    WORKSPACE,
    Batch,
    appended,
    as_sglang,
    bad,
    changed_after_the_plan,
    decode,
    huge_cache,
    ints,
    masked,
    prefill,
    ragged,
    randn,
    replayed,
    trtllm_decode,
    trtllm_prefill,
)

DEFAULT_DEVICE = "cpu"
IS_BLACKWELL = torch.cuda.get_device_capability()[0] == 10
# One unit in the last place of an fp16 value between 4 and 8.
TOLERANCE = 4e-3


@case
def sound_decode():
    assert decode() < TOLERANCE


@case
def decode_in_hnd_from_a_tuple():
    assert decode(layout="HND", is_tuple=True) < TOLERANCE


@case
def decode_with_options():
    assert decode(window_left=4, logits_soft_cap=1.5, sm_scale=0.3) < TOLERANCE


@case
def decode_on_tensor_cores():
    assert decode(Batch(heads=14), "HND", wrapper=TENSOR_CORES) < TOLERANCE


@case
def decode_from_fp8():
    assert decode(Batch(dtype=torch.float8_e4m3fn)) < TOLERANCE


@case
def decode_with_a_padded_request():
    assert decode(Batch(((5, 2), ()), (3, 1))) < TOLERANCE


@case
def garbage_in_unused_slots():
    assert decode(tables={"indices": [5, 2, 7, 99, -1]}) < TOLERANCE


@case
def long_decode():
    assert decode(Batch(**LONG)) < TOLERANCE


@case
def sound_prefill():
    assert prefill(causal=True) < TOLERANCE


@case
def prefill_in_hnd_from_a_tuple():
    assert prefill(layout="HND", is_tuple=True) < TOLERANCE


@case
def prefill_with_options():
    assert prefill(causal=True, window_left=4, logits_soft_cap=1.5) < TOLERANCE


@case
def sound_as_sglang():
    assert as_sglang() < TOLERANCE


@case
def graph():
    assert replayed(((5, 2, 1), (7,)), False) < TOLERANCE


@case
def graph_on_tensor_cores():
    assert replayed(((5, 2, 1), (7,)), True) < TOLERANCE


@case
def custom_mask():
    assert masked() < TOLERANCE


@case
def append():
    assert appended() < TOLERANCE


@case
def absent_page():
    # expect illegal-address: paged_kv_indices[1] names page 8 for request 0, but the cache has 8 pages
    decode(bad(8))


@case
def negative_page_on_tensor_cores():
    # expect illegal-address: names page -1
    decode(bad(-1), wrapper=TENSOR_CORES)


@case
def absent_page_in_prefill():
    # expect illegal-address: names page 8 for request 0
    prefill(Batch(((5, 8), (7,)), queries=(3, 5)))


@case
def absent_page_before_the_window():
    # expect illegal-address: paged_kv_indices[0] names page 8
    decode(Batch(((8, 2),), (9,)), window_left=4)


@case
def absent_page_in_a_replay():
    # expect illegal-address: paged_kv_indices[2] names page 8
    replayed(((5, 2, 8), (7,)), True)


@case
def absent_page_in_an_append():
    # expect illegal-address: kv_indices[1] names page 8
    appended(((5, 8), (7,)))


@case
def absent_page_of_a_huge_cache():
    # expect illegal-address: names page 70000
    huge_cache(70_000)


@case
def too_few_indices():
    # expect illegal-address: request 1 needs paged_kv_indices[2], but that has 2 entries
    decode(tables={"indices": [5, 2]})


@case
def too_few_indices_in_prefill():
    # expect illegal-address: indices[2], but that has 2 entries
    prefill(tables={"indices": [5, 2]})


@case
def long_last_page():
    # expect wrong-result: is said to hold 17 keys, but a page holds 16
    decode(Batch(last=(17, 16)))


@case
def long_last_page_in_prefill():
    # expect wrong-result: is said to hold 17 keys
    prefill(Batch(last=(17, 16), queries=(3, 5)))


@case
def falling_indptr():
    # expect wrong-result: goes from 3 to 2 for request 1
    decode(tables={"indptr": [0, 3, 2]})


@case
def short_mask():
    # expect illegal-address: needs a mask of 137 entries, but it has 128
    masked(missing=9)


@case
def falling_indptr_in_prefill():
    # expect Rejected: should be non-negative
    prefill(tables={"indptr": [0, 3, 2]}, backend="fa2")


@case
def odd_group():
    # expect Rejected: group_size: 7
    decode(Batch(heads=14))


@case
def small_workspace():
    # expect Rejected: need 26000 bytes, but the float workspace has 1024
    decode(Batch(**LONG), workspace=WORKSPACE[:1024])


@case
def small_workspace_in_prefill():
    # expect Rejected: batch_prefill_tmp_v
    prefill(Batch(**LONG), workspace=WORKSPACE[:1024], backend="fa2")


@case
def empty_last_page():
    # expect unsupported: an empty last page for request 0
    decode(Batch(last=(0, 16)))


@case
def int64_indices():
    # expect unsupported: no contiguous list of int32
    prefill(tables={"dtype": torch.int64}, backend="fa2")


@case
def call_with_changed_after_the_plan():
    # expect unsupported: another number of pages for request 0
    changed_after_the_plan()


@case
def output_from_a_huge_cache():
    assert not has_values(huge_cache(69_999))


@case
def rotary():
    # expect unsupported: pos_encoding_mode
    decode(pos_encoding_mode="ROPE_LLAMA")


@case
def ragged_attention_over_two_parts_of_the_keys_merges_to_the_whole():
    q, k, v = randn(4, HEADS, SIZE), randn(9, HEADS, SIZE), randn(9, HEADS, SIZE)
    merged, _ = flashinfer.merge_state(*ragged(q, k, v, [0, 3]), *ragged(q, k[3:], v[3:], [0, 6]))
    expected = torch.nn.functional.scaled_dot_product_attention(*(each.transpose(0, 1) for each in (q, k, v)))
    torch.testing.assert_close(merged, expected.transpose(0, 1), atol=0.01, rtol=0.01)


@case
def ragged_keys_that_are_not_there():
    q = randn(4, HEADS, SIZE)
    # expect illegal-address: the keys 0 to 4, but there are 4
    ragged(q, q, q, [0, 5])


@case_if(release_of("flashinfer") >= (0, 5), "older releases order the arguments in another way")
def sampling_keeps_to_its_limits():
    probs = torch.tensor([0.05, 0.5, 0.15, 0.3], device="cuda").repeat(400, 1)
    assert set(flashinfer.sampling.top_k_sampling_from_probs(probs, 3).tolist()) == {1, 2, 3}
    assert set(flashinfer.sampling.top_p_sampling_from_probs(probs, 0.7).tolist()) == {1, 3}
    assert set(flashinfer.sampling.min_p_sampling_from_probs(probs, 0.7).tolist()) == {1}
    torch.testing.assert_close(flashinfer.sampling.top_k_renorm_probs(probs, 2)[0].tolist(), [0.0, 0.625, 0.0, 0.375])


@case_if(release_of("flashinfer") >= (0, 5), "older releases order the arguments in another way")
def sampling_from_a_row_that_is_not_there():
    # expect illegal-address: indices names row 2, but the batch has 2
    flashinfer.sampling.sampling_from_probs(torch.full((2, 4), 0.25, device="cuda"), ints([2]))


@case
def too_many_heads_for_an_append():
    new, cache = randn(1, 65, 128), randn(1, 2, 16, 65, 128)
    # expect Rejected: 65 heads need a block of 1040 threads
    flashinfer.append_paged_kv_cache(new, new, ints([0]), ints([0]), cache, ints([0]), ints([0, 1]), ints([1]))


@case
def a_query_without_keys_has_a_log_sum_that_merges():
    batch, made = Batch(((5,), ()), (3, 0)), flashinfer.BatchDecodeWithPagedKVCacheWrapper(WORKSPACE)
    made.plan(*batch.tables())
    is_finite = tuple(map(int, flashinfer.__version__.split(".")[:2])) < (0, 7)
    assert not is_finite or made.run(batch.q, batch.cache, return_lse=True)[1][1, 0].item() == -5e4


@case_if(torch.cuda.get_device_capability()[0] == 9, "needs a Hopper")
def a_custom_mask_on_hoppers_kernel():
    # expect Rejected: operation not supported
    masked(backend="fa3")


@case
def another_module():
    # expect unsupported: does not know the module single_decode
    flashinfer.single_decode_with_kv_cache(randn(4, 64), randn(9, 4, 64), randn(9, 4, 64))


@case_if(IS_BLACKWELL, "needs a Blackwell")
def sound_trtllm_decode():
    assert trtllm_decode() < TOLERANCE


@case_if(IS_BLACKWELL, "needs a Blackwell")
def sound_trtllm_prefill():
    assert trtllm_prefill() < TOLERANCE


@case_if(IS_BLACKWELL, "needs a Blackwell")
def absent_page_in_trtllm():
    # expect unsupported: block_tables names page 8
    trtllm_decode(((5, 8), (7, 0)))
