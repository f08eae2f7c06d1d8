# /// script
# requires-python = ">=3.11"
# dependencies = ["deepspeed==0.20.4", "setuptools"]
#
# [tool.lab]
# title = "ZeRO-3 gathers parameters on a stream that does not wait for the optimizer's step"
# environment = "cu128-torch2.10"
# date = 2026-12-31
# gpus = 2
#
# [tool.lab.expect]
# kind = "race"
# site = "deepspeed"
# ///
"""Any wait of the host between a step and the next forward pass hides it, as that of the throughput timer soon does."""

import os
import tempfile

import torch
import torch.distributed as dist

CONFIG = {
    "train_micro_batch_size_per_gpu": 2,
    "bf16": {"enabled": True},
    "gradient_accumulation_steps": 2,
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
    "zero_optimization": {
        "stage": 3,
        "overlap_comm": True,
        "reduce_bucket_size": 10_000,
        "stage3_param_persistence_threshold": 0,
    },
}


def train(rank: int, store: str) -> None:
    import deepspeed

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32))
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=CONFIG)
    batch = torch.ones(2, 32, dtype=torch.bfloat16, device="cuda")
    for _ in range(8):
        engine.backward(engine(batch).sum())
        engine.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (f"{folder}/store",), nprocs=2)
