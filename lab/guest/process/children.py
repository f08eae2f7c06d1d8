"""Keeps the guest attached to a child that is started with variables of its own, in which it would go unchecked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..imports import after_import
from ..protocol.settings import SETTINGS_VARIABLE
from ..reporting.frames import GUEST_FOLDER
from ..settings import SETTINGS
from ..wrapping import wrap


def keep_attached() -> None:
    own = (GUEST_FOLDER, SETTINGS.output, *([SETTINGS.overlay["folder"]] if SETTINGS.overlay else ()))
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(":") if folder.startswith(own)]

    def with_the_guest(given: Mapping[Any, Any]) -> dict[Any, Any]:
        variables = {os.fsdecode(name): value for name, value in given.items()}
        theirs = [each for each in os.fsdecode(variables.get("PYTHONPATH", "")).split(":") if each]
        path = theirs if set(folders) <= set(theirs) else [*folders, *theirs]
        return {SETTINGS_VARIABLE: SETTINGS.as_text(), **variables, "PYTHONPATH": ":".join(path)}

    def start(popen: Callable[..., None], /, *args: Any, **options: Any) -> None:
        inherits_the_guest = set(folders) <= set(os.environ.get("PYTHONPATH", "").split(":"))
        if options.get("env") is not None or not inherits_the_guest:
            options["env"] = with_the_guest(os.environ if options.get("env") is None else options["env"])
        popen(*args, **options)

    def become(execve: Callable[..., None], path: Any, argv: Any, env: Any) -> None:
        execve(path, argv, with_the_guest(env))

    after_import("subprocess", lambda subprocess: wrap(subprocess.Popen, "__init__", start))
    wrap(os, "execve", become)
