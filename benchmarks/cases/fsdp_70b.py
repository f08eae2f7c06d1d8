"""Two steps of a 70B Llama under FSDP2, at 8,192 tokens on each rank. Start it with torchrun."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
config = LlamaConfig(
    vocab_size=128_256,
    hidden_size=8192,
    intermediate_size=28_672,
    num_hidden_layers=int(os.environ.get("LAYERS", "80")),
    num_attention_heads=64,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    use_cache=False,
)
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.gradient_checkpointing_enable({"use_reentrant": False})
for layer in model.model.layers:
    fully_shard(layer)
fully_shard(model)
model.to_empty(device="cuda")
model.init_weights()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

for step in range(2):
    ids = torch.randint(config.vocab_size, (1, 8192), device="cuda")
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}, gradient norm {norm.item():.3f}")
dist.destroy_process_group()
