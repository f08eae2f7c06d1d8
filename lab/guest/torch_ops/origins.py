"""Tells whether a bad index is the script's own data, and not something that a package may have computed."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator
from types import FrameType

import torch

from ..reporting.frames import GUEST_FOLDER, is_users_frame, package_of
from .indices import BadIndex

_MOST_ITEMS_SEARCHED = 100


def comes_from_the_script(bad: BadIndex) -> bool:
    frames = [frame for frame, _ in traceback.walk_stack(None)][::-1]
    first = next((index for index, frame in enumerate(frames) if is_users_frame(frame)), None)
    if first is None:
        return False
    held: list[object] = []
    for frame in frames[first:]:
        if is_users_frame(frame):
            held = list(frame.f_locals.values())
        elif package_of(frame) == "torch":
            held += _arguments_of(frame)
        elif not frame.f_code.co_filename.startswith(GUEST_FOLDER):
            # A package made the lookup, so the index must be among what the script passed to it.
            return any(_is_source(tensor, bad) for tensor in _tensors_within([*held, *_arguments_of(frame)], depth=2))
    return True


def _arguments_of(frame: FrameType) -> list[object]:
    arguments = inspect.getargvalues(frame)
    return [arguments.locals.get(name) for name in (*arguments.args, arguments.varargs, arguments.keywords) if name]


def _tensors_within(values: list[object], depth: int) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif depth and isinstance(value, (dict, list, tuple)) and len(value) <= _MOST_ITEMS_SEARCHED:
            yield from _tensors_within(list(value.values() if isinstance(value, dict) else value), depth - 1)


def _is_source(tensor: torch.Tensor, bad: BadIndex) -> bool:
    if not tensor.is_cuda or tensor.layout != torch.strided or tensor.dtype != bad.indices.dtype:
        return False
    if type(tensor) is not torch.Tensor or not tensor.numel():
        return False
    storage = tensor.untyped_storage()
    if storage.data_ptr() <= bad.indices.data_ptr() < storage.data_ptr() + storage.nbytes():
        return True
    # Models shift and flatten their labels, which copies them.
    return bad.noun == "target" and bool((tensor == bad.value).any())
