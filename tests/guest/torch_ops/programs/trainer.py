import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
)
ids = torch.randint(3, 64, (12,))


def loss(m):
    return m(ids[None], labels=ids[None]).loss.item()


start = loss(model)
seen = []
hook = model.lm_head.register_forward_hook(lambda m, i, o: seen.append((o.device.type, o.dtype)))
with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(
        out,
        max_steps=3,
        bf16=True,
        per_device_train_batch_size=2,
        learning_rate=1e-2,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
        gradient_checkpointing=True,
    )
    trainer = Trainer(model, args, train_dataset=[{"input_ids": ids, "labels": ids}] * 8)
    trainer.train()
    losses = [e["loss"] for e in trainer.state.log_history if "loss" in e]
    assert set(seen) == {("cuda", torch.bfloat16)}, seen
    assert losses[2] < losses[0], (start, losses)
    gpu = AutoModelForCausalLM.from_pretrained(out + "/checkpoint-3", device_map="cuda")
    cpu = AutoModelForCausalLM.from_pretrained(out + "/checkpoint-3")
    assert gpu.device == torch.device("cuda:0")
    assert cpu.device.type == "cpu"
    assert loss(cpu) < start - 0.5
    a = gpu.generate(ids[None, :4].cuda(), max_new_tokens=6, do_sample=False)
    assert a.is_cuda
    assert torch.equal(a.cpu(), cpu.generate(ids[None, :4], max_new_tokens=6, do_sample=False))
    assert gpu.bfloat16().generate(
        ids[None, :4].cuda(), max_new_tokens=4, min_new_tokens=4, do_sample=True, top_p=0.9
    ).shape == (1, 8)
print("ok")
