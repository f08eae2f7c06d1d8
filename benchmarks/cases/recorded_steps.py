# /// script
# dependencies = ["transformers==5.3.0", "liger-kernel==0.8.7"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# ///
"""Training steps of a Llama with Liger's kernels. Steps with and without the recording take turns."""

import json
import time

import torch
from _lab_guest import capture
from _lab_guest.protocol.calls import CapturePlan
from _lab_guest.settings import hand_down
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

hand_down(capture=CapturePlan([], [], every_call=False))
capture.install()
recording = capture.recording
torch.set_num_threads(1)
apply_liger_kernel_to_llama(fused_linear_cross_entropy=False)
config = LlamaConfig(
    vocab_size=1024, hidden_size=256, intermediate_size=688, num_hidden_layers=2, num_attention_heads=4
)
model = LlamaForCausalLM(config).cuda()
optimizer = torch.optim.AdamW(model.parameters())
choices = {"recorded": recording.is_wanted, "plain": lambda package: False}
seconds = {name: [] for name in choices}
for _ in range(120):
    for name, recording.is_wanted in choices.items():
        ids = torch.randint(config.vocab_size, (2, 128), device="cuda")
        started = time.process_time()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds[name].append(time.process_time() - started)
print(json.dumps(seconds))
