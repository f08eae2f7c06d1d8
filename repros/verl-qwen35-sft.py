# /// script
# requires-python = ">=3.11"
# dependencies = ["verl==0.7.1", "transformers==5.2.0", "flash-attn==2.8.3"]
#
# [tool.lab]
# title = "verl's SFT of Qwen3.5 sends flash-attn past the end of q"
# environment = "cu128-torch2.9.1"
# date = 2026-03-21
# suspects = ["transformers"]
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "verl"
# ///
"""One training step of a tiny Qwen3.5 with random weights, through verl's attention patch.

verl packs a batch into one row and gives the model four rows of positions: one for text and three rotary ones.
The model hands the rotary rows to the attention layer, which counts the sequences of all three.

The report, "Qwen3.5 FSDP SFT Bug" among verl's issues, has torch 2.10. flash-attn has a wheel only up to 2.9.
"""

import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig
from verl.models.transformers.monkey_patch import apply_monkey_patch

torch.manual_seed(0)

config = Qwen3_5TextConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=1,
    layer_types=["full_attention"],
    # The heads of the 9B model, so that on a GPU the overrun is long enough to fault.
    num_attention_heads=16,
    num_key_value_heads=4,
    head_dim=256,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2", dtype=torch.bfloat16)
apply_monkey_patch(model, use_remove_padding=True, ulysses_sp_size=1)
model.cuda().train()

# As verl's FSDP engine passes them once it has removed the padding: (1, tokens) and (4, 1, tokens).
positions = torch.cat([torch.arange(length, device="cuda") for length in (80, 112, 64)])
input_ids = torch.randint(config.vocab_size, (1, len(positions)), device="cuda")
position_ids = positions.repeat(4, 1, 1)

logits = model(input_ids=input_ids, attention_mask=None, position_ids=position_ids, use_cache=False).logits
loss = torch.nn.functional.cross_entropy(logits[0].float(), input_ids[0].roll(-1))
loss.backward()

assert loss.isfinite(), "the loss is not finite"
