# /// script
# dependencies = ["safetensors", "packaging"]
#
# [tool.lab]
# title = "safetensors cannot save a complex tensor"
# environment = "cu128-torch2.10"
# ///
import torch
from safetensors.torch import load, save

numbers = torch.randn(4, dtype=torch.complex64)
assert torch.equal(load(save({"numbers": numbers}))["numbers"], numbers)
