"""Finds the package that made a kernel's bad argument, by following that tensor up the stack.

It looks only at the identity and the dtype of tensors, so it also works after a fault on a real card.
"""

from __future__ import annotations

import inspect
import sys
from collections import UserDict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ..protocol import OWN_CODE
from .frames import GUEST_FOLDER, installed_package, is_users_file, is_users_frame, package_of

_FRAMEWORKS = ("torch", "triton")
_MOST_ITEMS_SEARCHED = 100
# Enough for a tensor in a batch, in a list of batches.
_DEEPEST_NESTING = 2


def maker_of_argument(stack: Iterable[FrameType], name: str | None = None) -> str | None:
    """`stack` begins at the kernel. Without the `name` of a bad argument, the integer tensors are the suspects.

    The maker is the outermost frame that holds the tensor, since those below it only pass it on.
    """
    frames = [frame for frame in stack if _owner_of(frame) not in (None, *_FRAMEWORKS)]
    receiver = _owner_of(frames[0]) if frames else None
    inside = next((place for place, frame in enumerate(frames) if _owner_of(frame) != receiver), len(frames))
    given = list(_tensors_in(_arguments(frames[inside - 1]))) if frames else []
    named = (value for frame in frames[:inside] if _is_tensor(value := frame.f_locals.get(name or "")))
    suspect = next(named if name else filter(_is_index, given), None)
    # A caller that computes an argument in the call itself has no variable for it.
    caller = frames[inside : inside + 1] if any(each is suspect for each in given) else []
    for frame in reversed(frames):
        if frame in caller or any(held is suspect for held in _tensors_in(frame.f_locals.values())):
            return _owner_of_object(frame.f_locals.get("self")) or _owner_of(frame)
    return None


def _owner_of(frame: FrameType) -> str | None:
    if frame.f_code.co_filename.startswith(GUEST_FOLDER):
        return None
    return OWN_CODE if is_users_frame(frame) else package_of(frame)


def _owner_of_object(thing: object) -> str | None:
    """A trainer's batches come from the package that extends it, though the loop that fetches them is inherited."""
    file = getattr(sys.modules.get(type(thing).__module__), "__file__", None)
    package = installed_package(file) if file and not is_users_file(file) else None
    return None if package in _FRAMEWORKS else package


def _arguments(frame: FrameType) -> list[object]:
    found = inspect.getargvalues(frame)
    return [found.locals.get(name) for name in (*found.args, found.varargs, found.keywords) if name]


def _tensors_in(values: Iterable[object], depth: int = _DEEPEST_NESTING) -> Iterator[Any]:
    for value in list(values):
        # Only plain containers are opened, since a lazy object may do anything when it is asked.
        items: Any = vars(value).get("data") if issubclass(type(value), UserDict) else value
        if _is_tensor(value):
            yield value
        elif depth and issubclass(type(items), (dict, list, tuple)) and len(items) <= _MOST_ITEMS_SEARCHED:
            yield from _tensors_in(dict.values(items) if isinstance(items, dict) else items, depth - 1)


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_index(tensor: Any) -> bool:
    return str(tensor.dtype) in ("torch.int32", "torch.int64")
