"""Reports the exceptions that leave no trace in the exit code: those of threads, workers, futures, tasks and pools."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType, TracebackType
from typing import Any
from weakref import WeakKeyDictionary

from ..imports import after_import
from ..protocol import Collected, WorkNotDone
from ..reporting import send, send_exception, send_once
from ..reporting.frames import is_users_file
from ..settings import SETTINGS
from ..wrapping import before, wrap

# For each future or pool result, the numbers of the exceptions that it holds and nobody has asked for.
_stored: WeakKeyDictionary[object, list[int]] = WeakKeyDictionary()


def watch() -> None:
    _watch_hooks()
    wrap(traceback.TracebackException, "__init__", _report_printed)
    before(warnings, "_warn_unawaited_coroutine", _report_unawaited)
    after_import("multiprocessing.process", lambda module: before(module.BaseProcess, "_bootstrap", _watch_worker))
    after_import("multiprocessing.pool", _watch_pools)
    after_import("concurrent.futures._base", _watch_futures)
    after_import("asyncio.base_events", _watch_tasks)
    if SETTINGS.is_command:
        before(sys, "exit", _report_exit)
        before(os, "_exit", lambda status: _report_exit(status if sys.exc_info()[1] else None))


def _watch_hooks() -> None:
    def in_process(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        send_exception(error, "uncaught")

    def in_thread(args: threading.ExceptHookArgs) -> None:
        if args.exc_value is not None and not isinstance(args.exc_value, SystemExit):
            send_exception(args.exc_value, "fatal")

    def in_exit_handler(args: sys.UnraisableHookArgs) -> None:
        if "atexit" in (args.err_msg or "") and isinstance(args.exc_value, Exception):
            send_exception(args.exc_value, "fatal")

    before(sys, "excepthook", in_process)
    before(threading, "excepthook", in_thread)
    before(sys, "unraisablehook", in_exit_handler)


def _report_exit(code: object = None, /) -> None:
    """No hook sees the SystemExit that ends a process, so it is reported where it is raised."""
    if code not in (None, 0):
        trace = None
        for frame, line in traceback.walk_stack(sys._getframe()):
            trace = TracebackType(trace, frame, frame.f_lasti, line)
        stop = SystemExit(code).with_traceback(trace)
        stop.__context__ = sys.exc_info()[1]
        send_exception(stop, "exit")


def _report_printed(format_it: Callable[..., None], self: object, /, *args: Any, **kwargs: Any) -> None:
    """A CUDA error that is caught and logged has still happened. The lab decides whether it is one that matters."""
    error = args[1] if len(args) > 1 else kwargs.get("exc_value")
    is_part_of_a_chain = kwargs.get("_seen") is not None
    if isinstance(error, RuntimeError) and not is_part_of_a_chain and "cuda" in repr(error.args).lower():
        send_exception(error, "printed")
    format_it(self, *args, **kwargs)


def _report_unawaited(coroutine: Any) -> None:
    if is_users_file(coroutine.cr_code.co_filename):
        send_once(WorkNotDone(f"the coroutine {coroutine.__qualname__} was never awaited, so it did not run"))


def _watch_worker(process: Any, *args: object, **kwargs: object) -> None:
    """multiprocessing prints a worker's exception itself, and the parent need never look at the exit code."""

    def run_and_report(run: Callable[[], None]) -> None:
        try:
            run()
        except Exception as error:
            send_exception(error, "fatal")
            raise

    wrap(process, "run", run_and_report)


def _store(holder: object, error: object) -> None:
    if isinstance(error, Exception) and (number := send_exception(error, "stored")):
        _stored.setdefault(holder, []).append(number)


def _collect(ask: Callable[..., Any], holder: object, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return ask(holder, *args, **kwargs)
    finally:
        for number in _stored.pop(holder, ()):
            send(Collected(number))


def _watch_futures(module: ModuleType) -> None:
    before(module.Future, "set_exception", lambda future, exception: _store(future, exception))
    for name in ("result", "exception"):
        wrap(module.Future, name, _collect)
    # `Executor.map` cancels its other futures when the script stops reading, as it does at the first exception.
    wrap(module.Future, "cancel", _collect)


def _watch_pools(module: ModuleType) -> None:
    def store(holder: Any, index: int, outcome: tuple[bool, object]) -> None:
        succeeded, value = outcome
        if not succeeded and getattr(holder, "_error_callback", None) is None:
            _store(holder, value)

    def report_unfinished(pool: Any) -> None:
        waiting = [result for result in list(pool._cache.values()) if type(result) is module.ApplyResult]
        if waiting and is_users_file(sys._getframe(3).f_back.f_code.co_filename):  # type: ignore[union-attr]
            send_once(WorkNotDone("a multiprocessing pool was ended before its tasks were done"))

    for holder in (module.ApplyResult, module.MapResult, module.IMapIterator, module.IMapUnorderedIterator):
        before(holder, "_set", store)
    wrap(module.ApplyResult, "get", _collect)
    for name in ("next", "__next__"):
        wrap(module.IMapIterator, name, _collect_raised)
    before(module.Pool, "__exit__", lambda pool, *exception: report_unfinished(pool))


def _collect_raised(take: Callable[..., Any], iterator: object, /, *args: Any, **kwargs: Any) -> Any:
    """An iterator gives its results one by one. Once it has raised an exception, the script knows of the trouble."""
    try:
        return take(iterator, *args, **kwargs)
    except StopIteration:
        raise
    except Exception:
        _collect(lambda _: None, iterator)
        raise


def _watch_tasks(module: ModuleType) -> None:
    def report(loop: object, context: dict[str, Any]) -> None:
        is_lost = "never retrieved" in context.get("message", "") or "handle" in context
        if is_lost and isinstance(context.get("exception"), Exception):
            send_exception(context["exception"], "fatal")

    before(module.BaseEventLoop, "call_exception_handler", report)
    before(module.BaseEventLoop, "__init__", lambda loop: _look_for_tasks_at_exit(module.futures.Future))


@cache
def _look_for_tasks_at_exit(future_class: type) -> None:
    """asyncio logs a failed task only when it is freed, which for a global one is too late to report."""

    def report_lost_exceptions() -> None:
        for future in gc.get_objects():
            if issubclass(type(future), future_class) and future._log_traceback:
                send_exception(future._exception, "fatal")

    atexit.register(report_lost_exceptions)
