"""`nvidia-smi` for the virtual GPU: the plain table, `-L`, and queries. It shows every card as idle."""

from __future__ import annotations

import argparse
import sys
import time
from contextlib import suppress
from typing import NamedTuple, NoReturn

from ..reporting import UnsupportedCall, unsupported
from . import library
from .card import CUDA_VERSION, DRIVER_VERSION, card_count, current_card

_OTHER_NAMES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "gpu_serial": "serial",
    "enforced.power.limit": "power.limit",
    "clocks.current.sm": "clocks.sm",
    "clocks.current.memory": "clocks.mem",
    "clocks.max.mem": "clocks.max.memory",
}
_RULE = "+" + "-" * 89 + "+"


class _Field(NamedTuple):
    value: object
    unit: str = ""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _give_up(message)


def main(arguments: list[str]) -> None:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="csv")
    options = parser.parse_args(arguments)
    cards = _cards_named(options.id)
    if options.list_gpus:
        lines = [f"GPU {index}: {current_card().name} (UUID: {_uuid(index)})" for index in cards]
    elif options.query_gpu:
        lines = _query(cards, options.query_gpu, options.format)
    elif options.query_compute_apps:
        lines = [] if "noheader" in options.format else [options.query_compute_apps.replace(",", ", ")]
    elif options.version:
        lines = [f"DRIVER version      : {DRIVER_VERSION}", f"CUDA Version        : {_cuda_version()}"]
    else:
        lines = _table(cards)
    for line in lines:
        print(line)


def _give_up(reason: str) -> NoReturn:
    message = f"the virtual GPU's nvidia-smi cannot answer: {reason}"
    with suppress(UnsupportedCall):
        unsupported(message)
    sys.exit(message)


def _cards_named(names: str | None) -> list[int]:
    cards = list(range(card_count()))
    if names is None:
        return cards
    known = {name: index for index in cards for name in (str(index), _uuid(index), _bus_id(index))}
    if not set(names.split(",")) <= set(known):
        print("No devices were found")
        sys.exit(6)
    return [known[name] for name in names.split(",")]


def _uuid(index: int) -> str:
    """The same as `lab_uuid` in native/cards.c."""
    digits = (bytes([index]) + b"lab virtual GPU").hex()
    return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _bus_id(index: int) -> str:
    return f"00000000:{index + 1:02X}:00.0"


def _cuda_version() -> str:
    return ".".join(map(str, CUDA_VERSION))


def _used_mib(index: int) -> int:
    return int(library.load().lab_used_bytes(index)) >> 20


def _fields(index: int) -> dict[str, _Field]:
    card, used = current_card(), _used_mib(index)
    return {
        "timestamp": _Field(time.strftime("%Y/%m/%d %H:%M:%S.000")),
        "index": _Field(index),
        "count": _Field(card_count()),
        "name": _Field(card.name),
        "uuid": _Field(_uuid(index)),
        "serial": _Field("[N/A]"),
        "pci.bus_id": _Field(_bus_id(index)),
        "driver_version": _Field(DRIVER_VERSION),
        "compute_cap": _Field(".".join(map(str, card.capability))),
        "compute_mode": _Field("Default"),
        "display_active": _Field("Disabled"),
        "display_mode": _Field("Disabled"),
        "mig.mode.current": _Field("[N/A]"),
        "pstate": _Field("P0"),
        "fan.speed": _Field("[N/A]"),
        "temperature.gpu": _Field(30),
        "memory.total": _Field(card.memory_mib, "MiB"),
        "memory.free": _Field(card.usable_mib - used, "MiB"),
        "memory.used": _Field(used, "MiB"),
        "memory.reserved": _Field(card.memory_mib - card.usable_mib, "MiB"),
        "utilization.gpu": _Field(0, "%"),
        "utilization.memory": _Field(0, "%"),
        "power.draw": _Field("50.00", "W"),
        "power.limit": _Field(f"{card.watts:.2f}", "W"),
        "clocks.sm": _Field(card.clock_mhz, "MHz"),
        "clocks.max.sm": _Field(card.clock_mhz, "MHz"),
        "clocks.mem": _Field(card.memory_clock_mhz, "MHz"),
        "clocks.max.memory": _Field(card.memory_clock_mhz, "MHz"),
    }


def _query(cards: list[int], query: str, style: str) -> list[str]:
    names = [_OTHER_NAMES.get(name.strip(), name.strip()) for name in query.split(",")]
    known = _fields(0)
    if unknown := [name for name in names if name not in known]:
        _give_up(f"it has no field {unknown[0]}")
    lines = []
    if "noheader" not in style:
        lines.append(", ".join(f"{name} [{known[name].unit}]" if known[name].unit else name for name in names))
    for fields in map(_fields, cards):
        cells = [fields[name] for name in names]
        texts = [str(value) if "nounits" in style else f"{value} {unit}".strip() for value, unit in cells]
        lines.append(", ".join(texts))
    return lines


def _table(cards: list[int]) -> list[str]:
    card = current_card()
    versions = f"NVIDIA-SMI {DRIVER_VERSION:<22} Driver Version: {DRIVER_VERSION:<14} CUDA Version: {_cuda_version()}"
    lines = [
        time.strftime("%a %b %d %H:%M:%S %Y"),
        _RULE,
        f"| {versions:<87} |",
        _RULE,
        _row("GPU  Name", "Bus-Id", "GPU-Util"),
        _row("Temp   Perf   Pwr:Usage/Cap", "Memory-Usage", "Compute M."),
        _RULE,
    ]
    for index in cards:
        lines += [
            _row(f"{index:>3}  {card.name}", _bus_id(index), "0%"),
            _row(f" 30C     P0      50W / {card.watts}W", f"{_used_mib(index)}MiB / {card.memory_mib}MiB", "Default"),
            _RULE,
        ]
    return [*lines, f"| {'No processes are listed. This is a virtual GPU.':<87} |", _RULE]


def _row(left: str, middle: str, right: str) -> str:
    return f"| {left:<39} | {middle:>22} | {right:>20} |"
