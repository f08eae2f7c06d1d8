# /// script
# requires-python = ">=3.11"
# dependencies = ["transformers==5.3.0", "trl==0.29.1", "flash-attn==2.8.3"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# ///
"""Two steps of TRL's SFTTrainer on a tiny Qwen3.5, written as for a real card."""

import tempfile

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3_5TextConfig
from trl import SFTConfig, SFTTrainer

words = ["<pad>", "<eos>", "<unk>", "the", "quick", "brown", "fox", "jumps", "over", "lazy", "dog"]
splitter = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="<unk>"))
splitter.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")

config = Qwen3_5TextConfig(
    vocab_size=64,
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=1,
    layer_types=["full_attention"],
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=64,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2", dtype=torch.bfloat16).cuda()

with tempfile.TemporaryDirectory() as folder:
    trainer = SFTTrainer(
        model,
        SFTConfig(folder, max_steps=2, per_device_train_batch_size=1, bf16=True, report_to=[], save_strategy="no"),
        train_dataset=Dataset.from_dict({"text": ["the quick brown fox jumps over the lazy dog"] * 4}),
        processing_class=tokenizer,
    )
    assert trainer.train().training_loss > 0
