"""Runs workloads inside the lab for `peak_memory.py`, and prints the peak bytes of each one's last step.

python peak_memory_steps.py MODULE STEPS STATISTIC "WORKLOAD NAME=VALUE ..." ...
"""

import gc
import sys
from importlib import import_module

import torch


def peak_of(module: str, steps: int, statistic: str, call: str) -> int:
    name, *pairs = call.split()
    arguments = {key: int(value) if value.isdigit() else value for key, value in (each.split("=") for each in pairs)}
    step = getattr(import_module(module), name)(**arguments)
    for _ in range(steps):
        torch.cuda.reset_peak_memory_stats()
        step()
    return int(torch.cuda.memory_stats()[f"{statistic}_bytes.all.peak"])


def main() -> None:
    module, steps, statistic, *calls = sys.argv[1:]
    for call in calls:
        print("peak", peak_of(module, int(steps), statistic, call))
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
