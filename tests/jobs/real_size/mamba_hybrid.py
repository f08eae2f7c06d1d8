# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch==2.10.0", "transformers==5.17.0", "accelerate==1.16.0", "mamba-ssm==2.3.1", "causal-conv1d==1.7.0",
# ]
#
# [tool.lab]
# card = "h200"
# must-reach = ["mamba_ssm", "causal_conv1d"]
# ///
"""Two training steps of Bamba 9B, which has attention among Mamba-2 layers, and then a few tokens from it."""

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("ibm-ai-platform/Bamba-9B-v2", dtype=torch.bfloat16, device_map="cuda")
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)
for tokens in torch.randint(128000, (2, 1, 2048), device="cuda"):
    loss = model(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
print(model.eval().generate(tokens[:, :64], max_new_tokens=3, do_sample=False).shape)
