"""The real Dockerfiles, with real torch."""

from pathlib import Path

import pytest

from lab.model.catalog import all_environments

pytestmark = [pytest.mark.docker, pytest.mark.long, pytest.mark.xdist_group("docker")]

JOBS = Path(__file__).parents[2] / "jobs"


def test_the_report_is_reproduced_and_its_fix_needs_no_rebuild(machine_user):
    docker = ("--backend", "docker")
    broken = machine_user.run("qwen35-fa2", *docker, CUDA_VISIBLE_DEVICES="")
    assert (broken["verdict"], broken["evidence"], broken["backend"]) == ("reproduced", "cpu-check", "docker")
    assert broken["virtual_gpu"] == "a100"
    fixed = machine_user.run("qwen35-fa2", *docker, "--with", "transformers==5.4.0", CUDA_VISIBLE_DEVICES="")
    assert (fixed["verdict"], fixed["image"]) == ("clean", broken["image"])
    assert "Building the image" not in fixed.stderr
    assert "Built flash-attn" not in fixed.stderr


@pytest.mark.exhaustive
def test_torchrun_finds_its_own_host_without_a_network(machine_user):
    machine_user.write("rank.py", "import torch.distributed as dist; dist.init_process_group('gloo'); dist.barrier()")
    code = "import subprocess; subprocess.run('torchrun --standalone --nproc-per-node 2 {}'.split(), check=True)"
    rank = machine_user.folder / "rank.py"
    script = machine_user.script(code.format(rank), lab='environment = "cu128-torch2.9.1"')
    answer = machine_user.run(script, "--backend=docker", "--mount", rank, "--timeout=90", CUDA_VISIBLE_DEVICES="")
    assert answer["verdict"] == "clean", answer["reason"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("job", "before", "after"), [("trl-sft-qwen35", "5.3.0", "5.4.0"), ("gemma3-static-cache-mask", "5.16.1", "5.17.0")]
)
def test_a_cuda_job_is_bisected_on_the_virtual_gpu(machine_user, job, before, after):
    search = ("transformers", before, after, "--repro", JOBS / f"{job}.py", "--backend", "docker", "--json")
    (change,) = machine_user.lab("bisect", *search, CUDA_VISIBLE_DEVICES="")["changes"]
    assert (change["direction"], change["before"], change["after"]) == ("fixed", before, after)


# The first test has built this environment's layers.
ENVIRONMENTS = [
    pytest.param(each, id=each.name, marks=[] if each.name == "cu128-torch2.9.1" else pytest.mark.exhaustive)
    for each in all_environments()
]


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_lab_build_and_then_a_plain_build_give_the_reporters_packages(machine_user, daemon, environment):
    assert machine_user.lab("build", environment.name, "--json")["image"] in daemon.images()
    arguments = ["--build-arg=BASE_IMAGE=lab-test-base", "--build-arg=SKIP_CUDA_BUILD=TRUE"]
    daemon.docker("build", "--network=host", "--tag=report", *arguments, environment.folder)
    installed = daemon.docker("run", "--rm", "--network=none", "report", "uv", "pip", "freeze").split()
    daemon.docker("rmi", "report")
    assert {*environment.report_packages, *environment.packages} - {"numpy"} <= set(installed)


def test_gc_frees_the_labs_images_and_no_others(machine_user, daemon):
    machine_user.run(machine_user.script("pass"), "--backend", "docker")
    before = daemon.images()
    shown = machine_user.lab("gc", "--dry-run", "--json")["holdings"]
    assert next(holding for holding in shown if holding["name"] == "Docker images")["count"] == len(before)
    assert daemon.images() == before
    assert machine_user.lab("gc", "--json")["freed_bytes"] > 10**8
    assert (daemon.images(), daemon.docker("volume", "ls", "--quiet")) == (set(), "")
    assert daemon.docker("inspect", "lab-test-base")
