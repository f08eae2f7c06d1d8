"""Runs the script as `__main__`, and reports what it ran with and whether it reached its end."""

from __future__ import annotations

import builtins
import os
import sys
import time
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType

from ..protocol import TARGET_FILE, ReachedEnd, Started, Unsupported, Used
from ..reporting import OUTPUT, send, send_exception
from ..settings import SETTINGS, hand_down
from . import files, inventory, slow_imports
from .attach import attach
from .gpus import wait_for_the_gpu
from .shadows import name_guarded_modules
from .suites import report_uncalled_tests


def report_start() -> None:
    attach()
    if SETTINGS.is_sanitized:
        with open(os.path.join(OUTPUT, TARGET_FILE), "w") as file:
            file.write(f"{os.getpid()} {os.getppid()}\n")
    send(Started(".".join(map(str, sys.version_info[:3])), *inventory.installed_packages()))
    name_guarded_modules(SETTINGS.changed_packages)


def run_script(script: str, last_preparation: Callable[[], None] = slow_imports.watch) -> None:
    report_start()
    pid = os.getpid()
    code = _compile(script)
    report_uncalled_tests(script)
    hand_down(script=script, started=time.time())
    files.watch(script)
    namespace = _become_main(script)
    last_preparation()
    try:
        _run_to_end(code, namespace)
    except SystemExit as stop:
        # A forked child leaves through here too, and its parent judges its exit code.
        if os.getpid() == pid:
            send_exception(stop, "fatal")
        raise
    except BaseException as error:
        send_exception(error, "fatal")
        _print_without_the_guest(error)
        sys.exit(1)
    else:
        if os.getpid() == pid:
            send(ReachedEnd())
    finally:
        send(Used(inventory.modules_beside(script)))


def _print_without_the_guest(error: BaseException) -> None:
    """As Python would, had it run the script itself."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename == __file__:
        trace = trace.tb_next
    sys.__excepthook__(type(error), error.with_traceback(trace), trace)


def _compile(script: str) -> CodeType:
    with open(script, "rb") as source:
        try:
            return compile(source.read(), script, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            send(Unsupported(f"the script does not compile: {error}"))
            sys.exit(0)


def _become_main(script: str) -> dict[str, object]:
    main = ModuleType("__main__")
    vars(main).update(__file__=script, __builtins__=builtins, __loader__=SourceFileLoader("__main__", script))
    sys.modules["_lab_entry"], sys.modules["__main__"] = sys.modules["__main__"], main
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    enter_folder_of(script)
    return vars(main)


def enter_folder_of(script: str) -> None:
    sys.argv = [script]
    # Last, not first as Python has it: a folder beside the script must not hide the package under test.
    if os.path.dirname(script) not in sys.path:
        sys.path.append(os.path.dirname(script))


def _run_to_end(code: CodeType, namespace: dict[str, object]) -> None:
    try:
        exec(code, namespace)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
        for frame, _ in traceback.walk_tb(stop.__traceback__):
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
                send(Unsupported(f"importing {frame.f_globals.get('__name__')} ended the script"))
    wait_for_the_gpu()
