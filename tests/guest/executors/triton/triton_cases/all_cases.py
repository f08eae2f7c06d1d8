# /// script
# [tool.lab]
# environment = "cu128-torch2.10"
# ///
"""Small kernels, right and wrong. Prints what became of each case."""

import importlib
import json

import harness
import torch

for module in ("addresses", "large_offsets", "pointers", "autotuning", "language", "drawn"):
    importlib.import_module(module)
for module in ("card", "huge_tensors") if harness.IS_VIRTUAL else ():
    importlib.import_module(module)

# With `--device cpu`, only a module that writes Triton is told of a GPU.
assert torch.cuda.is_available() == harness.IS_VIRTUAL
print(json.dumps(harness.outcomes))
