# /// script
# dependencies = ["transformers==5.3.0", "flash-attn==2.8.3", "accelerate", "bitsandbytes"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# must-reach = ["flash_attn"]
# ///
"""The job of transformers' issue 44910: one forward pass of Qwen3.5-9B in 4 bits."""

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
settings = {"torch_dtype": torch.bfloat16, "device_map": {"": 0}, "attn_implementation": "flash_attention_2"}
model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen3.5-9B", quantization_config=four_bits, **settings)
with torch.no_grad():
    model(input_ids=torch.randint(100, 5000, (1, 256), device="cuda"), use_cache=False)
