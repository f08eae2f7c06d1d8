"""Asks `nvidia-smi` which cards this machine has.

NVML's Python binding would save the parsing. But a call into a stuck driver never returns, and only a separate process
can be given up on.
"""

import re
import shutil
import subprocess

from pydantic import Field

from lab.model.record import Record
from lab.support.errors import MachineFault

ANSWER_SECONDS = 60

_QUERY = ("--query-gpu=index,uuid,compute_cap,memory.total,driver_version,name", "--format=csv,noheader,nounits")
_ROW = re.compile(r"(\d+), (\S+), (\d+)\.(\d), ([^,]+), (\d[\d.]*), (.+)")
_START_OF_A_ROW = re.compile(r"\d+, ")
# These exit codes mean that no device was found, the driver is not loaded, or its library is not installed.
_NO_GPU = (6, 9, 12)
# With this exit code it lists the cards as usual, and warns that one's infoROM is corrupted.
_ONLY_A_WARNING = 14


class Gpu(Record):
    """One real card, or one MIG slice of it."""

    index: int
    name: str
    architecture: str
    memory_mib: int | None
    driver: str
    uuid: str = Field(default="", exclude=True)
    """It would identify the machine, so it is not stored."""

    @property
    def selector(self) -> str:
        """Name it for CUDA_VISIBLE_DEVICES. Some packages expect numbers there, so only a slice goes by its UUID."""
        return self.uuid if self.uuid.startswith("MIG-") else str(self.index)


class BrokenDriver(MachineFault):
    """The machine has NVIDIA's driver, and it does not work. `lab doctor` shows the finding and the remedy apart."""

    remedy = "A reboot usually mends that. Until then, --device virtual runs without the card."

    def __init__(self, finding: str) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return f"{self.finding}. {self.remedy}"


def listed_gpus() -> list[Gpu]:
    """List every card, in the order of the PCI bus."""
    gpus = []
    for line in map(str.strip, _ask(*_QUERY).splitlines()):
        if row := _ROW.fullmatch(line):
            index, uuid, major, minor, memory, driver, name = row.groups()
            gpus.append(
                Gpu(
                    index=int(index),
                    name=name,
                    architecture=f"sm{major}{minor}",
                    memory_mib=int(memory) if memory.isdigit() else None,
                    driver=driver,
                    uuid=uuid,
                )
            )
        elif _START_OF_A_ROW.match(line):
            raise BrokenDriver(f"nvidia-smi cannot describe a GPU: {line}")
    return gpus


def index_of_card_with(mig_slice: str) -> int | None:
    """`nvidia-smi -L` lists each card's slices below it."""
    above, found, _ = _ask("-L").partition(mig_slice)
    cards = re.findall(r"^GPU (\d+):", above, re.MULTILINE)
    return int(cards[-1]) if found and cards else None


def _ask(*arguments: str) -> str:
    if shutil.which("nvidia-smi") is None:
        return ""
    try:
        answer = subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, errors="replace", timeout=ANSWER_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BrokenDriver("nvidia-smi does not answer, so the driver may be stuck") from None
    except OSError as error:
        raise BrokenDriver(f"nvidia-smi cannot be started: {error.strerror}") from None
    if answer.returncode in _NO_GPU:
        return ""
    if answer.returncode not in (0, _ONLY_A_WARNING):
        lines = map(str.strip, f"{answer.stdout}\n{answer.stderr}".splitlines())
        words = next((line for line in lines if line and not _START_OF_A_ROW.match(line)), "it gives no reason")
        raise BrokenDriver(f"nvidia-smi fails with exit code {answer.returncode}: {words.rstrip('.')}")
    return answer.stdout
