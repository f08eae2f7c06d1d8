"""This machine's facts, and whether they meet what a repro needs."""

import os
import platform
import shutil
from itertools import takewhile

from pydantic import Field

from lab.model.nvidia_smi import BrokenDriver, Gpu, index_of_card_with, listed_gpus
from lab.model.record import Record
from lab.model.vocabulary import DeviceChoice
from lab.support.errors import CannotTest


class Machine(Record):
    """The hardware that a run had. Nothing here names the machine or its user."""

    system: str
    processor: str
    cores: int | None
    memory_mib: int
    gpus: tuple[Gpu, ...]
    driver_fault: str | None = Field(default=None, exclude=True)
    """This says why the cards cannot be listed. It stops only the runs that would use them."""


def this_machine() -> Machine:
    try:
        gpus, driver_fault = visible_gpus(), None
    except BrokenDriver as broken:
        gpus, driver_fault = (), broken.finding
    return Machine(
        system=f"{platform.system()} {platform.release()} {' '.join(platform.libc_ver())}".strip(),
        processor=platform.machine(),
        cores=os.cpu_count(),
        memory_mib=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20,
        gpus=gpus,
        driver_fault=driver_fault,
    )


def visible_gpus() -> tuple[Gpu, ...]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in its order."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting in ("", "-1"):
        return ()
    gpus = listed_gpus()
    if setting is None:
        return tuple(gpus)
    named = (_named(entry.strip(), gpus) for entry in setting.split(","))
    # As in CUDA, the list ends at the first entry that names no card.
    return tuple(filter(None, takewhile(bool, named)))


def _named(entry: str, gpus: list[Gpu]) -> Gpu | None:
    if entry.startswith("MIG-") and gpus:
        # Older drivers list a slice under another name than CUDA takes. It then counts as a part of the first card.
        index = index_of_card_with(entry)
        return next((gpu for gpu in gpus if gpu.index == index), gpus[0]).model_copy(update={"uuid": entry})
    return next((gpu for gpu in gpus if entry == str(gpu.index) or (entry and gpu.uuid.startswith(entry))), None)


def find_cuda_program(name: str) -> str | None:
    """A toolkit's programs are often not on the path."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{home}/bin")


def choose_device(choice: DeviceChoice, machine: Machine) -> str:
    """Choose the real device that holds the script's tensors. Under the virtual GPU, that is the CPU."""
    if machine.driver_fault and choice in ("auto", "cuda"):
        raise BrokenDriver(machine.driver_fault)
    return "cuda" if choice == "cuda" or (choice == "auto" and machine.gpus) else "cpu"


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
