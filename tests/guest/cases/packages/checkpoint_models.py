"""Models of transformers, PEFT and diffusers that are loaded without their weights, trained and saved."""

import os
import shutil
from pathlib import Path

import diffusers
import peft
import torch
import transformers
from _lab_guest.settings import SETTINGS
from _lab_guest.torch_ops.missing import has_values
from harness import case
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.hub_models import MODELS, make, write_weights

DEFAULT_DEVICE = "cpu"
HUB = Path(os.environ["HUB_ROOT"])
TOKENS = torch.arange(16)[None]
# Without this, transformers 4.45 cannot resume with torch 2.6 or later.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

make(HUB / "org/mistral", MODELS["mistralai/Mistral-7B-v0.1"], layers=2)
make("real/base", MODELS["mistralai/Mistral-7B-v0.1"], layers=2)
tiny = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=64))
tiny.save_pretrained("real/out/checkpoint-1")
tiny.save_pretrained("real/sharded", max_shard_size=10_000)
AutoTokenizer.from_pretrained("real/base").save_pretrained("real/sharded")
shutil.copytree("real", "copy-of-real", ignore=shutil.ignore_patterns("base"))
with torch.device("meta"):
    unet = diffusers.UNet2DModel(block_out_channels=(512, 1024, 1024, 1536)).half()
diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_config(HUB / "org/ddpm")
diffusers.DDPMScheduler().save_config(HUB / "org/ddpm/scheduler")
unet.save_config(HUB / "org/ddpm/unet")
write_weights(HUB / "org/ddpm/unet", unet.state_dict(), stem="diffusion_pytorch_model.fp16")


def loaded(name="org/mistral", **options):
    return AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.bfloat16, **options)


def assert_runs_without_values(model):
    logits = model(TOKENS.cuda()).logits
    assert (logits.shape, has_values(logits)) == ((1, 16, 32000), False)


@case
def a_model_on_the_hub_goes_to_the_card():
    while_building = []
    with torch.nn.modules.module.register_module_module_registration_hook(
        lambda *_: while_building.append(SETTINGS.has_dropped_values)
    ):
        model, report = loaded(device_map="cuda", output_loading_info=True)
    assert set(while_building) == {True}
    assert not any(report.values()), report
    assert_runs_without_values(model)


@case
def a_model_in_a_folder_goes_through_the_host():
    assert_runs_without_values(loaded("real/base").cuda())


@case
def a_model_is_saved_over_real_ones_and_loaded_again():
    model, tokenizer = loaded("real/base"), AutoTokenizer.from_pretrained("real/base")
    tokenizer.add_tokens(["<new>"])
    for place in ("real/sharded", "real/base"):
        model.save_pretrained(place, max_shard_size="500MB")
        tokenizer.save_pretrained(place)
        assert_runs_without_values(loaded(place, device_map="cuda"))


@case
def a_trainer_rotates_resumes_and_pushes_its_checkpoints():
    def train(steps, **options):
        model = peft.get_peft_model(loaded(), peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]))
        arguments = transformers.TrainingArguments(
            "real/out", max_steps=steps, save_steps=2, save_total_limit=1, report_to=[], hub_model_id="org/mine"
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": TOKENS[0], "labels": TOKENS[0]}])
        trainer.train(**options)
        return trainer

    train(2)
    assert [each.name for each in Path("real/out").glob("checkpoint-*")] == ["checkpoint-2"]
    train(4, resume_from_checkpoint=True).model.push_to_hub("org/mine")
    assert_runs_without_values(peft.PeftModel.from_pretrained(loaded(), "real/out/checkpoint-4").cuda())


@case
def a_pipelines_variant_is_loaded_and_saved():
    pipeline = diffusers.DDPMPipeline.from_pretrained("org/ddpm", variant="fp16", torch_dtype=torch.float16)
    pipeline.to("cuda").save_pretrained("saved")
    model = diffusers.UNet2DModel.from_pretrained("saved", subfolder="unet").cuda()
    sample = model(torch.ones(1, 3, 16, 16, device="cuda"), 1).sample
    assert (sample.shape, has_values(sample)) == ((1, 3, 16, 16), False)
