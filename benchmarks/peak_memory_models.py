"""Whole models whose peaks others have published, for `peak_memory.py`. This runs inside the lab.

Each function sets a workload up as its source describes it, and returns its step. The models are built from their
dimensions, so nothing is downloaded.
"""

from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

Step = Callable[[], object]

# The hidden and intermediate sizes, and the number of parameters that FakeGPU reports.
QWEN35 = {"Qwen3.5-0.8B": (1024, 3584, 752_393_024), "Qwen3.5-2B": (2048, 6144, 1_881_825_088)}


def _ids(*shape: int) -> Any:
    return torch.randint(100, 30_000, shape).cuda()


def _from_config(head: str, kind: str, dtype: Any, attention: str, **sizes: object) -> Any:
    transformers = import_module("transformers")
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("cuda"):
        return getattr(transformers, head).from_config(config, torch_dtype=dtype, attn_implementation=attention)


def fine_tuning(model: str, method: str, checkpointing: int, accumulation: int, length: int) -> Step:
    """FakeGPU measures the first step of AdamW, one tensor at a time."""
    hidden, intermediate, parameters = QWEN35[model]
    network = _from_config(
        "AutoModelForCausalLM", "qwen3_5_text", torch.bfloat16, "sdpa",
        hidden_size=hidden, intermediate_size=intermediate, num_hidden_layers=24, num_attention_heads=8,
        num_key_value_heads=2, linear_num_value_heads=16, tie_word_embeddings=True,
    )  # fmt: skip
    assert network.num_parameters() == parameters
    if method == "lora":
        peft = import_module("peft")
        network = peft.get_peft_model(network, peft.LoraConfig(r=8, task_type="CAUSAL_LM", target_modules="all-linear"))
    if checkpointing:
        network.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    network.train()
    optimizer = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], foreach=False)

    def step() -> None:
        for _ in range(accumulation):
            outputs = None
            outputs = network(input_ids=_ids(1, length), labels=_ids(1, length), use_cache=False)
            (outputs.loss / accumulation).backward()
        optimizer.step()

    return step


def decoding(model: str) -> Step:
    """FakeGPU gives a prompt of nine tokens, and then one more token."""
    network = _from_config(
        "AutoModelForCausalLM", "qwen3", torch.bfloat16, "sdpa",
        intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8,
    )  # fmt: skip
    assert network.num_parameters() == 8_190_735_360, model

    def step() -> None:
        with torch.inference_mode():
            first = network.eval()(_ids(1, 9), use_cache=True)
            network(_ids(1, 1), past_key_values=first.past_key_values, use_cache=True)

    return step


def training(model: str, attention: str, batch: int, length: int) -> Step:
    """The tables in transformers' docs have the columns of Optimum's minimal training benchmark, which this follows."""
    head = {"DistilBERT": "AutoModelForMaskedLM", "BioGPT": "AutoModelForCausalLM"}[model]
    network = _from_config(head, model.lower(), torch.float16, attention).train()
    ids = _ids(batch, length)
    mask, outputs = torch.ones_like(ids), None

    def step() -> None:
        nonlocal outputs
        network.zero_grad()
        outputs = network(input_ids=ids, attention_mask=mask)
        outputs.logits.sum().backward()

    return step


def full_fine_tuning(model: str) -> Step:
    """torchtune's own model, on two full rows of 4,096 tokens. Causal attention stands in for its packed mask."""
    with import_module("torchtune.training").set_default_dtype(torch.bfloat16), torch.device("cuda"):
        network = import_module("torchtune.models.llama3_2").llama3_2_3b()
    optimizer, ids = torch.optim.AdamW(network.parameters(), fused=True), _ids(2, 4096)

    def step() -> None:
        F.cross_entropy(network(ids).flatten(0, 1), ids.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def sharded_training(model: str) -> Step:
    """torchtitan's own model, sharding and selective checkpointing, as the first of eight ranks."""
    llama, parallel = map(import_module, ("torchtitan.models.llama3", "torchtitan.models.llama3.infra.parallelize"))
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=8)
    sizes = llama.llama3_configs["8B"]
    sizes.vocab_size, sizes.max_seq_len = 128256, 8192
    with torch.device("meta"):
        network = llama.Transformer(sizes)
    parallel.apply_ac(network, SimpleNamespace(mode="selective", selective_ac_option="op"))
    mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (8,))
    parallel.apply_fsdp(network, mesh, torch.bfloat16, torch.float32, pp_enabled=False)
    network.to_empty(device="cuda").init_weights()
    optimizer, ids = torch.optim.AdamW(network.parameters(), foreach=True), _ids(2, 8192)

    def step() -> None:
        optimizer.zero_grad()
        logits = network(ids)
        loss = F.cross_entropy(logits.flatten(0, 1).float(), ids.flatten())
        del logits
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()

    return step
