"""Recognises echoes: secondary errors that only follow from a failure elsewhere, in runs and in pasted reports."""

import re

from lab.failures.failure import Failure

_CHILD_FAILED = (
    r"^[\w.]*(?:ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError|ExceptionGroup"
    r"|Engine(?:Dead|Generate)Error|MQClientClosedError|Actor(?:Died|Unavailable)Error|Ray(?:Task|Actor)Error"
    r"|WorkerCrashedError|SignalException|SystemExit|BrokenProcessPool)\b"
    r"|remote process exited|[Ss]ee root cause above|Engine (?:core initialization|process) failed|[Ss]ee stack trace"
    r"|Worker(?:Proc)? (?:initialization )?failed|DataLoader worker .* (?:exited unexpectedly|is killed by signal)"
    r"|Caught \w+ in (?:DataLoader worker|replica)|Background loop has errored"
)
_PEER_LOST_OR_GAVE_UP = (
    r"^[\w.]*(?:KeyboardInterrupt|CancelledError|BrokenPipeError|EOFError|ConnectionResetError|DistNetworkError)\b"
    r"|Connection (?:reset|closed) by peer|NCCL communicator was aborted"
)
ECHO = re.compile(f"{_CHILD_FAILED}|{_PEER_LOST_OR_GAVE_UP}")


def is_echo(failure: Failure) -> bool:
    return is_bare_exit(failure) or _says(ECHO.pattern, failure)


def passes_on_a_childs_failure(failure: Failure) -> bool:
    return is_bare_exit(failure) or _says(_CHILD_FAILED, failure)


def is_bare_exit(failure: Failure) -> bool:
    """Whether all that is known is that a process ended badly. An abort has no exception either, but it has a stack."""
    is_exit = failure.exception == "SystemExit" or (failure.exception is None and not failure.frames)
    return failure.kind == "exception" and is_exit and not failure.found_by


def _says(pattern: str, failure: Failure) -> bool:
    return failure.kind == "exception" and re.search(pattern, failure.message.partition("\n")[0]) is not None
