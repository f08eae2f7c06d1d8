"""This machine's facts, and whether they meet what a repro needs."""

import os
import platform
import shutil
import subprocess

from pydantic import BaseModel, ConfigDict

from lab.model.header import LabTable
from lab.model.vocabulary import DeviceChoice
from lab.support.errors import CannotTest, MachineFault


class Gpu(BaseModel):
    """One real card."""

    model_config = ConfigDict(frozen=True)

    index: int
    name: str
    architecture: str
    memory_mib: int | None
    driver: str


class Machine(BaseModel):
    """The hardware that a run had. Nothing here names the machine or its user."""

    model_config = ConfigDict(frozen=True)

    system: str
    processor: str
    cores: int | None
    memory_mib: int
    gpus: tuple[Gpu, ...]


def this_machine() -> Machine:
    return Machine(
        system=f"{platform.system()} {platform.release()} {' '.join(platform.libc_ver())}".strip(),
        processor=platform.machine(),
        cores=os.cpu_count(),
        memory_mib=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20,
        gpus=visible_gpus(),
    )


def visible_gpus() -> tuple[Gpu, ...]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in its order."""
    if shutil.which("nvidia-smi") is None:
        return ()
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap,memory.total,driver_version,name"]
    try:
        answer = subprocess.run([*query, "--format=csv,noheader,nounits"], capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise MachineFault("nvidia-smi does not answer. The driver may be stuck; a reboot usually frees it.") from None
    gpus = {}
    for line in answer.stdout.splitlines() if answer.returncode == 0 else ():
        index, uuid, capability, memory, driver, name = line.split(", ", 5)
        gpus[uuid] = Gpu(
            index=int(index),
            name=name,
            architecture="sm" + capability.replace(".", ""),
            memory_mib=int(memory) if memory.isdigit() else None,
            driver=driver,
        )
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(gpus.values()) if chosen is None else _chosen(gpus, chosen)


def _chosen(gpus: dict[str, Gpu], setting: str) -> tuple[Gpu, ...]:
    chosen = []
    for entry in map(str.strip, setting.split(",")):
        # This query does not list MIG slices; one counts as the first card.
        found = [
            gpu
            for uuid, gpu in gpus.items()
            if entry == str(gpu.index) or entry.startswith("MIG-") or (entry and uuid.startswith(entry))
        ]
        if not found:
            break  # As CUDA does.
        chosen.append(found[0])
    return tuple(chosen)


def find_cuda_program(name: str) -> str | None:
    """A toolkit's programs are often not on the path."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{home}/bin")


def choose_device(choice: DeviceChoice, lab: LabTable, machine: Machine) -> str:
    """The real hardware that holds the script's tensors. Under the virtual GPU, that is the CPU."""
    if choice == "cuda" or (choice == "auto" and machine.gpus):
        return "cuda"
    return "meta" if lab.shapes_only else "cpu"


def require_hardware(device: str, machine: Machine, needs: tuple[str, ...], count: int) -> None:
    """`needs` and `count` ask for real cards."""
    gpus = machine.gpus if device == "cuda" else ()
    have = ", ".join(f"{gpu.name} ({gpu.architecture})" for gpu in gpus) or "no GPU"
    if needs and not any(_is_of(gpu, need) for gpu in gpus[:1] for need in needs):
        raise CannotTest(f"the repro needs an {' or '.join(needs).upper()} GPU, and this run has {have}")
    if count > len(gpus):
        raise CannotTest(f"the repro needs {count} GPU{'s' if count > 1 else ''}, and this run has {have}")
    if device == "cuda" and not gpus:
        raise CannotTest("--device cuda needs a GPU, and this machine shows none")


def _is_of(gpu: Gpu, need: str) -> bool:
    """Code for sm100 runs on sm103, but not on sm120: the major version must agree."""
    return gpu.architecture[:-1] == need[:-1] and gpu.architecture[-1] >= need[-1]
