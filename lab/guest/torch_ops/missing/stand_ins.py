"""Answers the script with an ordinary number where it asks for a value that was not computed, and reports each place.

Every missing float reads as the same number. A comparison, and whatever follows only from comparisons, is worked out
for that number, so that a loss is finite and no gradient overflows.
"""

from __future__ import annotations

import dis
import linecache
import math
import os
import re
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

import torch

from ...device.host import CPU, quick_alias, tensors_in
from ...device.tensors import has_values, known_allocation_of
from ...protocol import StackFrame, StandInRead, WorkNotDone
from ...protocol.settings import HOW_TO_GET_VALUES
from ...reporting import send_once_per_test
from ...reporting.frames import GUEST_FOLDER, STANDARD_LIBRARY, is_users_frame, package_of
from ...settings import SETTINGS
from .. import traits
from ..computing import compute
from ..schemas import Call, Schema

_ASKS_IF_FINITE = re.compile(r"is_?(nan|inf|finite)|\bfound_inf")
_BRANCH = re.compile(r"(if|elif|while)\b")
_ASSIGNS = re.compile(r"([\w.]+(?:, *[\w.]+)*) *[-+*/]?=[^=]")
_ONLY_PRINTS = re.compile(r"(print|\w+\.(info|debug))\(")
_COMPARES = re.compile(r"\b(all|is|assert_?\w*)close\(|\b(array_|assert_?\w*)?equal\w*\(", re.IGNORECASE)


def stand_in_for(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor of the same shape, which holds one number."""
    allocation = known_allocation_of(tensor)
    number = SETTINGS.stand_in if allocation is None or allocation.stand_in is None else allocation.stand_in
    return torch.as_tensor(number, dtype=torch.float64, device=CPU).to(tensor.dtype).expand(tensor.shape)


def read(tensor: torch.Tensor) -> torch.Tensor:
    report_read()
    return stand_in_for(tensor)


def report_read() -> None:
    reader = caller()
    line = reader.source or ""
    use: Any = "print" if _ONLY_PRINTS.match(line) else "finite" if _ASKS_IF_FINITE.search(line) else "any"
    send_once_per_test(StandInRead(reader, use, reader.package is None and _is_branched_on(line, _callers_frame())))
    if users := next(filter(is_users_frame, _frames()), None):
        own = _described(users)
        if _COMPARES.search(own.source or "") or (own == reader and use == "any" and "assert" in line):
            place = f"{os.path.basename(own.file)}:{own.line}"
            send_once_per_test(WorkNotDone(f"{place} checks values that were not computed; {HOW_TO_GET_VALUES}"))


def _is_branched_on(line: str, frame: FrameType) -> bool:
    if not (assigned := _ASSIGNS.match(line)):
        return bool(_BRANCH.match(line))
    names = "|".join(map(re.escape, re.findall(r"[\w.]+", assigned[1])))
    numbers = {number for _, number in dis.findlinestarts(frame.f_code) if number}
    lines = (linecache.getline(frame.f_code.co_filename, number).strip() for number in numbers)
    tests = (each.partition(":")[0] for each in lines if _BRANCH.match(each) and not _ASKS_IF_FINITE.search(each))
    return any(re.search(rf"\b({names})\b", each) for each in tests)


def caller() -> StackFrame:
    return _described(_callers_frame())


def _callers_frame() -> FrameType:
    """The innermost line that is not torch's, numpy's or Python's own."""
    frames = _frames() or [sys._getframe()]
    return next((each for each in frames if not _only_passes_on(each)), frames[0])


def _frames() -> list[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(GUEST_FOLDER)]


def _only_passes_on(frame: FrameType) -> bool:
    package = package_of(frame)
    return package in ("torch", "numpy") or (package is None and frame.f_code.co_filename.startswith(STANDARD_LIBRARY))


def _described(frame: FrameType) -> StackFrame:
    code = frame.f_code
    source = linecache.getline(code.co_filename, frame.f_lineno).strip()
    return StackFrame(code.co_filename, frame.f_lineno, code.co_name, package_of(frame), source)


def of_the_outputs(schema: Schema, call: Call, outputs: list[torch.Tensor]) -> list[float | None]:
    """The stand-in of each written argument and then of each result. None is the ordinary one."""
    missing = [allocation for each in schema.read(call) if (allocation := known_allocation_of(each))]
    missing = [allocation for allocation in missing if not allocation.has_values]
    follows_comparisons = bool(missing) and all(each.stand_in is not None for each in missing)
    flags = tensors_in([schema.named(call).get(name) for name in traits.FLAG_ARGUMENTS])
    is_wanted = [
        follows_comparisons or not each.is_floating_point() or any(each is flag for flag in flags) for each in outputs
    ]
    if any(is_wanted) and not schema.is_random:
        # Many operators refuse single elements, and their results get the ordinary number.
        with suppress(Exception):
            first = call.map_tensors(_first_element)
            first = first if schema.takes_numbers_as_tensors else schema.with_numbers_as_tensors(first)
            numbers = [_number_in(each) for each in schema.outputs(first, compute(schema, first, is_accepted=False))]
            if len(numbers) == len(outputs):
                return [number if wanted else None for number, wanted in zip(numbers, is_wanted)]
    return [None] * len(outputs)


def _first_element(tensor: torch.Tensor) -> torch.Tensor:
    values = quick_alias(tensor) if has_values(tensor) else stand_in_for(tensor)
    return values[(slice(1),) * tensor.dim()].clone()


def _number_in(tensor: torch.Tensor) -> Any:
    number = float(tensor.flatten()[0])
    return number if math.isfinite(number) else None
