"""When a run gets the virtual GPU, and which cards. The torch here is made up, so nothing is computed on them."""

import json
import subprocess
import sys
import tarfile

import pytest
from uv import find_uv_bin

from lab.environments.pins import read_pins
from lab.environments.torch_builds import TorchBuild, pinned_torch
from lab.run.virtual_gpu import cards_for_launchers
from tests.search.test_bisect import changes

pytestmark = [pytest.mark.slow, pytest.mark.long]

# It prints LAB_DEVICE, and then the name of each card.
SHOW = """
    import os, subprocess
    print(os.environ["LAB_DEVICE"], flush=True)
    if os.environ["LAB_DEVICE"] == "cuda":
        subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
"""
A100, H100, B200 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA B200"


@pytest.fixture(autouse=True)
def torches(index):
    index.add("nvidia-cuda-runtime-cu12", "12.8.90")
    for version in ("2.5.1", "2.9.1"):
        files = {"torch/__init__.py": "", "torch/version.py": "cuda: str = '12.8'\n"}
        index.add("torch", version, requires=["nvidia-cuda-runtime-cu12"], files=files)
    index.add("torch", "2.9.0")


def show(user, *options, torch="2.9.1", lab=""):
    return user.run(user.script(SHOW, dependencies=[f"torch=={torch}"] if torch else [], lab=lab), *options)


def seen(answer):
    assert answer["verdict"] == "clean", answer["reason"]
    return answer.file("run/stdout.log").splitlines()


def test_a_cuda_build_gets_one_a100_without_a_flag(user):
    answer = show(user)
    assert seen(answer) == ["cuda", A100]
    assert (answer["virtual_gpu"], answer["device"], answer["evidence"]) == ("a100", "cpu", "cpu-check")
    assert "virtual A100" in user.lab("show", answer["path"]).stdout


def test_the_flags_beat_the_header(user):
    header = 'card = "b200"\ngpus = 3'
    assert seen(show(user, lab=header)) == ["cuda", B200, B200, B200]
    assert seen(show(user, "--card", "H100", "--gpus", "2", lab=header)) == ["cuda", H100, H100]


@pytest.mark.parametrize(("torch", "why"), [("2.5.1", "is older than 2.6"), ("2.9.0", "is not a CUDA build")])
def test_a_torch_that_cannot_use_it_runs_on_the_cpu_and_says_so(user, torch, why):
    answer = show(user, torch=torch)
    assert (seen(answer), answer["virtual_gpu"]) == (["cpu"], None)
    assert answer["notes"] == [f"This ran on the CPU, without the virtual GPU, because torch {torch} {why}."]
    for options in (["--device", "virtual"], ["--gpus", "2"]):
        assert show(user, *options, torch=torch)["verdict"] == "untestable"


def test_without_torch_it_must_be_asked_for(user):
    answer = show(user, torch=None)
    assert (seen(answer), answer["notes"]) == (["cpu"], [])
    assert seen(show(user, "--device", "virtual", torch=None)) == ["cuda", A100]


def test_the_cpu_has_no_card_and_shapes_only_needs_one(user):
    answer = show(user, "--device", "cpu")
    assert (seen(answer), answer["device"], answer["virtual_gpu"]) == (["cpu"], "cpu", None)
    assert seen(show(user, lab="shapes-only = true")) == ["cuda", A100]
    assert show(user, "--device", "cpu", lab="shapes-only = true")["verdict"] == "untestable"


@pytest.mark.parametrize(("options", "lab"), [(["--device", "cuda"], ""), (["--card", "h100"], 'needs = ["sm90"]')])
def test_cuda_and_needs_ask_for_a_real_card(user, options, lab):
    answer = show(user, *options, lab=lab)
    assert (answer["verdict"], answer["evidence"], answer["virtual_gpu"]) == ("untestable", None, None)


def test_a_real_card_comes_first(gpu_user):
    real = show(gpu_user, "--card", "b200", "--sanitizer", "none")
    assert (real["device"], real["virtual_gpu"]) == ("cuda", None)
    assert seen(show(gpu_user, "--card", "b200", "--device", "virtual")) == ["cuda", B200]


def test_the_users_own_torch_decides_and_a_launcher_gets_its_cards(user, tmp_path):
    for words in (["venv", "--python", sys.executable, "own"], ["pip", "install", "--python", "own", "torch==2.9.1"]):
        subprocess.run([find_uv_bin(), "--quiet", *words], cwd=tmp_path, env=user.variables, check=True)
    options = ("--python", tmp_path / "own/bin/python", "--command", f"python {user.script(SHOW)} --num_processes 2")
    assert seen(user.run(*options)) == ["cuda", A100, A100]
    assert seen(user.run(*options, "--without", "torch")) == ["cpu"]


@pytest.mark.parametrize(
    ("options", "lab", "words"),
    [(["--card", "a1000"], "", "h100"), ([], 'card = "a1000"', "h100"), (["--gpus", "0"], "", "from 1 to 64")],
)
def test_a_bad_choice_is_refused(user, options, lab, words):
    answer = show(user, *options, lab=lab)
    assert (answer.code, words in answer["error"]) == (129, True)


def test_a_stored_verdict_is_for_one_card_and_a_replay_has_the_same_cards(user, index):
    for version in ("1.0", "2.0"):
        index.add("toy", version)
    code = """
        import subprocess, toy
        cards = subprocess.check_output(["nvidia-smi", "-L"], text=True)
        assert (toy.__version__, cards.count("H100")) != ("2.0", 2)
    """
    search = ("bisect", "toy", "1.0", "2.0", "--repro", user.script(code, dependencies=["torch==2.9.1", "toy"]))
    assert changes(user.lab(*search, "--json")) == []
    found = user.lab(*search, "--card", "h100", "--gpus", "2", "--json")
    assert (len(changes(found)), found["virtual_gpu"]) == (1, "h100")
    archive = user.lab("pack", found["path"], "--json")["path"]
    assert user.lab("replay", archive, "--trust", "--json")["agrees"]
    with tarfile.open(archive) as files:
        readme = files.extractfile(next(name for name in files.getnames() if name.endswith("README.md"))).read()
    assert (b"virtual H100" in readme, b"LAB_VIRTUAL" in readme) == (True, False)


def test_a_run_that_had_no_gpu_is_replayed_without_one(user):
    stored = user.folder / show(user, "--device", "cpu")["path"] / "result.json"
    # As an earlier release wrote it.
    record = json.loads(stored.read_text())
    del record["virtual_gpu"], record["request"]["gpus"]
    stored.write_text(json.dumps(record))
    assert seen(user.lab("replay", user.lab("pack", "--json")["path"], "--trust", "--json")) == ["cpu"]


def test_doctor_tells_of_it(user):
    (check,) = (check for check in user.lab("doctor", "--json")["checks"] if check["name"] == "virtual gpu")
    assert (check["status"], A100 in check["finding"]) == ("ok", True)


@pytest.mark.parametrize(
    ("pins", "build"),
    [
        ("torch==2.16.0\nnvidia-cuda-runtime==13.2.86", TorchBuild("2.16.0", 13)),
        ("torch==2.7.1+cu118", TorchBuild("2.7.1+cu118", 11)),
        ("torch==2.10.0+cpu\nnvidia-cuda-runtime-cu12==12.8.90", TorchBuild("2.10.0+cpu", None)),
        ("torch @ https://example.org/torch-2.9.1%2Bcu128-cp312-cp312-linux_x86_64.whl", TorchBuild("2.9.1", 12)),
        ("numpy==2.0", None),
    ],
)
def test_a_build_is_known_by_its_pins(pins, build):
    assert pinned_torch(read_pins(pins)) == build


@pytest.mark.parametrize(
    ("command", "cards"),
    [
        ("torchrun --nproc-per-node 2 train.py", 2),
        ("python -m torch.distributed.launch --nproc_per_node=4 train.py", 4),
        ("accelerate launch --num_processes 8 train.py", 8),
        ("deepspeed --num_gpus=2 train.py", 2),
        ("mpirun --bind-to none -np 3 python train.py", 3),
        ("torchrun --nproc-per-node gpu train.py", 0),
        ("pytest -n 4", 0),
    ],
)
def test_a_launcher_says_how_many_cards_it_needs(command, cards):
    assert cards_for_launchers(command) == cards
