# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.10.0", "unsloth==2026.10.9", "xformers==0.0.34"]
#
# [tool.lab]
# must-reach = ["unsloth", "bitsandbytes", "xformers"]
# ///
"""Unsloth's QLoRA on Llama 3 8B."""

import os
import tempfile

os.environ["UNSLOTH_DISABLE_STATISTICS"] = "1"

from unsloth import FastLanguageModel  # isort: skip

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

model, tokenizer = FastLanguageModel.from_pretrained(
    "meta-llama/Meta-Llama-3-8B", max_seq_length=2048, load_in_4bit=True, use_exact_model_name=True
)
model = FastLanguageModel.get_peft_model(model, r=16, use_gradient_checkpointing="unsloth")

with tempfile.TemporaryDirectory() as folder:
    texts = ["the quick brown fox jumps over the lazy dog " * count for count in (200, 150, 90, 10)]
    settings = SFTConfig(
        folder, max_steps=2, per_device_train_batch_size=2, optim="adamw_8bit", logging_steps=1, report_to="none"
    )
    dataset = Dataset.from_dict({"text": texts})
    SFTTrainer(model=model, args=settings, train_dataset=dataset, processing_class=tokenizer).train()
