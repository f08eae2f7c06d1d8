"""Calls of the real flash-attn. A sound call must agree with torch, forward and backward."""

import torch
from flash_attn import flash_attn_func, flash_attn_interface, flash_attn_with_kvcache
from harness import case
from packages.flash_attn_calls import (
    SLOPES,
    backward_after_the_edges_changed,
    batched,
    cache_in_a_replay,
    cached,
    call,
    dropout_is_the_same_backward,
    edges_on_the_cpu,
    many_heads_in_few_groups,
    packed,
    paged,
    qkv_in_one_tensor,
    replayed,
    short_max_seqlen_k,
    tensor,
    under_autocast,
    unwritten_lengths,
)

# Two units in the last place of an fp16 value between 4 and 8.
TOLERANCE = 8e-3


@case
def plain():
    assert packed() < TOLERANCE


@case
def bf16():
    assert packed(dtype=torch.bfloat16) / 8 < TOLERANCE


@case
def causal():
    assert packed(causal=True) < TOLERANCE


@case
def grouped_heads():
    assert packed(k_heads=2) < TOLERANCE


@case
def padded_head_size():
    assert packed(size=20) < TOLERANCE


@case
def more_keys():
    assert packed(k_edges=(0, 9, 20), causal=True) < TOLERANCE


@case
def fewer_keys():
    assert packed(k_edges=(0, 2, 5), causal=True) < TOLERANCE


@case
def empty_sequence():
    assert packed((0, 5, 5, 12)) < TOLERANCE


@case
def window():
    assert packed(window_size=(2, 1)) < TOLERANCE


@case
def softcap():
    assert packed(softcap=1.5) < TOLERANCE


@case
def alibi():
    assert packed(alibi_slopes=SLOPES, k_edges=(0, 9, 20)) < TOLERANCE


@case
def scale():
    assert packed(softmax_scale=0.1) < TOLERANCE


@case
def several_blocks():
    assert packed((0, 2100), causal=True) < TOLERANCE


@case
def sound_batched():
    assert batched() < TOLERANCE


@case
def batched_decode():
    assert batched(1, 9, causal=True) < TOLERANCE


@case
def sound_qkv_in_one_tensor():
    assert qkv_in_one_tensor() < TOLERANCE


@case
def sound_paged():
    assert paged() < TOLERANCE


@case
def unused_slots_at_the_end():
    assert packed((0, 5, 12, 0, 0)) < TOLERANCE


@case
def max_seqlen_k_that_is_not_used():
    assert short_max_seqlen_k() < TOLERANCE


@case
def cache():
    assert cached() < TOLERANCE


@case
def cache_that_is_only_read():
    assert cached((20, 0), new=0, queries=1) < TOLERANCE


@case
def cache_with_options():
    assert cached(causal=True, softcap=1.5, alibi_slopes=SLOPES) < TOLERANCE


@case
def cache_with_an_odd_head_size():
    assert cached(size=20) < TOLERANCE


@case
def cache_entries_and_padding():
    assert cached(entries=(3, 1), pads=(2, 0)) < TOLERANCE


@case
def rotary_in_halves():
    assert cached(interleaved=False, causal=True, pads=(2, 0)) < TOLERANCE


@case
def rotary_in_pairs():
    assert cached(interleaved=True) < TOLERANCE


@case
def paged_cache():
    assert cached((255, 7), table=((3, 1), (0, 2)), causal=True) < TOLERANCE


@case
def garbage_in_unused_slots():
    assert cached((254, 7), table=((3, 99), (0, -1))) < TOLERANCE


@case
def dropped_page_before_the_window():
    assert cached((300,), table=((-1, 2),), window_size=(40, 0)) < TOLERANCE


@case
def dropout():
    assert dropout_is_the_same_backward() < TOLERANCE


@case
def autocast():
    assert under_autocast() < TOLERANCE


@case
def padding():
    # expect uninitialised-read
    call(cu_q=(0, 4, 6))


@case
def sound_many_heads_in_few_groups():
    assert many_heads_in_few_groups() < TOLERANCE


@case
def too_many_sequences():
    # expect GridTooLarge: no GPU can launch a grid for 65536 sequences
    flash_attn_func(*[tensor(65_536, 1, 1, 8)] * 3)


@case
def too_many_heads():
    # expect GridTooLarge: no GPU can launch a grid for 65536 heads
    flash_attn_func(*[tensor(1, 2, 65_536, 8)] * 3)


@case
def too_many_heads_to_split():
    # expect GridTooLarge: no GPU can launch a grid for 65536 heads
    flash_attn_with_kvcache(*[tensor(256, 1, 256, 8)] * 3, num_splits=2)


@case
def past_q():
    # expect illegal-address: cu_seqlens_q ends at 9, but q has 8 tokens
    call(cu_q=(0, 4, 9))


@case
def past_k():
    # expect illegal-address: cu_seqlens_k ends at 8, but k has 6 tokens
    call(k=tensor(6, 4, 16))


@case
def negative():
    # expect illegal-address: cu_seqlens_q starts at -1
    call(cu_q=(-1, 4, 8))


@case
def out_of_order():
    # expect illegal-address: cu_seqlens_k ends at 9, but k has 8 tokens
    call(cu_k=(0, 9, 8))


@case
def short_max_seqlen_q():
    q = tensor(130, 4, 16)
    call((0, 2, 130), (0, 2, 130), longest=(3, 130), q=q)
    # expect wrong-result: max_seqlen_q is 3, but cu_seqlens_q holds a sequence of 129
    call((0, 1, 130), (0, 1, 130), longest=(3, 130), q=q)


@case
def a_window_as_long_as_the_keys_is_dropped():
    q, k = tensor(1, 16, 2, 16), tensor(1, 4, 2, 16)
    assert torch.equal(flash_attn_func(q, k, k, window_size=(4, 4)), flash_attn_func(q, k, k))


@case
def strided_slopes():
    q = tensor(1, 4, 2, 16)
    # expect Rejected: ALiBi slopes tensor must have contiguous last dimension
    flash_attn_func(q, q, q, alibi_slopes=SLOPES[::2])


@case
def strided_log_sum_exp():
    q, extension = tensor(1, 16, 2, 16).detach(), flash_attn_interface.flash_attn_gpu
    out, sums, _, state = extension.fwd(q, q, q, None, None, 0.0, 0.25, False, -1, -1, 0.0, False, None)
    rest = (None, None, None, None, 0.0, 0.25, False, -1, -1, 0.0, False, None, state)
    # expect wrong-result: the backward pass reads it as contiguous
    extension.bwd(out, q, q, q, out, sums.mT.contiguous().mT, *rest)


@case
def call_with_short_max_seqlen_k():
    # expect wrong-result: max_seqlen_k is 3
    short_max_seqlen_k(backward=True)


@case
def short_max_seqlen_k_in_a_window():
    # expect wrong-result: max_seqlen_k is 3
    short_max_seqlen_k(window_size=(4, 0))


@case
def short_max_seqlen_k_with_pages():
    # expect wrong-result: max_seqlen_k is 256
    paged(longest=256)


@case
def keys_that_fall():
    # expect wrong-result: cu_seqlens_k falls from 6 to 4 at index 2
    call(cu_k=(0, 6, 4))


@case
def shared_rows():
    # expect wrong-result: cu_seqlens_q falls, so that two sequences both write token 4
    call(cu_q=(0, 6, 4, 8), cu_k=(0, 4, 4, 8))


@case
def past_in_backward():
    # expect illegal-address: cu_seqlens_q ends at 11
    backward_after_the_edges_changed()


@case
def absent_page():
    # expect illegal-address: block_table names page 3, but k has 3 pages
    paged(pages=(2, 3))


@case
def too_few_pages():
    # expect illegal-address: sequence 0 has 513 keys
    paged(keys=513)


@case
def misaligned():
    # expect misaligned-address: a row of q starts 8 bytes
    call(q=tensor(8, 4, 20)[..., 4:])


@case
def fp32():
    # expect Rejected: q is torch.float32
    call(q=tensor(8, 4, 16, dtype=torch.float32))


@case
def mixed_types():
    # expect Rejected: k is torch.bfloat16
    call(k=tensor(8, 4, 16, dtype=torch.bfloat16))


@case
def int64():
    # expect Rejected: cu_seqlens_q is torch.int64
    call(cu_dtype=torch.int64)


@case
def large_head():
    # expect Rejected: the head size is 264
    call(q=tensor(8, 4, 264))


@case
def odd_groups():
    # expect Rejected: k has 3 heads
    call(k=tensor(8, 3, 16))


@case
def other_head_size():
    # expect Rejected: k has head size 32
    call(k=tensor(8, 4, 32))


@case
def other_batch():
    # expect Rejected: cu_seqlens_k has shape (2,)
    call(cu_k=(0, 8))


@case
def absent_page_of_a_cache():
    # expect illegal-address: block_table names page 4, but k has 4 pages (at [0, 1
    cached((255, 7), table=((3, 4), (0, 2)))


@case
def dropped_page_in_the_window():
    # expect illegal-address: block_table names page -1
    cached((300,), table=((-1, 2),), window_size=(45, 0))


@case
def full_cache():
    # expect illegal-address: sequence 1 has 19 cached and 2 new keys, but k_cache holds 20
    cached((5, 19))


@case
def full_table():
    # expect wrong-result: sequence 0 has 255 cached and 2 new keys, but its block_table row
    cached((255,), table=((1,),))


@case
def absent_entry():
    # expect illegal-address: cache_batch_idx names entry 4, but k_cache has 4
    cached(entries=(0, 4))


@case
def too_few_entries():
    # expect illegal-address: q has more sequences than the 1 of cache_batch_idx
    cached(entries=(0,))


@case
def more_sequences_than_the_cache():
    # expect illegal-address: q has more sequences than the 4 of k_cache
    cached((1,) * 5)


@case
def negative_padding():
    # expect illegal-address: cache_leftpad makes sequence 0 start at key -1
    cached(pads=(-1, 0))


@case
def past_the_rotary_table():
    # expect illegal-address: cache_seqlens puts a token at position 20
    cached((18,), queries=3, interleaved=True, causal=True)


@case
def entries_with_pages():
    # expect Rejected: cache_batch_idx cannot be used with a block_table
    cached((1,), table=((1,),), entries=(0,))


@case
def other_arguments():
    # expect unsupported: the flash-attn checker does not know fwd with 3 arguments
    flash_attn_interface.flash_attn_gpu.fwd(1, 2, 3)


@case
def graph():
    assert replayed((0, 3, 8)) < TOLERANCE


@case
def past_q_in_a_replay():
    # expect illegal-address: cu_seqlens_q ends at 10
    replayed((0, 3, 10))


@case
def cache_in_a_graph():
    assert cache_in_a_replay(1) < TOLERANCE


@case
def absent_page_in_a_replay():
    # expect illegal-address: block_table names page 2
    cache_in_a_replay(2)


@case
def call_with_unwritten_lengths():
    # expect uninitialised-read
    unwritten_lengths()


@case
def call_with_edges_on_the_cpu():
    # expect Rejected: cu_seqlens_q must be on CUDA
    edges_on_the_cpu()
