"""Runs the script as `__main__`, and reports what it ran with and whether it reached its end."""

from __future__ import annotations

import builtins
import os
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType

from .. import events
from . import inventory
from .attach import attach, wait_for_the_gpu
from .shadows import name_guarded_modules
from .suites import report_uncalled_tests


def report_start() -> None:
    attach()
    events.emit("start", python=".".join(map(str, sys.version_info[:3])), **inventory.installed_packages())
    name_guarded_modules(os.environ.get("LAB_CHANGED", "").split())


def run_script(script: str, last_preparation: Callable[[], None] = inventory.report_slow_imports) -> None:
    report_start()
    pid = os.getpid()
    code = _compile(script)
    report_uncalled_tests(script)
    inventory.report_local_reads(script)
    namespace = _become_main(script)
    last_preparation()
    try:
        _run_to_end(code, namespace)
    except SystemExit as stop:
        # A forked child leaves through here too, and its parent judges its exit code.
        if os.getpid() == pid:
            events.emit_exception(stop, decisive=True)
        raise
    except BaseException as error:
        events.emit_exception(error, decisive=True)
        sys.__excepthook__(type(error), error, error.__traceback__)
        sys.exit(1)
    else:
        if os.getpid() == pid:
            events.emit("end")
    finally:
        events.emit("used", local_modules=inventory.modules_beside(script), cuda=inventory.has_started_cuda())


def _compile(script: str) -> CodeType:
    with open(script, "rb") as source:
        try:
            return compile(source.read(), script, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            events.emit("unfollowed", reason=f"the script does not compile: {error}")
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
                events.emit("unfollowed", reason=f"importing {frame.f_globals.get('__name__')} ended the script")
    wait_for_the_gpu()
