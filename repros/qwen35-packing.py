# /// script
# requires-python = ">=3.11"
# dependencies = ["transformers==5.3.0", "flash-attn==2.8.3"]
#
# [tool.lab]
# title = "Does a fix for the Qwen3.5 crash keep packed sequences apart? Run it with --patch"
# environment = "cu128-torch2.9.1"
# report = "https://github.com/huggingface/transformers/issues/44910"
# date = 2026-03-21
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "wrong-result"
# ///
"""Three sequences packed into one row must give the logits that each gives alone.

Unpatched, transformers 5.3.0 crashes before the comparison, as in qwen35-fa2, which is `other-failure` here.
"""

import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

torch.manual_seed(0)

config = Qwen3_5TextConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    # Linear attention on its torch fallback carries its state across packed sequences in any release.
    layer_types=["full_attention"] * 2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=64,
    # Large enough that attending to a neighbour moves the logits far more than rounding does.
    initializer_range=0.1,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2", dtype=torch.float16)
model.cuda().eval()


@torch.no_grad()
def logits_of(*sequences):
    positions = torch.cat([torch.arange(len(sequence), device="cuda") for sequence in sequences])
    return model(input_ids=torch.cat(sequences)[None], position_ids=positions[None], use_cache=False).logits[0].float()


sequences = [torch.randint(config.vocab_size, (length,), device="cuda") for length in (24, 40, 16)]
packed = logits_of(*sequences)
alone = [logits_of(sequence) for sequence in sequences]

pairs = zip(packed.split(list(map(len, sequences))), alone, strict=True)
errors = ", ".join(f"{(together - apart).abs().max():.2g}" for together, apart in pairs)
summary = f"the largest logit error of each packed sequence is {errors}"
print(summary)
torch.testing.assert_close(packed, torch.cat(alone), atol=0.05, rtol=0, msg=summary)
