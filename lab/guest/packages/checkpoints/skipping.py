"""Decides which checkpoints, and which of their tensors, are read without values, and tells the user."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ...reporting import unchecked
from ...settings import SETTINGS
from ...wrapping import wrap
from .private_files import ROOT, is_outline, start_protecting, to_read

MOST_BYTES_READ = 1 << 30
"""With `auto`, a checkpoint of up to this size, over all its shards, is read."""
_SMALL_BYTES = 4096
# What quantisers pack into integers. GPTQ's `g_idx`, which addresses rows, is also stored as `weight_g_idx`.
_PACKED = re.compile(r"(weight|zero|code|absmax|blocks|scale|W_q|(^|[._])w\d*(_|$))(?!.*(idx|ids|index))")
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\b.*)")
_OF_A_RANK = re.compile(r"rank_?\d|^consolidated\.\d|\.distcp$")
_INDEXES = {".safetensors": "model.safetensors.index.json", ".bin": "pytorch_model.bin.index.json"}
_USUAL_NAME = re.compile(r"(\w+_)?model\b|__\d+_\d+\.distcp")
_IN_THE_HUB_CACHE = re.compile(r".*/models--([^/]+)/snapshots/[^/]+")


def is_read(name: str, is_float: bool, size: int) -> bool:
    """In a checkpoint that is skipped, integers are still read, since they decide shapes and addresses."""
    return not size or (not is_float and (size <= _SMALL_BYTES or not _PACKED.search(".".join(name.split(".")[-2:]))))


def is_skipped(name: str, size_of: Callable[[str], int], content_of: Callable[[str], bytes]) -> bool:
    """The two functions take the name of a file in the same folder. The size of one that is absent is 0."""
    if SETTINGS.weights != "auto":
        return SETTINGS.weights == "none"
    total = size_of(name)
    others = (other for other in _shards(name, size_of, content_of) if other != name)
    while total <= MOST_BYTES_READ and (other := next(others, None)):
        total += size_of(other)
    return total > MOST_BYTES_READ


def _shards(name: str, size_of: Callable[[str], int], content_of: Callable[[str], bytes]) -> Iterator[str]:
    if numbered := _NUMBERED.fullmatch(name):
        start, digits, end, count = numbered.groups()
        yield from (f"{start}{number:0{len(digits)}}{end}" for number in range(1, int(count) + 1))
    elif (index := _INDEXES.get(os.path.splitext(name)[1])) and size_of(index):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            listed = sorted(set(json.loads(content_of(index))["weight_map"].values()))
            yield from listed if name in listed else ()


def is_skipped_on_disk(path: str) -> bool:
    folder, name = os.path.split(os.path.abspath(path))

    def size_of(other: str) -> int:
        with suppress(OSError):
            file = to_read(os.path.join(folder, other))
            return MOST_BYTES_READ + 1 if is_outline(file) else os.path.getsize(file)
        return 0

    def content_of(other: str) -> bytes:
        with open(os.path.join(folder, other), "rb") as file:
            return file.read()

    if SETTINGS.weights == "auto" and _OF_A_RANK.search(name):
        alike = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", name))))
        return sum(size_of(other) for other in os.listdir(folder) if alike.fullmatch(other)) > MOST_BYTES_READ
    return is_skipped(name, size_of, content_of)


def adapt_transformers(modeling_utils: Any) -> None:
    """It builds the model before it opens a shard, and under ZeRO-3 would first fill all of it with random numbers."""

    def find_files(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        first = os.fspath(next(iter(found[0] or ()), None) or "")
        if not first.endswith(".gguf") and os.path.isfile(first) and is_skipped_on_disk(first):
            report_skipped(first)
        return found

    # Releases before 4.50 open a checkpoint of one file before they build the model.
    is_recent = hasattr(modeling_utils, "_get_resolved_checkpoint_files")
    if SETTINGS.weights != "real":
        wrap(
            modeling_utils, "_get_resolved_checkpoint_files" if is_recent else "get_checkpoint_shard_files", find_files
        )


def report_skipped(path: str) -> None:
    """Call this before the first tensor of a checkpoint is made without values."""
    if not path.startswith(ROOT):
        report_skipped_model(_name_of(path))


def report_skipped_model(name: str) -> None:
    from ...torch_ops.missing import stop_computing_large_floats

    start_protecting()
    stop_computing_large_floats(f"the weights of {name} were not read")
    unchecked(f"The weights of {name} were not read, only their shapes.")


def _name_of(path: str) -> str:
    folder, name = os.path.split(os.path.abspath(path))
    is_whole_model = _USUAL_NAME.match(name) or _NUMBERED.fullmatch(name) or _OF_A_RANK.search(name)
    place = folder if is_whole_model else os.path.join(folder, name)
    if cached := _IN_THE_HUB_CACHE.match(place):
        return cached[1].replace("--", "/") + place[cached.end() :]
    return place.removeprefix(os.path.join(os.getcwd(), ""))
