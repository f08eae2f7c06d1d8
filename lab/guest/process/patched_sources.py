"""Applies a patch to the user's own CUDA C++, in a copy that takes the place of their files wherever those are built."""

from __future__ import annotations

import builtins
import inspect
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..imports import after_import
from ..protocol import PATCHED_FOLDER, SourcePatched
from ..protocol.patches import file_within, is_compiled, patched_text
from ..reporting import OUTPUT, send
from ..reporting.patched_copies import copy_in_place_of
from ..wrapping import wrap


def apply_to_own_file(edit: dict[str, Any], folders: list[str]) -> bool:
    """Returns whether one of the folders has the file."""
    for folder in map(Path, folders):
        if is_compiled(edit["new_path"] or "") and (file := file_within(folder, edit["old_path"] or "")):
            copy = Path(OUTPUT, PATCHED_FOLDER, *file.parts[1:])
            _link_sources(folder)
            text = patched_text(copy if copy.exists() else file, edit)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            copy.write_text(text, "utf-8", "surrogateescape")
            send(SourcePatched(edit["old_path"]))
            return True
    return False


def _link_sources(top: Path) -> None:
    """Each folder of the copy is a real one, so that `#include "../x.h"` stays within the copy."""
    for folder, below, names in os.walk(top):
        below[:] = [each for each in below if not each.startswith(".") and each != "site-packages"]
        below[:] = [each for each in below if not OUTPUT.startswith(os.path.join(folder, each, ""))]
        for name in filter(is_compiled, names):
            link = Path(OUTPUT, PATCHED_FOLDER, folder.lstrip("/"), name)
            link.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(link):
                link.symlink_to(os.path.join(folder, name))


def watch() -> None:
    if os.path.isdir(os.path.join(OUTPUT, PATCHED_FOLDER)):
        after_import("torch.utils.cpp_extension", lambda module: wrap(module, "load", _load))
        for module in (builtins, io):
            wrap(module, "open", _open)


def _load(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(load).bind(*args, **kwargs)
    for name in {"sources", "extra_include_paths"} & set(call.arguments):
        paths = call.arguments[name] or []
        call.arguments[name] = [copy_in_place_of(each) for each in ([paths] if isinstance(paths, str) else paths)]
    return load(*call.args, **call.kwargs)


def _open(open_file: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    """A script may read its source, and hand the text to `load_inline`."""
    is_source = isinstance(file, (str, Path)) and is_compiled(str(file)) and set(mode) <= set("rbt")
    return open_file(copy_in_place_of(file) if is_source else file, mode, *args, **kwargs)
