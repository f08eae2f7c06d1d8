"""vLLM's compiled operators, called as its layers call them. Run these on an H100."""

import torch
import torch.nn.functional as F
from flashinfer.gdn_prefill import chunk_gated_delta_rule
from harness import case, case_if, has_values, release_of, same, without_values
from packages.served_attention import HEADS, KV_HEADS, PAGE, SIZE, Batch, halves, ints, near
from vllm import _custom_ops as ops
from vllm.model_executor.layers.fused_moe import fused_experts, fused_topk
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample
from vllm.vllm_flash_attn import flash_attn_varlen_func

PAGES = 8


def store(slots, tokens=2):
    key, value, cache = halves(tokens, KV_HEADS, SIZE), halves(tokens, KV_HEADS, SIZE), new_cache()
    ops.reshape_and_cache_flash(key, value, *cache, slots, "auto", torch.ones(1), torch.ones(1))
    return key, value, cache


def new_cache():
    return torch.zeros(PAGES, 2, PAGE, KV_HEADS, SIZE, dtype=torch.bfloat16).unbind(1)


def attend(batch, version, **options):
    return flash_attn_varlen_func(
        batch.q, batch.k, batch.v, max(batch.queries), batch.starts, max(batch.lengths),
        seqused_k=ints(batch.lengths), block_table=batch.table, causal=True, fa_version=version, **options,
    )  # fmt: skip


@case
def norms():
    x, residual, weight = halves(5, 64), halves(5, 64), halves(64)
    ops.rms_norm(out := torch.empty_like(x), x, weight, 1e-5)
    near(out, F.rms_norm(x.float(), (64,), weight.float(), 1e-5))
    total = x.float() + residual
    ops.fused_add_rms_norm(x, residual, weight, 1e-5)
    near(residual, total)
    near(x, F.rms_norm(total, (64,), weight.float(), 1e-5))


@case
def the_real_host_code_refuses_an_output_with_gaps():
    x = halves(5, 64)
    # expect RuntimeError
    ops.rms_norm(halves(5, 128)[:, :64], x, halves(64), 1e-5)


@case
def a_gated_activation():
    x, out = halves(3, 128), torch.empty(3, 64, dtype=torch.bfloat16)
    torch.ops._C.silu_and_mul(out, x)
    near(out, F.silu(x[:, :64].float()) * x[:, 64:])


@case
def rotary_embeddings_of_both_styles():
    angles, positions = torch.rand(9, 16) * 6, torch.tensor([8, 0, 3])
    table, turn = torch.cat([angles.cos(), angles.sin()], -1).bfloat16(), torch.polar(torch.ones(9, 16), angles)
    for is_neox, parts in ((True, (slice(16), slice(16, 32))), (False, (slice(0, 32, 2), slice(1, 32, 2)))):
        qkv = halves(3, 4 * SIZE)
        before = qkv.view(3, 4, SIZE).float()
        ops.rotary_embedding(positions, qkv[:, : 2 * SIZE], qkv[:, 2 * SIZE : 3 * SIZE], SIZE, table, is_neox)
        after = qkv.view(3, 4, SIZE).float()
        numbers = [torch.complex(each[:, :3, parts[0]], each[:, :3, parts[1]]) for each in (before, after)]
        same(numbers[1], numbers[0] * turn[positions, None], atol=0.05, rtol=0.02)
        assert torch.equal(after[..., 32:], before[..., 32:])
        assert torch.equal(after[:, 3], before[:, 3])


@case
def a_position_past_the_table():
    # expect illegal-address: positions names position 9, but cos_sin_cache has 9
    ops.rotary_embedding(torch.tensor([9]), halves(1, SIZE), None, SIZE, halves(9, SIZE), True)


@case
def keys_go_to_their_slots_and_padding_nowhere():
    key, value, (k, v) = store(torch.tensor([PAGES * PAGE - 1, -1]), tokens=3)
    assert torch.equal(k[-1, -1], key[0])
    assert torch.equal(v[-1, -1], value[0])
    assert k.flatten(2).any(-1).sum() == 1


@case
def a_slot_past_the_cache():
    # expect illegal-address: slot_mapping names slot 128, but key_cache has 128 (at [1])
    store(torch.tensor([0, PAGES * PAGE]))


@case
def more_slots_than_keys():
    # expect illegal-address: uses 3 tokens of key, which has 2
    store(torch.tensor([0, 1, 2]))


@case
def slots_that_were_never_written():
    # expect uninitialised-read: an entry of slot_mapping
    store(torch.empty(2, dtype=torch.int64))


@case
def a_bad_slot_in_a_later_replay():
    slots, graph = torch.tensor([0, 1]), torch.cuda.CUDAGraph()
    key, cache, scale = halves(2, KV_HEADS, SIZE), new_cache(), torch.ones(1)
    with torch.cuda.graph(graph):
        ops.reshape_and_cache_flash(key, key, *cache, slots, "auto", scale, scale)
    graph.replay()
    slots[0] = 999
    # expect illegal-address: names slot 999
    graph.replay()


@case
def paged_attention_in_both_versions():
    for version in (2, 3):
        batch = Batch()
        near(attend(batch, version), batch.expected())
        near(attend(batch, version, window_size=[4, 0]), batch.expected(window=4))


@case
def attention_with_sinks():
    batch, sinks = Batch(), halves(HEADS)
    near(attend(batch, 3, s_aux=sinks), batch.expected(sinks=sinks))


@case
def a_block_past_the_cache():
    batch = Batch()
    batch.table[1, 1] = len(batch.k)
    # expect illegal-address: block_table names page 32, but k has 32 pages (at [1, 1])
    attend(batch, 2)


@case
def a_bad_block_is_found_without_values_too():
    batch = Batch()
    batch.q, batch.table[2, 0] = without_values(*batch.q.shape), -1
    # expect illegal-address: names page -1
    attend(batch, 3)


@case
def blocks_that_no_sequence_reaches_may_be_anything():
    batch = Batch()
    expected = batch.expected()
    batch.table[0, 1:] = 10**6
    near(attend(batch, 2), expected)


@case
def a_sequence_longer_than_its_row_of_blocks():
    batch = Batch()
    batch.table = batch.table[:, :2].contiguous()
    # expect illegal-address: its block_table row holds 32
    attend(batch, 2)


@case
def a_mixture_of_experts():
    x, logits, up, down = halves(7, 64), torch.randn(7, 4), halves(4, 128, 64) / 8, halves(4, 64, 64) / 8
    weights, ids, _ = fused_topk(x, logits, 2, True)
    best = logits.softmax(-1).topk(2)
    assert torch.equal(ids.long(), best.indices)
    same(weights, best.values / best.values.sum(-1, keepdim=True))
    gate, value = torch.einsum("tc,tkoc->tko", x.float(), up[ids].float()).chunk(2, -1)
    expected = torch.einsum("tk,tkc,tkoc->to", weights, F.silu(gate) * value, down[ids].float())
    near(fused_experts(x, up, down, weights, ids), expected)


@case_if(release_of("flashinfer") >= (0, 7), "a newer release has it")
def flashinfers_fused_experts_agree_with_vllms_own():
    from flashinfer.fused_moe.cute_dsl.sm90_contiguous_gather_grouped_gemm_act_fusion import interleave_up_gate_sm90
    from flashinfer.fused_moe.cute_dsl.sm90_fused_moe import cute_dsl_fused_moe_bf16

    x, up, down = halves(7, 64), halves(4, 128, 64) / 8, halves(4, 64, 64) / 8
    weights, ids, _ = fused_topk(x, torch.randn(7, 4), 2, True)
    actual = cute_dsl_fused_moe_bf16(x, ids, weights, interleave_up_gate_sm90(up), down, 4, 2)
    near(actual, fused_experts(x, up, down, weights, ids))


@case
def routing_by_groups():
    scores = torch.tensor([[9.0, -9, -9, -9, 3, 2, 1, -9]]).repeat(1, 4) + torch.arange(32) // 8 * 0.1
    _, ids = ops.grouped_topk(scores, 8, 1, 2, True, 1.0, torch.zeros(32), 1)
    assert ids.tolist() == [[28, 29]]


@case
def routing_without_values_or_on_padding_gives_legal_experts():
    for logits in (without_values(6, 8, dtype=torch.float32), torch.empty(6, 8)):
        _, ids, _ = fused_topk(halves(6, 64), logits, 2, True)
        assert all(0 <= first < 8 and 0 <= second < 8 and first != second for first, second in ids.tolist())


@case
def tokens_are_sorted_by_expert():
    tokens, experts, total = moe_align_block_size(ints([[2, 0], [2, 0]]), 4, 3)
    assert (tokens[:8].tolist(), experts[:2].tolist(), total.item()) == ([1, 3, 4, 4, 0, 2, 4, 4], [0, 2], 8)


@case_if(release_of("vllm") >= (0, 26), "the kernel for small batches skips none in this release")
def tokens_of_unknown_experts_are_left_out():
    tokens, experts, total = moe_align_block_size(ints([[2, 0], [2, 7]]), 4, 3)
    assert (tokens[:8].tolist(), experts[:2].tolist(), total.item()) == ([1, 4, 4, 4, 0, 2, 4, 4], [0, 2], 8)


@case
def too_little_room_for_the_sorted_tokens():
    outputs = [torch.empty(size, dtype=torch.int32) for size in (4, 4, 1)]
    # expect illegal-address: uses 17 entries of sorted_token_ids, which has 4
    ops.moe_align_block_size(ints([[0, 1]]), 2, 16, *outputs)


def delta_rule_inputs():
    q, k = (F.normalize(torch.randn(150, 2, 128), dim=-1).bfloat16() for _ in range(2))
    return q, k, halves(150, 4, 128), -torch.rand(150, 4) / 8, torch.rand(150, 4)


@case
def flashinfers_delta_rule_agrees_with_a_loop_over_the_tokens():
    (q, k, v, logs, beta), states = delta_rule_inputs(), torch.randn(2, 4, 128, 128)
    out, final = chunk_gated_delta_rule(q, k, v, logs.exp(), beta, None, states, True, torch.tensor([0, 70, 150]))
    q, k, v, logs, beta, state = (each.float().cpu() for each in (q, k, v, logs, beta, states[1]))
    for token in range(70, 150):
        key, state = k[token].repeat_interleave(2, 0)[..., None], state * logs[token].exp()[:, None, None]
        state = state + beta[token][:, None, None] * (v[token][..., None] - state @ key) @ key.mT
    near(final[1].cpu(), state)
    near(out[-1].cpu() * 128**0.5, (state @ q[-1].repeat_interleave(2, 0)[..., None])[..., 0])


@case
def flashinfers_delta_rule_with_too_many_tokens():
    # expect illegal-address: cu_seqlens ends at 151, but q has 150 tokens
    chunk_gated_delta_rule(*delta_rule_inputs(), cu_seqlens=torch.tensor([0, 151]))


@case_if(hasattr(torch.ops._C, "gdn_prefill_conv"), "a newer release has it")
def the_convolution_before_the_delta_rule_carries_its_state_over():
    from vllm.model_executor.layers.mamba.ops.gdn_prefill_conv import gdn_prefill_conv

    x, weight, states, gates = halves(9, 384), halves(384, 4), halves(3, 384, 3), halves(9, 1)

    def values(rows, continues, slot=2):
        tables = ints([0, len(x[rows])]), ints([slot]), torch.tensor([continues])
        return gdn_prefill_conv(x[rows], weight, states, *tables, gates, gates, torch.zeros(1), torch.zeros(1), 1, 128)[
            2
        ]

    expected = F.silu(F.conv1d(F.pad(x.T.float(), (3, 0)), weight[:, None].float(), groups=384)).T[:, None, 256:]
    near(torch.cat([values(slice(5), False), values(slice(5, 9), True)]), expected)
    # expect illegal-address: cache_indices names state 3, but conv_states has 3
    values(slice(5), False, slot=3)


@case_if(hasattr(torch.ops._C, "vocab_parallel_embedding"), "a newer release has it")
def a_shard_of_an_embedding():
    weight, out = halves(8, 64), halves(4, 64)
    torch.ops._C.vocab_parallel_embedding(out, torch.tensor([3, 5, 9, 21]), weight, 4, 8, 2, 20, 22)
    assert torch.equal(out, torch.stack([weight[0] * 0, weight[1], weight[0] * 0, weight[7]]))


@case
def norms_of_heads_in_place():
    qkv, weight, no_turn = halves(3, 4 * SIZE), halves(SIZE), torch.tensor([[1.0] * 32 + [0.0] * 32]).bfloat16()
    heads = qkv.view(3, 4, SIZE).float()
    ops.fused_qk_norm_rope(qkv, 2, 1, 1, SIZE, 1e-6, weight, weight, no_turn, True, torch.zeros(3, dtype=torch.int64))
    near(qkv.view(3, 4, SIZE), torch.cat([F.rms_norm(heads[:, :3], (SIZE,), weight.float()), heads[:, 3:]], 1))


@case
def the_samplers_triton_kernels_without_values():
    logits, rows = without_values(8, 5000, dtype=torch.float32), torch.arange(8)
    assert not has_values(apply_top_k_top_p(logits, ints([5] * 8), torch.full((8,), 0.9)))
    options = {"is_drafting": False} if "is_drafting" in gumbel_sample.__wrapped__.__code__.co_varnames else {}
    tokens = gumbel_sample(logits, rows.int(), torch.ones(8), rows, rows, apply_temperature=False, **options)
    assert all(0 <= token < 5000 for token in tokens.tolist())


@case
def an_operator_without_a_reference():
    # expect unsupported: cannot run the compiled kernel vllm::act_and_mul_kernel
    torch.ops._C.mul_and_silu(halves(3, 64), halves(3, 128)), torch.ones(1)
