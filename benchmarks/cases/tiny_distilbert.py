# /// script
# dependencies = ["transformers"]
#
# [tool.lab]
# title = "DistilBERT has no SDPA attention"
# environment = "cu128-torch2.9.1"
# ///
import torch
from transformers import AutoModel, DistilBertConfig

config = DistilBertConfig(vocab_size=64, dim=32, n_layers=1, n_heads=2, hidden_dim=64)
model = AutoModel.from_config(config, attn_implementation="sdpa")
assert model(torch.tensor([[1, 2, 3]])).last_hidden_state.isfinite().all()
