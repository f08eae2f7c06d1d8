"""Checkpoints that are read and saved without values, and what is on the disk and on the Hub afterwards."""

import signal
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.guest.answers import assert_as_stated, cases_in, outcomes_of, run_cases
from tests.local_hub import LocalHub
from tests.user import Answer, User, wait_until

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("checkpoints")]

REPOSITORY = Path(__file__).parents[3]
CLIENTS = ["numpy", "safetensors==0.8.0", "huggingface-hub==1.33.0"]
OLD_CLIENTS = ["numpy", "safetensors==0.4.5", "huggingface-hub==0.26.5"]
NEW_CLIENTS = ["numpy", "safetensors==0.8.0", "huggingface-hub==2.8.0"]
FILE_RELEASES = [
    pytest.param(["torch==2.10.0", *CLIENTS], id="usual"),
    pytest.param(["torch==2.6.0", *OLD_CLIENTS], id="oldest", marks=pytest.mark.exhaustive),
    pytest.param(["torch==2.16.0", *NEW_CLIENTS], id="newest", marks=pytest.mark.exhaustive),
]
MODEL_RELEASES = [
    pytest.param(
        ["torch==2.10.0", f"transformers=={transformers}", f"peft=={peft}", f"diffusers=={diffusers}", "accelerate"],
        id=transformers,
        marks=pytest.mark.long if transformers == "5.12.1" else pytest.mark.exhaustive,
    )
    for transformers, peft, diffusers in (
        ("5.12.1", "0.22.0", "0.44.0"),
        ("4.45.2", "0.13.2", "0.31.0"),
        ("4.57.6", "0.18.1", "0.36.0"),
        ("5.3.0", "0.18.1", "0.37.0"),
        ("5.27.1", "0.22.0", "0.44.0"),
    )
]


@dataclass
class Job:
    run: Answer
    folder: Path
    hub: LocalHub


def with_a_hub(real_user, folder):
    hub = LocalHub(folder / "hub")
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "models")}
    return User(folder, {**real_user.variables, **variables}), hub


def job_of(real_user, tmp_path_factory, module, dependencies, *options):
    user, hub = with_a_hub(real_user, tmp_path_factory.mktemp(module))
    options += ("--env", f"HUB_ROOT={hub.root}", "--env", f"PYTHONPATH={REPOSITORY}")
    with closing(hub):
        return Job(run_cases(user, [f"packages.{module}"], *options, dependencies=dependencies), user.folder, hub)


@pytest.fixture(scope="module", params=FILE_RELEASES)
def files(request, real_user, tmp_path_factory):
    return job_of(real_user, tmp_path_factory, "checkpoint_files", request.param)


@pytest.fixture(scope="module", params=MODEL_RELEASES)
def models(request, real_user, tmp_path_factory):
    return job_of(real_user, tmp_path_factory, "checkpoint_models", request.param)


@pytest.fixture(scope="module", params=MODEL_RELEASES)
def configs(request, real_user, tmp_path_factory):
    return job_of(real_user, tmp_path_factory, "checkpoint_configs", request.param, "--weights", "none")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def assert_the_cache_is_true(folder):
    """Returns the names of the files that it has."""
    cached = [path for path in folder.glob("models/hub/*/snapshots/*/**/*") if not path.is_dir()]
    for file in cached:
        repository, _, _, *inner = file.relative_to(folder / "models/hub").parts
        assert file.read_bytes() == folder.joinpath("hub", *repository.split("--")[1:], *inner).read_bytes()
    assert set(folder.glob("models/hub/*/blobs/*")) == {file.resolve() for file in cached}
    return {file.name for file in cached}


@pytest.mark.parametrize("case", cases_in("packages.checkpoint_files"))
def test_files(files, case):
    assert_as_stated(case, outcomes_of(files.run))


def test_only_the_small_checkpoint_is_downloaded_and_cached(files):
    small = {f"model-0000{number}-of-00002.safetensors" for number in (1, 2)}
    assert assert_the_cache_is_true(files.folder) == {"config.json", "model.safetensors.index.json", *small}
    assert {path.name for path in (files.folder / "got").iterdir()} == {
        ".cache",
        "config.json",
        "model.safetensors.index.json",
    }
    assert files.hub.bytes_sent < 2_000_000


def test_real_checkpoints_are_untouched_and_no_new_one_is_left(files):
    assert contents(files.folder / "real") == contents(files.folder / "copy-of-real")
    assert sorted(contents(files.folder / "saved")) == ["data.pt", "llama-3epochs", "llama-3epochs/log.txt"]
    (moved,) = files.folder.glob("moved/*/*")
    assert (moved.parent.name.startswith("without-values-"), moved.read_text()) == (True, "the user's")
    assert {request.split()[0] for request in files.hub.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize(
    "words",
    [
        "weights of org/sharded were not",
        "weights of local/sharded were not",
        "left as they are",
        "Nothing was uploaded",
    ],
)
def test_the_result_says_what_was_left_out(files, words):
    assert any(words in sentence for sentence in files.run["unchecked"])


@pytest.mark.parametrize("case", cases_in("packages.checkpoint_models"))
def test_models(models, case):
    assert_as_stated(case, outcomes_of(models.run))


def test_a_training_job_leaves_the_real_models_and_the_cache_true(models):
    assert not [name for name in assert_the_cache_is_true(models.folder) if name.endswith(".safetensors")]
    for name in ("out", "sharded"):
        before, after = (contents(models.folder / each / name) for each in ("copy-of-real", "real"))
        assert before == after
    assert [file.name for file in models.folder.glob("real/base/model*")] == ["model.safetensors"]
    assert not list(models.folder.glob("saved/**/*.safetensors"))
    assert {request.split()[0] for request in models.hub.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize("case", cases_in("packages.checkpoint_configs"))
def test_configs_alone(configs, case):
    assert_as_stated(case, outcomes_of(configs.run))


def test_no_weights_are_made_up_on_the_disk(configs):
    assert "model.safetensors" not in assert_the_cache_is_true(configs.folder)
    assert not list(configs.folder.glob("local/**/*.safetensors"))


MAKE = f"""
import os, sys, torch
sys.path.insert(0, {str(REPOSITORY)!r})
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tests.hub_models import write_weights
os.makedirs("hub/org/model", exist_ok=True)
"""


@pytest.mark.exhaustive
def test_a_run_that_is_killed_leaves_nothing_and_a_plain_server_is_enough(real_user, tmp_path):
    code = """
write_weights("hub/org/model", {"w": torch.empty(1 << 29, device="meta"), "ids": torch.arange(3)})
state = load_file(hf_hub_download("org/model", "model.safetensors"))
os.makedirs("out/checkpoint-5")
save_file(state, "out/checkpoint-5/model.safetensors")
assert state["ids"].tolist() == [0, 1, 2]
open("saved", "w")
os.system("sleep 100")
"""
    user, hub = with_a_hub(real_user, tmp_path)
    hub.ranges = hub.lists_files = False
    with closing(hub), user.start("run", user.script(MAKE + code, dependencies=["torch==2.10.0", *CLIENTS])) as lab:
        wait_until((tmp_path / "saved").exists, 300)
        assert not list(tmp_path.glob("[om]*/**/*.safetensors"))
        lab.send_signal(signal.SIGKILL)
    wait_until(lambda: not contents(tmp_path / "out"))
    assert not assert_the_cache_is_true(tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("option", [("--weights", "real"), ("--device", "cpu")])
def test_a_large_checkpoint_is_read_when_that_is_asked_for(real_user, tmp_path, option):
    code = """
write_weights(".", {"w": torch.empty(1 << 29, device="meta"), "b": torch.full((4,), 3.0)})
assert load_file("model.safetensors")["b"].sum() == 12
"""
    user = User(tmp_path, real_user.variables)
    answer = user.run(user.script(MAKE + code, dependencies=["torch==2.10.0", *CLIENTS]), *option)
    assert (answer["verdict"], answer["unchecked"]) == ("clean", []), answer["reason"]


@pytest.mark.exhaustive
def test_a_checkpoint_of_bitsandbytes_loads_with_and_without_its_files(real_user, tmp_path):
    making = """
import torch, transformers as t
t.LlamaForCausalLM(t.LlamaConfig(num_hidden_layers=1, hidden_size=256, intermediate_size=512)).save_pretrained("plain")
packing = t.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
model = t.AutoModelForCausalLM.from_pretrained("plain", quantization_config=packing, device_map="cuda")
model.save_pretrained("hub/org/packed")
model.config.save_pretrained("hub/org/config")
"""
    loading = """
import torch, transformers as t
for name in ("org/packed", "org/config", "saved"):
    model = t.AutoModelForCausalLM.from_pretrained(name, device_map="cuda")
    state = model.model.layers[0].mlp.up_proj.weight.quant_state
    assert (state.quant_type, tuple(state.shape), state.nested) == ("nf4", (512, 256), True)
    assert model(torch.arange(8, device="cuda")[None]).logits.shape == (1, 8, 32000)
    model.save_pretrained("saved")
"""
    user, hub = with_a_hub(real_user, tmp_path)
    # transformers 5.12 cannot save a model that it has loaded in 4 bits.
    packages = ["torch==2.10.0", "transformers==4.57.6", "bitsandbytes==0.49.1", "accelerate"]
    with closing(hub):
        for code, weights in ((making, "auto"), (loading, "none")):
            answer = user.run(user.script(code, dependencies=packages), "--weights", weights)
            assert answer["verdict"] == "clean", answer["reason"]
    assert assert_the_cache_is_true(tmp_path) <= {"config.json", "generation_config.json"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", ["1.37.1", "1.39.1"])
def test_modelscope_caches_no_weights(real_user, tmp_path, release):
    code = """
import modelscope
from modelscope.hub import api, utils
api.MODELSCOPE_URL_SCHEME = sys.modules[f"{utils.__name__}.utils"].MODELSCOPE_URL_SCHEME = "http://"
write_weights("hub/org/model", {name: torch.empty(200 << 20, device="meta") for name in "ab"}, shard_bytes=1 << 30)
for _ in range(2):
    folder = modelscope.snapshot_download("org/model")
    assert load_file(f"{folder}/model-00002-of-00002.safetensors")["b"].cuda().shape == (200 << 20,)
modelscope.snapshot_download("org/absent")
"""
    user, hub = with_a_hub(real_user, tmp_path)
    user.variables |= {"MODELSCOPE_ENDPOINT": hub.url, "MODELSCOPE_DOMAIN": hub.url.removeprefix("http://")}
    script = user.script(MAKE + code, dependencies=["torch==2.10.0", f"modelscope=={release}", *CLIENTS])
    with closing(hub):
        answer = user.run(script, MODELSCOPE_CACHE=str(tmp_path / "models"))
    assert (answer["verdict"], "check its name" in answer["reason"]) == ("untestable", True), answer["reason"]
    assert hub.bytes_sent < 1_000_000
    cached = contents(tmp_path / "models")
    assert any(name.endswith("index.json") for name in cached)
    assert not [name for name in cached if name.endswith(".safetensors")]
    assert not [name for name in cached if name.endswith(".msc") and b"-of-" in cached[name]]


@pytest.mark.parametrize(
    ("name", "variables", "remedy"),
    [
        ("org/gated", {}, "accept its terms on the Hub and add --env HF_TOKEN"),
        ("org/absent", {}, "check its name"),
        ("org/open", {"HF_HUB_OFFLINE": "1"}, "the Hub cannot be reached"),
    ],
)
def test_a_model_that_cannot_be_had_is_untestable(real_user, tmp_path, name, variables, remedy):
    user, hub = with_a_hub(real_user, tmp_path)
    user.write("hub/org/gated/config.json", "{}")
    hub.gated = {"org/gated"}
    code = f"import huggingface_hub\nhuggingface_hub.hf_hub_download({name!r}, 'config.json')"
    with closing(hub):
        answer = user.run(user.script(code, dependencies=CLIENTS[-1:], expect='kind = "exception"'), **variables)
    assert (answer["verdict"], remedy in answer["reason"]) == ("untestable", True), answer["reason"]
