"""All of Mistral 7B's weights under ZeRO, with the Trainer. A launcher starts its ranks."""

import argparse
import tempfile

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int, default=3)
parser.add_argument("--offload", action="store_true")
parser.add_argument("--local_rank")
options = parser.parse_args()

zero = {"stage": options.stage, "overlap_comm": True, "reduce_bucket_size": "auto"}
if options.offload:
    zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    zero["offload_param"] = {"device": "cpu", "pin_memory": True}
deepspeed = {
    "zero_optimization": zero,
    "optimizer": {"type": "AdamW", "params": dict.fromkeys(("lr", "betas", "eps", "weight_decay"), "auto")},
    "bf16": {"enabled": "auto"},
    **dict.fromkeys(("gradient_clipping", "gradient_accumulation_steps", "train_micro_batch_size_per_gpu"), "auto"),
}

with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(
        folder,
        max_steps=2,
        per_device_train_batch_size=1,
        bf16=True,
        gradient_checkpointing=True,
        deepspeed=deepspeed,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    model = AutoModelForCausalLM.from_pretrained("mistralai/Mistral-7B-v0.1", dtype=torch.bfloat16)
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32000, (4, 2048))]
    Trainer(model, settings, train_dataset=rows).train()
