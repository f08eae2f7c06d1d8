"""With `--weights none`: models of which there is only a config, and small ones that would otherwise be read."""

import os
from pathlib import Path

import diffusers
import peft
import torch
import transformers
from _lab_guest.torch_ops.missing import has_values
from harness import case
from transformers import AutoModelForCausalLM

DEFAULT_DEVICE = "cpu"
HUB = Path(os.environ["HUB_ROOT"])
TOKENS = torch.arange(16)[None]

transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)).save_pretrained(HUB / "org/small")
for root in (HUB / "org", Path("local")):
    transformers.MixtralConfig(num_hidden_layers=2, torch_dtype="bfloat16").save_pretrained(root / "mixtral")
    transformers.GenerationConfig(max_new_tokens=3).save_pretrained(root / "mixtral")
    transformers.BertConfig(num_hidden_layers=1).save_pretrained(root / "bert")
    peft.LoraConfig(target_modules=["query"]).save_pretrained(root / "adapter")
    with torch.device("meta"):
        diffusers.UNet2DModel().save_config(root / "ddpm/unet")


@case
def a_small_model_is_not_read_either():
    assert not has_values(AutoModelForCausalLM.from_pretrained("org/small").cuda()(TOKENS.cuda()).logits)


@case
def a_config_is_enough():
    for name in ("org/mixtral", "local/mixtral"):
        options = {"torch_dtype": "auto", "device_map": "cuda", "output_loading_info": True}
        model, report = AutoModelForCausalLM.from_pretrained(name, **options)
        assert not any(report.values()), report
        assert (model.name_or_path, model.dtype, model.generation_config.max_new_tokens) == (name, torch.bfloat16, 3)
        assert model(TOKENS.cuda()).logits.shape == (1, 16, 32000)


@case
def options_change_the_shapes_and_an_adapter_needs_only_its_config():
    for root in ("org", "local"):
        model = transformers.BertForSequenceClassification.from_pretrained(f"{root}/bert", num_labels=5)
        assert peft.PeftModel.from_pretrained(model, f"{root}/adapter").cuda()(TOKENS.cuda()).logits.shape == (1, 5)


@case
def a_config_is_enough_for_diffusers():
    for name in ("org/ddpm", "local/ddpm"):
        model = diffusers.UNet2DModel.from_pretrained(name, subfolder="unet", variant="fp16").cuda()
        assert not has_values(model(torch.ones(1, 3, 16, 16, device="cuda"), 1).sample)


@case
def a_model_without_a_config_is_still_missing():
    # expect OSError: is not a local folder
    transformers.BertModel.from_pretrained("org/absent")
