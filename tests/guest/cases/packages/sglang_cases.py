"""SGLang's kernels in CUDA C++, called as its layers call them. Run these on an H100."""

import sgl_kernel
import torch
import torch.nn.functional as F
from harness import case, same, without_values
from packages.served_attention import HEADS, SIZE, Batch, halves, ints, near
from sgl_kernel.flash_attn import flash_attn_with_kvcache
from sglang.kernels.ops.activation.activation import silu_and_mul
from sglang.kernels.ops.attention.rope import apply_rope_inplace
from sglang.kernels.ops.kvcache.kvcache import store_cache
from sglang.kernels.ops.layernorm.norm import fused_inplace_qknorm
from sglang.kernels.ops.moe.moe_align import moe_align_block_size
from sglang.kernels.ops.moe.moe_fused_gate import moe_fused_gate
from sglang.kernels.ops.moe.moe_topk_sum import moe_topk_sum


def store(slots, **options):
    key, caches = halves(len(slots), 128), torch.zeros(2, 10, 128, dtype=torch.bfloat16)
    store_cache(key, key, *caches, torch.tensor(slots), **options)
    return key, caches


def attend(batch):
    return flash_attn_with_kvcache(
        batch.q, batch.k, batch.v, cache_seqlens=ints(batch.lengths), page_table=batch.table,
        cu_seqlens_q=batch.starts, max_seqlen_q=max(batch.queries), causal=True,
    )  # fmt: skip


def align(ids):
    outputs = [torch.empty(size, dtype=torch.int32) for size in (16, 4, 1, 5)]
    moe_align_block_size(ints(ids), 4, 4, *outputs, True)
    return outputs


@case
def norms():
    x, weight = halves(5, HEADS, SIZE), halves(SIZE)
    normed = F.rms_norm(x.float(), (SIZE,), eps=1e-6)
    near(sgl_kernel.gemma_rmsnorm(x[:, 0], weight), normed[:, 0] * (1 + weight.float()))
    fused_inplace_qknorm(x[:, :2], x[:, 2:], weight, -weight)
    near(x, torch.cat([normed[:, :2] * weight, normed[:, 2:] * -weight], 1))


@case
def a_gated_activation():
    x = halves(3, 128)
    near(silu_and_mul(x), F.silu(x[:, :64].float()) * x[:, 64:])


@case
def a_position_past_the_table():
    q, k = halves(1, HEADS, SIZE), halves(1, 1, SIZE)
    # expect illegal-address: positions names position 9, but cos_sin_cache has 9
    apply_rope_inplace(q, k, torch.randn(9, SIZE), torch.tensor([9]), is_neox=True)


@case
def keys_go_to_their_slots_and_padding_nowhere():
    key, caches = store([9, 0])
    assert torch.equal(caches[1, 9], key[0])
    assert not caches[:, :9].any()


@case
def a_slot_past_the_cache_fails_the_kernels_assert():
    # expect device-assert: each slot is below 10, but indices has 10
    store([10])


@case
def a_slot_past_the_cache_under_a_wrong_limit():
    # expect illegal-address: indices names slot 10, but key_cache has 10
    store([10], size_limit=11)


@case
def paged_attention():
    batch = Batch()
    near(attend(batch), batch.expected())


@case
def a_page_past_the_cache():
    batch = Batch()
    batch.table[1, 1] = len(batch.k)
    # expect illegal-address: names page 32, but k has 32 pages (at [1, 1])
    attend(batch)


@case
def its_router_runs_with_values_and_is_made_up_without():
    logits = torch.randn(6, 8)
    weights, ids = moe_fused_gate(logits, None, 2, scoring_func="softmax", renormalize=False)
    same((weights, ids.long()), tuple(logits.softmax(-1).topk(2)))
    _, ids = moe_fused_gate(without_values(6, 8, dtype=torch.float32), None, 2, scoring_func="softmax")
    assert all(0 <= first < 8 and 0 <= second < 8 and first != second for first, second in ids.tolist())


@case
def tokens_of_another_ranks_experts_come_first():
    tokens, experts, total, _ = align([[2, -1], [2, 0]])
    assert (tokens[:12].tolist(), experts[:3].tolist()) == ([1, 4, 4, 4, 3, 4, 4, 4, 0, 2, 4, 4], [-1, 0, 2])
    assert total.item() == 12


@case
def an_expert_that_the_layer_lacks():
    # expect illegal-address: topk_ids names expert 3, but the layer has 3
    align([[3, 0]])


@case
def a_kernel_without_a_reference():
    # expect unsupported: cannot run moe_topk_sum_
    moe_topk_sum(halves(2, 2, 64), halves(2, 64))
