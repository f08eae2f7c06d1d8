# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.10.0", "transformers==5.17.0", "trl==1.15.0", "peft==0.22.0", "bitsandbytes==0.51.0"]
#
# [tool.lab]
# must-reach = ["bitsandbytes"]
# ///
"""QLoRA on Llama 3 8B with a paged 8-bit optimizer, under TRL."""

import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

name = "meta-llama/Meta-Llama-3-8B"
quantization = BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=torch.bfloat16
)
model = AutoModelForCausalLM.from_pretrained(name, quantization_config=quantization, device_map="auto")
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token

with tempfile.TemporaryDirectory() as folder:
    settings = SFTConfig(
        folder,
        max_steps=2,
        per_device_train_batch_size=2,
        optim="paged_adamw_8bit",
        bf16=True,
        logging_steps=1,
        report_to=[],
    )
    texts = ["the quick brown fox jumps over the lazy dog " * count for count in (200, 150, 90, 10)]
    SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_dict({"text": texts}),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train()
