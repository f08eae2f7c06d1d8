"""Times a Llama training step on the virtual GPU and on plain CPU tensors. `virtual_gpu.py` runs this.

The two take turns, and the time is CPU time, so that a busy machine affects both alike.
"""

import copy
import json
import statistics
import time
from collections.abc import Callable

import torch
from transformers import LlamaConfig, LlamaForCausalLM

ROUNDS = 15
BATCH, TOKENS = 2, 128
CONFIG = LlamaConfig(
    vocab_size=1024,
    hidden_size=256,
    intermediate_size=688,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)


def training_step(model: torch.nn.Module, device: str) -> Callable[[], float]:
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    ids = torch.randint(CONFIG.vocab_size, (BATCH, TOKENS), device=device)

    def timed() -> float:
        start = time.process_time()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.process_time() - start

    return timed


def main() -> None:
    torch.set_num_threads(1)
    model = LlamaForCausalLM(CONFIG)
    steps = {device: training_step(model, device) for device in ("cpu", "cuda")}
    rounds = [{device: step() for device, step in steps.items()} for _ in range(ROUNDS)]
    print(json.dumps({device: statistics.median(seconds[device] for seconds in rounds) for device in steps}))


if __name__ == "__main__":
    main()
