"""Says whose code a file or a frame is, and turns a live stack into the protocol's data."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from types import FrameType, ModuleType

from ..protocol import StackFrame

GUEST_FOLDER = os.path.dirname(os.path.dirname(__file__)) + "/"
STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?([^/.]+)")

Stack = Iterable[tuple[FrameType, int]]


def installed_package(file: str) -> str | None:
    """The import name of the package in site-packages that has this file. The lab itself is none, wherever it lies."""
    installed = _INSTALLED.match(file)
    return installed[1] if installed and not file.startswith(GUEST_FOLDER) else None


def package_of(frame: FrameType) -> str | None:
    """The import name of the package whose code this is. None for a script and for the standard library."""
    file = frame.f_code.co_filename
    if package := installed_package(file):
        return package
    if file.startswith((STANDARD_LIBRARY, GUEST_FOLDER, "<frozen")):
        return None
    # An editable install lies anywhere.
    return str(frame.f_globals.get("__package__") or "").partition(".")[0] or None


def frame_at(file: str, line: int, function: str) -> StackFrame:
    """For a line that Python does not run itself, such as a kernel's."""
    if installed := installed_package(file):
        return StackFrame(file, line, function, installed)
    return StackFrame(file, line, function, package_holding(file).partition(".")[0] or None)


def package_holding(file: str) -> str:
    """The dotted name of the package from which this file was imported, or an empty string."""
    modules = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    return str(next((module.get("__package__") for module in modules if module.get("__file__") == file), None) or "")


@cache
def is_users_file(file: str) -> bool:
    system = (STANDARD_LIBRARY, GUEST_FOLDER, "<frozen", os.path.join(sys.prefix, "bin", ""))
    return not (file.startswith(system) or _INSTALLED.match(file))


def is_users_frame(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename) and package_of(frame) is None


def is_importing_package(frame: FrameType) -> bool:
    is_module = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
    return is_module and package_of(frame) is not None


def frames_of(stack: Stack) -> list[StackFrame]:
    """Without the guest's own frames, and with a function's calls to itself shown once."""
    frames: list[StackFrame] = []
    for frame, line in stack:
        file = frame.f_code.co_filename
        described = StackFrame(file, line, frame.f_code.co_name, package_of(frame))
        if not file.startswith(GUEST_FOLDER) and frames[-1:] != [described]:
            frames.append(described)
    if frames and frames[-1].line:
        last = frames[-1]
        source = linecache.getline(last.file, last.line or 0).strip()
        frames[-1] = StackFrame(last.file, last.line, last.function, last.package, source)
    return frames


def nearest_place(own_callers: int = 0) -> tuple[str, int]:
    """The file and line of the innermost caller that is not the lab, torch, Triton or Python itself.

    A look at a frame is slow, so a caller on the operators' path says how many are known to be the lab's.
    """
    frame = sys._getframe(own_callers)
    while _only_passes_calls_on(frame.f_code.co_filename) and (caller := frame.f_back):
        frame = caller
    return frame.f_code.co_filename, frame.f_lineno


def short_place(place: tuple[str, int] | None = None) -> str:
    """As `file:line`. The default is the nearest place."""
    file, line = place or nearest_place()
    return f"{os.path.basename(file)}:{line}"


@cache
def _only_passes_calls_on(file: str) -> bool:
    package = installed_package(file)
    return package in ("torch", "triton") if package else file.startswith((GUEST_FOLDER, STANDARD_LIBRARY))


def current_frames() -> list[StackFrame]:
    return frames_of(reversed(list(traceback.walk_stack(sys._getframe()))))
