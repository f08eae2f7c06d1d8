"""Calls of the real xformers through each of its kernels. A sound call must agree with its materialised mask."""

import torch
from harness import case, case_if, same, without_values
from xformers.ops import fmha, memory_efficient_attention
from xformers.ops.fmha import attn_bias

FLASH, CUTLASS, FLASH_3 = ((each.FwOp, each.BwOp) for each in (fmha.flash, fmha.cutlass, fmha.flash3))
has_flash_3 = torch.cuda.get_device_capability() >= fmha.flash3.FwOp.CUDA_MINIMUM_COMPUTE_CAPABILITY
KERNELS = [FLASH, CUTLASS, *[FLASH_3] * has_flash_3]
CLOSE = {"atol": 1e-2, "rtol": 1e-2}


def tokens(count, batch=1, heads=2):
    return torch.randn(batch, count, heads, 64, dtype=torch.float16, requires_grad=True)


def packed(*lengths):
    return attn_bias.BlockDiagonalCausalMask.from_seqlens(list(lengths))


def assert_as_its_mask(inputs, bias, op, backward=True):
    q, k, v = (each.float().transpose(1, 2) for each in inputs[:3])
    shape = (*q.shape[:3], k.shape[2])
    mask = bias.materialize(shape, device="cuda") if isinstance(bias, attn_bias.AttentionBias) else bias
    expected = ((q @ k.mT / 8 + (0 if mask is None else mask)).softmax(-1) @ v).transpose(1, 2).half()
    with torch.set_grad_enabled(backward):
        out = memory_efficient_attention(*inputs[:3], attn_bias=bias, op=op)
    same(out, expected, **CLOSE)
    if backward:
        weights = torch.randn_like(out)
        same(torch.autograd.grad(out, inputs, weights), torch.autograd.grad(expected, inputs, weights), **CLOSE)


def past_the_end(op, q):
    memory_efficient_attention(q, q, q, attn_bias=packed(20, 13), op=op)


@case
def a_batch_agrees_with_its_mask():
    for op in KERNELS:
        for bias in (None, attn_bias.LowerTriangularMask()):
            assert_as_its_mask([tokens(9, batch=2) for _ in range(3)], bias, op)
        assert_as_its_mask([tokens(5), tokens(9), tokens(9)], attn_bias.LowerTriangularFromBottomRightMask(), op)


@case
def packed_sequences_agree_with_their_mask():
    for op in [*KERNELS, None]:
        for bias in (packed(20, 1, 11), packed(20, 12).make_local_attention(4)):
            assert_as_its_mask([tokens(32) for _ in range(3)], bias, op)


@case
def a_padded_cache_agrees_with_its_mask():
    bias = attn_bias.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens([1, 1], 16, [5, 9])
    for op in KERNELS:
        assert_as_its_mask([tokens(2), tokens(32), tokens(32)], bias, op, backward=False)


@case
def a_tensor_bias_gets_its_gradient():
    bias = torch.randn(1, 2, 8, 8, dtype=torch.float16, requires_grad=True)
    assert_as_its_mask([tokens(8), tokens(8), tokens(8), bias], bias, None)


@case
def a_causal_mask_may_start_at_the_first_key():
    assert_as_its_mask([tokens(5), tokens(9), tokens(9)], attn_bias.LowerTriangularMask(), CUTLASS)


@case
def dropout_drops_the_same_entries_backward():
    for op in (FLASH, CUTLASS):
        q, v = tokens(32), tokens(32)
        out = memory_efficient_attention(q, q, v, attn_bias=packed(20, 12), p=0.5, op=op)
        assert not torch.allclose(out, memory_efficient_attention(q, q, v, attn_bias=packed(20, 12), op=op), **CLOSE)
        # The output is linear in v.
        (grad,) = torch.autograd.grad(out, v, out)
        same((grad.float() * v).sum(), out.float().square().sum(), **CLOSE)


@case
def a_real_size_needs_no_values():
    for op in KERNELS:
        q = without_values(1, 32768, 32, 128).requires_grad_()
        out = memory_efficient_attention(q, q, q, attn_bias=packed(30000, 2768), op=op)
        out.backward(without_values(*out.shape))


@case
def torch_s_flash_kernel_past_the_end():
    # expect illegal-address: the query's sequences end at 33, but it has 32 tokens
    past_the_end(FLASH, tokens(32))


@case
def torch_s_flash_kernel_past_the_end_without_values():
    # expect illegal-address: the query's sequences end at 33, but it has 32 tokens
    past_the_end(FLASH, without_values(1, 32, 2, 64))


@case
def the_efficient_kernel_past_the_end_without_values():
    # expect illegal-address: the query's sequences end at 33, but it has 32 tokens
    past_the_end(CUTLASS, without_values(1, 32, 2, 64))


@case_if(has_flash_3, "needs FlashAttention 3 for this card")
def flash_3_past_the_end_without_values():
    # expect illegal-address: the query's sequences end at 33, but it has 32 tokens
    past_the_end(FLASH_3, without_values(1, 32, 2, 64))


@case_if(has_flash_3, "needs FlashAttention 3 for this card")
def log_sums_of_a_shorter_sequence():
    q = tokens(8)
    # expect illegal-address: softmax_lse has 8 elements, but the backward pass reads 16
    torch.ops.xformers_flash3.flash_bwd(False, q, q, q, q, q, torch.zeros(1, 2, 4), None, None, 8, 8, 1, False, -1, -1)


@case
def a_sequence_that_starts_before_the_keys():
    q, starts = tokens(8), torch.tensor([[0, 8], [-1, 7]], dtype=torch.int32)
    # expect illegal-address: the key's sequences start at -1
    torch.ops.aten._efficient_attention_forward(q, q, q, None, *starts, 8, 8, 0.0, 0)


@case
def a_longest_sequence_that_is_stale():
    q, bias = tokens(32), packed(20, 12)
    bias.q_seqinfo.max_seqlen = 16
    # expect unsupported: whether torch's kernel skips some depends on its blocks
    memory_efficient_attention(q, q, q, attn_bias=bias, op=FLASH)


@case
def a_longest_sequence_that_is_a_block_too_short():
    q, bias = tokens(142), packed(130, 12)
    bias.q_seqinfo.max_seqlen = 16
    # expect wrong-result: the query's longest sequence is given as 16, but one has 130 tokens
    memory_efficient_attention(q, q, q, attn_bias=bias, op=FLASH)


@case
def lengths_that_were_never_written():
    q, starts = tokens(8), torch.empty(2, dtype=torch.int32)
    # expect uninitialised-read
    torch.ops.aten._efficient_attention_forward(q, q, q, None, starts, starts, 8, 8, 0.0, 0)
