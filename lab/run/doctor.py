"""`lab doctor`: what this machine has, what a run would get, and how to mend what is missing."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lab.backends.choice import choose_backend
from lab.backends.docker.engine import FIRST_GPU, Engine
from lab.backends.docker.faults import DockerUnusable
from lab.backends.docker.images import Recipe
from lab.environments.resolution import Resolver
from lab.environments.torch_builds import FIRST_TORCH_WITH_CUDA_ON_ARM
from lab.guest.protocol.settings import OLDEST_TORCH
from lab.model.cards import CARDS, DEFAULT_CARD
from lab.model.catalog import Environment, all_environments
from lab.model.drivers import branch_of, driver_for_image, driver_for_wheels
from lab.model.machine import Machine, find_cuda_program, this_machine
from lab.model.nvidia_smi import BrokenDriver
from lab.model.options import RunOptions
from lab.model.repro import read_repro
from lab.model.vocabulary import Evidence
from lab.results.record import Result
from lab.run.job import Job
from lab.run.runner import run_job
from lab.support.errors import MachineFault
from lab.support.paths import GUEST, cache_folder
from lab.support.progress import Progress

# torch with its CUDA libraries takes 7 GB, and NVIDIA's devel image about 10 more.
GIGABYTES_FOR_VENV = 10
GIGABYTES_FOR_DOCKER = 25

Status = Literal["ok", "absent", "broken"]


@dataclass(frozen=True)
class Check:
    """One thing that `lab doctor` looked at, with what to do about it."""

    name: str
    status: Status
    finding: str
    remedy: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """What `lab doctor` found, and the backend and evidence that runs will therefore have."""

    backend: str
    evidence: Evidence
    checks: list[Check]


def diagnose(progress: Progress) -> Diagnosis:
    machine = this_machine()
    try:
        engine = Engine()
        docker = [Check("docker", "ok", engine.version), _runtime(engine, machine)]
    except MachineFault as fault:
        engine, docker = None, [_absent("docker", fault), Check("nvidia runtime", "absent", "needs Docker")]
    startable = [each for each in all_environments() if _driver_of(machine) >= driver_for_image(each.cuda)]
    in_docker = engine if startable and docker[-1].status == "ok" else None
    sanitizer = find_cuda_program("compute-sanitizer")
    checks = [*docker, *_gpus(machine), _virtual_gpu(machine), _sanitizer(sanitizer, bool(in_docker), machine)]
    checks += _disks(in_docker)
    if not machine.gpus:
        return Diagnosis("venv", "cpu-check", checks)
    if machine.processor == "aarch64":
        checks.append(_torch_on_arm())
    if not in_docker:
        checks.append(_c_compiler())
    built = (each for each in startable if in_docker and in_docker.image_id(Recipe.of(each).tag))
    if (environment := next(built, None)) or sanitizer:
        checks.append(_self_test(machine, environment, progress))
    elif in_docker:
        checks.append(Check("self-test", "absent", "no image is built yet", "Run `lab build`, then this again."))
    return Diagnosis("docker" if in_docker else "venv", "sanitizer" if in_docker or sanitizer else "gpu", checks)


def _runtime(engine: Engine, machine: Machine) -> Check:
    try:
        engine.require_gpus([gpu.uuid for gpu in machine.gpus] or FIRST_GPU)
    except DockerUnusable as fault:
        check = _absent("nvidia runtime", fault)
        return check if machine.gpus else replace(check, remedy=None)
    return Check("nvidia runtime", "ok", "Docker can pass a GPU through")


def _absent(name: str, fault: MachineFault) -> Check:
    if isinstance(fault, DockerUnusable):
        return Check(name, "absent", fault.finding, f"{fault.remedy}, or use --backend venv.")
    return Check(name, "absent", str(fault))


def _gpus(machine: Machine) -> list[Check]:
    if machine.driver_fault:
        driver = Check("driver", "broken", machine.driver_fault, BrokenDriver.remedy)
        return [Check("gpu", "absent", "needs a driver that works"), driver]
    if not machine.gpus:
        remedy = (
            "If there is one, check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` lists it."
            if shutil.which("nvidia-smi")
            else "The virtual GPU stands in for it. If there is one, install NVIDIA's driver."
        )
        return [Check("gpu", "absent", "none found", remedy), Check("driver", "absent", "needs a GPU")]
    cards = [Check("gpu", "ok", f"{gpu.name}, {gpu.architecture}, {gpu.memory_mib or '?'} MiB") for gpu in machine.gpus]
    return [*cards, _driver(machine)]


def _driver_of(machine: Machine) -> int:
    return branch_of(machine.gpus[0].driver) if machine.gpus else 0


def _driver(machine: Machine) -> Check:
    version, branch, environments = machine.gpus[0].driver, _driver_of(machine), all_environments()
    without_image = [each for each in environments if branch < driver_for_image(each.cuda)]
    if not without_image:
        return Check("driver", "ok", version)
    remedy = f"Install {max(driver_for_image(each.cuda) for each in environments)} or later."
    unusable = [each for each in without_image if branch < driver_for_wheels(each.cuda)]
    if unusable == environments:
        return Check("driver", "broken", f"{version} is too old for CUDA 12", remedy)
    limits = [
        f"{each.name} needs {driver_for_wheels(each.cuda)}"
        if each in unusable
        else f"{each.name} runs without Docker, as its image needs {driver_for_image(each.cuda)}"
        for each in without_image
    ]
    return Check("driver", "absent" if without_image == environments else "ok", "; ".join([version, *limits]), remedy)


def _torch_on_arm() -> Check:
    first = FIRST_TORCH_WITH_CUDA_ON_ARM
    remedy = f"Run with --with 'torch>={first}', or with --python and a CUDA build of your own."
    return Check("torch", "absent", f"on aarch64, the default index has no CUDA build before {first}", remedy)


def _c_compiler() -> Check:
    """On a card, Triton builds its launcher from C. It looks for a compiler in this order."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang") or "gcc"
    remedy = "Triton needs both on a GPU. On Debian and Ubuntu, run `apt install gcc python3-dev`."
    command = [compiler, "-fsyntax-only", "-x", "c", f"-I{sysconfig.get_path('include')}", "-"]
    try:
        code = subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True).returncode
    except OSError:
        return Check("c compiler", "absent", "no C compiler and Python.h were found", remedy)
    if code:
        return Check("c compiler", "absent", f"{compiler} cannot compile Python.h", remedy)
    return Check("c compiler", "ok", f"{compiler}, with Python.h")


def _virtual_gpu(machine: Machine) -> Check:
    if not (GUEST / "device" / "built" / machine.processor / "libcuda.so.1").is_file():
        remedy = "Installing the lab with pip or uv builds it. Until then, run with --device cpu."
        return Check("virtual gpu", "absent", f"its library is not built for {machine.processor}", remedy)
    use = "--device virtual takes it" if machine.gpus else "runs take it"
    return Check(
        "virtual gpu", "ok", f"{CARDS[DEFAULT_CARD].name}; {use} with a CUDA build of torch {OLDEST_TORCH} or later"
    )


def _sanitizer(path: str | None, in_docker: bool, machine: Machine) -> Check:
    if path or in_docker:
        return Check("sanitizer", "ok", path or "in the environments' images")
    remedy = "Install the CUDA toolkit or conda-forge's cuda-sanitizer-api, and put compute-sanitizer on the path."
    return Check("sanitizer", "absent", "compute-sanitizer is not installed", remedy if machine.gpus else None)


def _disks(engine: Engine | None) -> list[Check]:
    places = [(cache_folder(""), GIGABYTES_FOR_VENV)]
    if engine and engine.data_folder.exists():
        places.append((engine.data_folder, GIGABYTES_FOR_DOCKER))
    checks = []
    for folder, needed in places:
        free = shutil.disk_usage(folder).free / 10**9
        remedy = f"A new environment needs about {needed} GB. `lab gc` and `uv cache prune` free some."
        finding = f"{free:.0f} GB free for {folder}"
        checks.append(Check("disk", "ok", finding) if free >= needed else Check("disk", "absent", finding, remedy))
    return checks


def _self_test(machine: Machine, environment: Environment | None, progress: Progress) -> Check:
    """The sanitizer must catch a planted overrun, and pass the same kernel without it."""
    repro = replace(read_repro(Path(__file__).with_name("self_test_kernel.py")), environment=environment)

    def run(*env: str) -> Result:
        backend, python = ("docker", None) if environment else ("current", sys.executable)
        options = RunOptions.checked(backend=backend, python=python, env=env, expect="illegal-address", timeout=120)
        job = Job.of(repro, options, machine)
        with tempfile.TemporaryDirectory(prefix="lab-doctor-") as folder:
            return run_job(job, choose_backend(options, job.wanted, Resolver()), Path(folder), progress)

    planted, correct = run("OVERRUN=1"), run()
    remedy = "Check that the sanitizer is as new as the driver and supports this GPU; or use --sanitizer none."
    for result, verdict, what in ((correct, "clean", "a correct kernel"), (planted, "reproduced", "a planted overrun")):
        if (result.verdict, result.evidence) != (verdict, "sanitizer"):
            return Check("self-test", "broken", f"{what} came out {result.verdict}: {result.reason}", remedy)
    return Check("self-test", "ok", "the sanitizer caught a planted overrun, and passed a correct kernel")
