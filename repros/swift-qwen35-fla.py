# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "ms-swift==4.3.2",
#     "transformers==5.12.1",
#     "flash-linear-attention==0.4.1",
#     "fla-core==0.4.1",
# ]
#
# [tool.lab]
# title = "ms-swift's sequence parallelism sends fla past the end of a Qwen3.5 MoE shard"
# environment = "cu128-torch2.9.1"
# report = "https://github.com/modelscope/ms-swift/issues/9664"
# date = 2026-06-30
# suspects = ["ms-swift", "fla", "transformers"]
# must-reach = ["fla"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "fla"
# ///
"""One training step of a tiny Qwen3.5 MoE with random weights, as the first of two sequence-parallel ranks.

ms-swift gives each rank half of the tokens, and the lengths of the whole sequence. Its patch for linear attention
covers only the dense Qwen3.5, so the MoE model hands fla 64 tokens and says that there are 128.

The other rank is torch's fake process group, so one GPU is enough, and the numbers computed mean nothing.
The report had causal-conv1d too. It plays no part, so torch's convolution runs here.
"""

import os
from types import SimpleNamespace

import torch
import torch.distributed as dist
from swift.model.models.qwen import _patch_qwen3_5_linear_attention_sequence_parallel
from swift.sequence_parallel import sequence_parallel
from swift.utils import get_packed_seq_params
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import Qwen3_5MoeTextConfig, Qwen3_5MoeTextModel

torch.manual_seed(0)

ranks, tokens = 2, 128
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks))
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)

config = Qwen3_5MoeTextConfig(
    vocab_size=512,
    hidden_size=128,
    num_hidden_layers=1,
    layer_types=["linear_attention"],
    num_key_value_heads=2,
    linear_num_key_heads=2,
    linear_num_value_heads=2,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
    num_experts=2,
    num_experts_per_tok=1,
    moe_intermediate_size=64,
    shared_expert_intermediate_size=64,
    experts_implementation="eager",
)

# What ms-swift's loader does for this model, short of reading a checkpoint.
_patch_qwen3_5_linear_attention_sequence_parallel()
model = Qwen3_5MoeTextModel(config).to("cuda", torch.bfloat16)
model.model_meta = SimpleNamespace(model_arch=None)
model.model_info = SimpleNamespace(is_moe_model=True)
sequence_parallel.prepare(ranks, model, SimpleNamespace(pad_token_id=0), padding_free=True)

# A padding-free batch of one sequence.
position_ids = torch.arange(tokens, device="cuda")[None]
inputs = {
    "input_ids": torch.randint(config.vocab_size, (1, tokens), device="cuda"),
    "position_ids": position_ids,
    **get_packed_seq_params(position_ids),
}
sequence_parallel.prepare_inputs(inputs)
model(**inputs, use_cache=False).last_hidden_state.float().sum().backward()

dist.destroy_process_group()
