# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.10.0", "transformers==5.17.0", "accelerate==1.16.0", "peft==0.22.0"]
#
# [tool.lab]
# card = "h200"
# ///
"""Two LoRA steps of Qwen3-30B-A3B, with its router's loss."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen3-30B-A3B", dtype=torch.bfloat16, device_map="cuda")
model = get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"])).train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
for tokens in torch.randint(150000, (2, 1, 1024), device="cuda"):
    loss = model(tokens, labels=tokens, use_cache=False, output_router_logits=True).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
