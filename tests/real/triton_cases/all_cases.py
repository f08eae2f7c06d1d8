# /// script
# [tool.lab]
# environment = "cu128-torch2.10"
# ///
"""Small kernels, right and wrong. Prints what became of each case."""

import importlib
import json

import harness

for module in ("addresses", "large_offsets", "pointers", "autotuning", "language", "drawn"):
    importlib.import_module(module)
for module in ("card", "huge_tensors", "unwritten_memory") if harness.IS_VIRTUAL else ():
    importlib.import_module(module)

print(json.dumps(harness.outcomes))
