"""Two steps of TRL's SFTTrainer with LoRA on Llama 3 8B, at 8,192 tokens. Its argument is the model's name."""

import sys
import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)
with tempfile.TemporaryDirectory() as folder:
    SFTTrainer(
        model,
        SFTConfig(folder, max_steps=2, per_device_train_batch_size=1, max_length=8192, logging_steps=1, report_to=[]),
        train_dataset=Dataset.from_dict({"text": ["the quick brown fox jumps over the lazy dog " * 1000] * 2}),
        peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train()
