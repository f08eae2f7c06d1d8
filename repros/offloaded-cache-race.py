# /// script
# requires-python = ">=3.11"
# dependencies = ["transformers==5.3.0"]
#
# [tool.lab]
# title = "transformers prefetches an offloaded cache before its copy to the host has ended"
# environment = "cu128-torch2.10"
# date = 2026-03-21
# suspects = ["transformers"]
#
# [tool.lab.expect]
# kind = "race"
# site = "transformers"
# ///
"""The stream that prefetches a layer's keys never waits for the one that offloads and reads them."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=3, num_attention_heads=2)
prompt = torch.ones(1, 4, dtype=torch.long, device="cuda")
LlamaForCausalLM(config).cuda().generate(prompt, min_new_tokens=4, max_new_tokens=4, cache_implementation="offloaded")
