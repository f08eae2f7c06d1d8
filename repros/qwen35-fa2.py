# /// script
# requires-python = ">=3.11"
# dependencies = ["transformers==5.3.0", "flash-attn==2.8.3"]
#
# [tool.lab]
# title = "Qwen3.5 with flash_attention_2 reads past the end of q"
# environment = "cu128-torch2.9.1"
# report = "https://github.com/huggingface/transformers/issues/44910"
# date = 2026-03-21
# suspects = ["transformers"]
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "flash_attn"
# ///
"""One forward pass of a tiny Qwen3.5 with random weights.

The model hands its three rows of rotary positions to the attention layer, which takes them for three
packed sequences and tells flash-attn about three times as many tokens as there are.

The report has the crash on torch 2.9 and 2.10. flash-attn 2.8.3 has a wheel for 2.9, so a GPU run compiles nothing.
"""

import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

torch.manual_seed(0)

config = Qwen3_5TextConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=1,
    layer_types=["full_attention"],
    # The heads of the 9B model, so that on a GPU the overrun is as long as the reported one.
    num_attention_heads=16,
    num_key_value_heads=4,
    head_dim=256,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2", dtype=torch.bfloat16)
model.cuda().eval()

# A batch of two would hide the bug: only a batch of one is taken for packed sequences.
input_ids = torch.randint(config.vocab_size, (1, 256), device="cuda")
with torch.no_grad():
    logits = model(input_ids=input_ids, use_cache=False).logits

assert logits.isfinite().all(), "the logits are not finite"
