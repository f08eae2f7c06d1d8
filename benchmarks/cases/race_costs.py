"""The workloads of `races.py` on torch's operators."""

import json
import statistics
import sys
from pathlib import Path
from unittest.mock import patch

import torch

sys.path.append(str(Path(__file__).parents[1]))
torch.set_num_threads(1)


def llama():
    from _lab_guest.torch_ops import ordering
    from virtual_gpu_llama import CONFIG, LlamaForCausalLM, training_step

    step, rounds = training_step(LlamaForCausalLM(CONFIG), "cuda"), []
    for _ in range(60):
        with_search = step()
        with patch.object(ordering, "after", lambda *args, **kwargs: None):
            rounds.append((with_search, step()))
    return list(map(statistics.median, zip(*rounds, strict=True)))


def steps():
    """Each batch comes from a new part of a pinned buffer, through a side stream. The host never waits."""
    from _lab_guest.torch_ops.host_memory import resident_bytes

    data, weight = torch.ones(10_000, 16).pin_memory(), torch.ones(16, 16, device="cuda", requires_grad=True)
    optimizer, side, sizes = torch.optim.SGD([weight], 1e-9), torch.cuda.Stream(), []
    for step, row in enumerate(data.split(1), 1):
        with torch.cuda.stream(side):
            batch = row.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        (batch @ weight).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        sizes += [resident_bytes()] if step in (4_000, 10_000) else []
    return sizes


print(json.dumps({"llama": llama, "steps": steps}[sys.argv[1]]()))
