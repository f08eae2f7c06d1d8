"""Checkpoints as files: safetensors, `torch.load` and the Hub's client. The real files are made first."""

import glob
import io
import json
import os
import pickle
import shutil
from pathlib import Path

import huggingface_hub as hub
import safetensors
import torch
import torch.distributed.checkpoint as dcp
from _lab_guest.torch_ops.missing import has_values
from harness import case, case_if, same
from safetensors.torch import load, load_file, save, save_file

from tests.hub_models import write_sparse_file, write_weights

DEFAULT_DEVICE = "cpu"
HUB = Path(os.environ["HUB_ROOT"])
ORDER = torch.arange(4096, dtype=torch.int32).flip(0)
STATE = torch.tensor(list(b'{"quant_type": "nf4"}'), dtype=torch.uint8)


def floats(megabytes):
    return torch.empty(megabytes << 9, 1024, dtype=torch.bfloat16, device="meta")


def folder(path):
    Path(path).mkdir(parents=True)
    (Path(path) / "config.json").write_text('{"real": true}')
    return Path(path)


def save_sparsely(path, megabytes, **options):
    """`torch.empty` takes no RAM, and the copy leaves a hole for each block of zeros."""
    state = {"weight": torch.empty(megabytes << 19, dtype=torch.bfloat16), "g_idx": ORDER, "step": torch.tensor(7.0)}
    with open(path, "wb") as file:

        class Holes:
            flush = file.flush

            def write(self, content):
                return (
                    file.seek(len(content), os.SEEK_CUR) and len(content)
                    if len(content) > 1 << 20
                    else file.write(content)
                )

        torch.save({**state, "view": state["weight"][8:16]}, Holes(), **options)
        file.truncate()


PACKED = {
    "a.qweight": torch.empty(1 << 19, 1024, dtype=torch.int32, device="meta"),
    "a.g_idx": ORDER,
    "b.weight": torch.empty(1 << 20, 1, dtype=torch.uint8, device="meta"),
    "b.weight.quant_state.bitsandbytes__nf4": STATE,
    "c.weight": torch.empty(256, 256, dtype=torch.float8_e4m3fn, device="meta"),
}
for root in (Path("local"), HUB / "org"):
    write_weights(folder(root / "sharded"), {f"w{n}": floats(400) for n in range(3)}, shard_bytes=1 << 29)
    write_weights(folder(root / "small"), {"w0": torch.ones(4), "w1": torch.ones(4)}, shard_bytes=16)
    write_weights(folder(root / "packed"), PACKED)
    save_sparsely(folder(root / "pickled") / "pytorch_model.bin", 1100)
    for name in ("layers-0", "outside"):
        write_sparse_file(root / "packed" / f"{name}.safetensors", {name: floats(600)})
    index = {"weight_map": {name: f"{name}.safetensors" for name in ("layers-0", "outside")}}
    (root / "packed" / "model.safetensors.index.json").write_text(json.dumps(index))
save_sparsely(HUB / "org/pickled/old.bin", 1100, _use_new_zipfile_serialization=False)
for name in ("sharded/tf_model.h5", "packed/model.gguf"):
    with open(HUB / "org" / name, "wb") as file:
        file.truncate(2 << 30)
write_sparse_file("local/tokens.safetensors", {"ids": torch.empty(1100 << 17, dtype=torch.int64, device="meta")})
write_sparse_file("local/cut.safetensors", {"w": floats(2000)})
os.truncate("local/cut.safetensors", 1500 << 20)
REAL = {"w": torch.ones(4)}
for step in (1, 2, 3):
    save_file(REAL, folder(f"real/checkpoint-{step}") / "model.safetensors")
    torch.save(REAL, f"real/checkpoint-{step}/optimizer.pt")
    Path(f"real/checkpoint-{step}/notes").write_text("kept")
for name in ("best.pt", "no-suffix", "renamed.pt", "edited.pt", "scripted.pt"):
    torch.save(REAL, f"real/{name}")
dcp.save(REAL, checkpoint_id="real/distributed")
Path("real/latest").write_text("checkpoint-3")
Path("earlier.txt").write_text("the user's")
os.utime("earlier.txt", (0, 0))
shutil.copytree("real", "copy-of-real")


def lacking():
    return load_file("local/sharded/model-00001-of-00003.safetensors")["w0"][:256].clone()


@case
def a_small_checkpoint_is_read():
    for place in ("local/small", hub.snapshot_download("org/small")):
        same(load_file(f"{place}/model-00002-of-00002.safetensors")["w1"], torch.ones(4))


@case
def small_shards_of_a_large_checkpoint_are_not():
    for place in (
        "local/sharded",
        hub.snapshot_download("org/sharded"),
        hub.snapshot_download("org/sharded", local_dir="got"),
    ):
        files = sorted(glob.glob(f"{place}/*.safetensors"))
        assert files == sorted(map(str, Path(place).glob("*.safetensors")))
        tensors = {name: tensor for file in files for name, tensor in load_file(file, device="cuda").items()}
        assert [(each.shape, each.is_cuda, has_values(each)) for each in tensors.values()] == [
            ((204800, 1024), True, False)
        ] * 3


@case
def an_index_names_the_shards():
    for file in ("local/packed/outside.safetensors", hub.hf_hub_download("org/packed", "outside.safetensors")):
        assert not has_values(load_file(file)["outside"])


@case
def what_was_fetched_is_found_offline_in_the_same_run():
    file = hub.hf_hub_download("org/sharded", "model-00002-of-00003.safetensors", local_files_only=True)
    with safetensors.safe_open(file, "pt") as opened:
        part = opened.get_slice("w1")
        assert (opened.keys(), opened.metadata(), part.get_dtype()) == (["w1"], {"format": "pt"}, "BF16")
        assert (part.get_shape(), part[:, 8:24].shape) == ([204800, 1024], (204800, 16))


@case
def integers_that_are_not_packed_weights_are_read():
    for file in ("local/packed/model.safetensors", hub.hf_hub_download("org/packed", "model.safetensors")):
        tensors = load_file(file)
        assert {name: each.dtype for name, each in tensors.items()} == {
            name: each.dtype for name, each in PACKED.items()
        }
        assert sorted(name for name in tensors if not has_values(tensors[name])) == [
            "a.qweight",
            "b.weight",
            "c.weight",
        ]
        same([tensors["a.g_idx"], tensors["b.weight.quant_state.bitsandbytes__nf4"]], [ORDER, STATE])


@case
def a_large_file_of_tokens_keeps_its_values():
    with safetensors.safe_open("local/tokens.safetensors", "pt") as opened:
        assert has_values(opened.get_slice("ids")[:8])


@case
def torchs_formats_keep_shapes_views_and_integers():
    files = [hub.hf_hub_download("org/pickled", name) for name in ("pytorch_model.bin", "old.bin")]
    with open("local/pickled/pytorch_model.bin", "rb") as stream:
        states = [
            torch.load(stream),
            torch.load(stream.name, mmap=True),
            torch.load(files[0], "cuda", mmap=True),
            torch.load(files[1]),
        ]
    for state in states:
        assert (state["weight"].numel(), has_values(state["weight"]), state["step"].item()) == (1100 << 19, False, 7)
        assert state["view"].data_ptr() == state["weight"][8:].data_ptr()
        same(state["g_idx"].cpu(), ORDER)


@case
def a_file_that_is_cut_short_is_refused():
    # expect SafetensorError: deserializing header
    load_file("local/cut.safetensors")


@case
def a_reader_of_the_jobs_own_gets_the_header_and_no_further():
    with open(hub.hf_hub_download("org/packed", "outside.safetensors"), "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        assert header["outside"]["shape"] == [307200, 1024]
        # expect unsupported: reads the bytes of outside.safetensors itself
        file.seek(file.tell() + header["outside"]["data_offsets"][0])


@case
def a_large_file_in_another_format_is_not_downloaded():
    # expect unsupported: `--weights real` downloads all of it
    hub.hf_hub_download("org/packed", "model.gguf")


@case
def what_is_saved_loads_again():
    tensors = {"weight": lacking().cuda(), "order": ORDER, "scale": torch.tensor(0.5)}
    os.makedirs("saved/checkpoint-9/inner")
    save_file(tensors, "saved/model.safetensors", {"by": "me"})
    torch.save(tensors, "saved/checkpoint-9/inner/state")
    Path("saved/checkpoint-9/trainer_state.json").write_text("{}")
    shutil.copy2("saved/model.safetensors", "saved/copy.safetensors")
    with open("saved/stream.pt", "wb") as file:
        torch.save(tensors, file)
    torch.save(tensors, memory := io.BytesIO())
    Path("saved/draft").write_bytes(memory.getvalue())
    os.replace("saved/draft", "saved/last.ckpt")
    loaded = [load_file("saved/model.safetensors"), load_file("saved/copy.safetensors"), load(save(tensors))]
    loaded += [torch.load(f"saved/{name}") for name in ("checkpoint-9/inner/state", "stream.pt", "last.ckpt")]
    for each in [*loaded, pickle.loads(pickle.dumps(tensors))]:
        assert (each["weight"].shape, has_values(each["weight"]), each["scale"].item()) == ((256, 1024), False, 0.5)
        same(each["order"], ORDER)
    assert os.path.getsize("saved/model.safetensors") < 20_000


@case
def safetensors_still_refuses_tensors_that_share_memory():
    weight = lacking()
    # expect RuntimeError: Some tensors share memory
    save_file({"a": weight, "b": weight}, "saved/shared.safetensors")


@case
def a_distributed_checkpoint_loads_again():
    for place in ("saved/step_4", "real/distributed"):
        dcp.save({"w": lacking().cuda(), "order": ORDER}, checkpoint_id=place)
        state = {"w": torch.zeros(256, 1024, dtype=torch.bfloat16, device="cuda"), "order": ORDER * 0}
        dcp.load(state, checkpoint_id=place)
        assert not has_values(state["w"])
        same(state["order"], ORDER)


@case
def other_files_are_written_as_usual():
    torch.save(ORDER, "saved/data.pt")
    os.makedirs("saved/llama-3epochs")
    save_file({"w": lacking()}, "saved/llama-3epochs/model.safetensors")
    Path("saved/llama-3epochs/log.txt").write_text("step 1")
    Path("saved/gone.txt").write_text("")
    os.remove("saved/gone.txt")
    assert pickle.loads(pickle.dumps([open, os.remove])) == [open, os.remove]


@case
def the_job_sees_its_own_changes_to_real_checkpoints():
    state = {"w": lacking()}
    save_file(state, "real/checkpoint-3/model.safetensors")
    torch.save({"w": ORDER}, "real/checkpoint-3/optimizer.pt")
    for name in ("checkpoint-3/config.json", "checkpoint-3/adapter_config.json", "latest"):
        Path("real", name).write_text("new")
        assert Path("real", name).read_text() == "new"
    with open("real/no-suffix", "wb") as file:
        torch.save(state, file)
    torch.save(state, "real/draft")
    os.replace("real/draft", "real/best.pt")
    os.rename("real/renamed.pt", "real/previous.pt")
    same([torch.load("real/previous.pt"), torch.load("real/checkpoint-3/optimizer.pt")], [REAL, {"w": ORDER}])
    loaded = [
        load_file("real/checkpoint-3/model.safetensors"),
        torch.load("real/best.pt"),
        torch.load("real/no-suffix"),
    ]
    assert not any(has_values(each["w"]) for each in loaded)


@case
def the_job_sees_real_checkpoints_go():
    shutil.rmtree("real/checkpoint-1")
    os.rename("real/checkpoint-2", "real/backup")
    assert glob.glob("real/checkpoint-*") == ["real/checkpoint-3"]
    assert not any(map(os.path.exists, ["real/checkpoint-1", "real/checkpoint-1/notes", "real/renamed.pt"]))
    same(torch.load("real/backup/optimizer.pt"), REAL)
    os.mkdir("real/checkpoint-1")
    assert os.listdir("real/checkpoint-1") == []
    shutil.rmtree("real/backup")


@case_if(hasattr(torch.jit, "save"), "new releases have no TorchScript")
def an_exported_model_replaces_no_real_one():
    torch.jit.save(torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)), "real/scripted.pt")
    assert torch.jit.load("real/scripted.pt").weight.shape == (2, 2)
    Path("saved/model.onnx").write_bytes(lacking().float().numpy().tobytes())


@case
def an_earlier_file_is_moved_into_a_steps_folder():
    os.makedirs("moved/checkpoint-7")
    os.rename("earlier.txt", "moved/checkpoint-7/earlier.txt")
    torch.save(lacking(), "moved/checkpoint-7/model.pt")
    assert sorted(os.listdir("moved/checkpoint-7")) == ["earlier.txt", "model.pt"]


@case
def a_real_checkpoint_is_not_edited_in_place():
    # expect unsupported: to edit it in place
    open("real/edited.pt", "r+b")  # noqa: SIM115


@case
def nothing_is_uploaded():
    repository = hub.create_repo("org/mine", exist_ok=True).repo_id
    assert repository in hub.upload_folder(repo_id=repository, folder_path="saved").commit_url
    assert (
        hub.HfApi().upload_file(path_or_fileobj=b"", path_in_repo="a", repo_id=repository, run_as_future=True).result()
    )
