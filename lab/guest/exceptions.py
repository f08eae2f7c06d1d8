"""Turns a live exception or stack into the protocol's data."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from types import FrameType, ModuleType
from typing import Literal

from .gpu_checks import is_at_gpu_check
from .protocol import ExceptionInfo, StackFrame

# A message can hold a whole tensor or file. Its two ends are kept.
LONGEST_MESSAGE = 100_000

GUEST_FOLDER = os.path.dirname(__file__) + "/"
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?([^/.]+)")
_WRONG_CALL = re.compile(r"(\w+)[\w.]*\(\) (?:missing|takes|got)")

Stack = Iterable[tuple[FrameType, int]]


def installed_package(file: str) -> str | None:
    """The import name of the package in site-packages that has this file."""
    installed = _INSTALLED.match(file)
    return installed[1] if installed else None


def package_of(frame: FrameType) -> str | None:
    """The import name of the package whose code this is. None for a script and for the standard library."""
    file = frame.f_code.co_filename
    if package := installed_package(file):
        return package
    if file.startswith((_STANDARD_LIBRARY, GUEST_FOLDER, "<frozen")):
        return None
    # An editable install lies anywhere.
    return str(frame.f_globals.get("__package__") or "").partition(".")[0] or None


def frame_at(file: str, line: int, function: str) -> StackFrame:
    """For a line that Python does not run itself, such as a kernel's."""
    if installed := installed_package(file):
        return StackFrame(file, line, function, installed)
    modules = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    package = next((module.get("__package__") for module in modules if module.get("__file__") == file), None)
    return StackFrame(file, line, function, str(package or "").partition(".")[0] or None)


@cache
def is_users_file(file: str) -> bool:
    system = (_STANDARD_LIBRARY, GUEST_FOLDER, "<frozen", os.path.join(sys.prefix, "bin", ""))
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


def describe(error: BaseException) -> list[list[ExceptionInfo]]:
    """The exception's chain, and after it the chains of the exceptions that it groups."""
    chains, waiting = [], [error]
    for each in waiting:
        chains.append(_chain_of(each))
        if any(base.__name__ == "BaseExceptionGroup" for base in type(each).__mro__):
            waiting += each.exceptions  # type: ignore[attr-defined]
    return chains


def _chain_of(error: BaseException) -> list[ExceptionInfo]:
    chain: list[ExceptionInfo] = []
    seen = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        link: Literal["cause", "context"] | None = None
        earlier = None
        if current.__cause__ is not None:
            link, earlier = "cause", current.__cause__
        elif current.__context__ is not None and not current.__suppress_context__:
            link, earlier = "context", current.__context__
        chain.insert(0, _info_of(current, link))
        current = earlier
    return chain


def _info_of(error: BaseException, link: Literal["cause", "context"] | None) -> ExceptionInfo:
    stack = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(GUEST_FOLDER)
    ]
    filename = getattr(error, "filename", None) if isinstance(error, OSError) else None
    return ExceptionInfo(
        type=type(error).__name__,
        message=_message_of(error),
        frames=frames_of(stack),
        link=link,
        during_import=any(is_importing_package(frame) for frame, _ in stack),
        filename=os.fsdecode(filename) if isinstance(filename, (str, bytes, os.PathLike)) else None,
        is_typo=bool(stack) and _is_typo(error, stack[-1][0]),
        at_gpu_check=bool(stack) and is_at_gpu_check(stack[-1][0].f_code.co_filename, stack[-1][1]),
    )


def _message_of(error: BaseException) -> str:
    kind = type(error)
    name = (
        kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__qualname__}"
    )
    try:
        text = str(error)
    except Exception:
        text = "<exception str() failed>"
    notes = getattr(error, "__notes__", None)
    message = "\n".join([f"{name}: {text}" if text else name, *(map(str, notes) if isinstance(notes, list) else ())])
    if len(message) > LONGEST_MESSAGE:
        message = f"{message[: LONGEST_MESSAGE // 2]}\n[...]\n{message[-LONGEST_MESSAGE // 2 :]}"
    # A file name that is not UTF-8 holds surrogates, which JSON cannot carry.
    return message.strip().encode(errors="backslashreplace").decode()


def _is_typo(error: BaseException, frame: FrameType) -> bool:
    if not is_users_frame(frame):
        return False
    if isinstance(error, NameError):
        # After `from package import *`, an unknown name may be one that the package has dropped.
        return not any(
            re.match(r"\s*from \S+ import \*", line) for line in linecache.getlines(frame.f_code.co_filename)
        )
    if isinstance(error, SyntaxError):
        return is_users_file(error.filename or "") and (error.filename or "").endswith(".py")
    if isinstance(error, AttributeError):
        return _is_misspelt(error) or _is_not_a_packages(_owner_named_in(error, frame))
    if isinstance(error, TypeError) and (call := _WRONG_CALL.match(str(error))):
        return _is_not_a_packages(frame.f_globals.get(call[1]))
    return False


def _is_misspelt(error: AttributeError) -> bool:
    """Whether the name is one that the object has, but for two letters swapped, or one too many or too few inside it.

    Other near misses may be names that a package has dropped, such as numpy's `round_` and `NaN`.
    """
    name = getattr(error, "name", None) or ""
    try:
        known = set(dir(getattr(error, "obj", None)))
    except Exception:
        return False
    swapped = {name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)} - {name}
    is_near = known & (swapped | _without_an_inner_letter(name))
    return bool(is_near) or any(name in _without_an_inner_letter(other) for other in known)


def _without_an_inner_letter(name: str) -> set[str]:
    inner = [at for at in range(1, len(name) - 1) if name[at - 1 : at + 2].isalpha() and name[at].islower()]
    return {name[:at] + name[at + 1 :] for at in inner if len(name) > 5}


def _owner_named_in(error: AttributeError, frame: FrameType) -> object:
    """The module or class that lacks the attribute."""
    named = re.match(r"module '([\w.]+)' has no|'(\w+)' object has no", str(error))
    if named is None:
        return None
    return sys.modules.get(named[1]) if named[1] else frame.f_globals.get(named[2])


def _is_not_a_packages(thing: object) -> bool:
    """Whether a module is the user's or Python's own, or a function or class with all its bases is the user's."""
    if isinstance(thing, ModuleType):
        file = getattr(thing, "__file__", None)
        if file is None:
            return thing.__name__ in sys.builtin_module_names
        return not _INSTALLED.match(file) and (file.startswith(_STANDARD_LIBRARY) or not thing.__package__)
    parts = thing.__mro__[:-1] if isinstance(thing, type) else [thing]
    return all(getattr(part, "__module__", None) == "__main__" for part in parts)
