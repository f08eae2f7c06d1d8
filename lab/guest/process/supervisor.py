"""Runs one command to its end. Every backend starts the script through this, so they all behave alike.

It keeps the logs within bounds, enforces the timeout, leaves no process behind, and sends the run's last event.
When its standard input closes, the lab is gone, and it kills the command.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..protocol import STACK_HEADING, STACKS_FILE, STDERR_FILE, STDOUT_FILE, TARGET_FILE, Ended
from ..protocol.settings import SETTINGS_VARIABLE, Settings
from ..reporting import OUTPUT, send
from .compiling import CompileClock, time_allowed
from .leftovers import remove_leftovers
from .relaunching import Relaunches
from .serving import Servers
from .tree import descendants, kill_all, send_signal, treats_signal

# This much is kept of each end of each stream, so that both compress to the size of an issue's attachment.
KEPT_BYTES = 8 * 1024 * 1024
POLL_SECONDS = 0.02
# Looking for compilers reads all of /proc, so it is done less often.
COMPILE_POLL_SECONDS = 0.25
# Time for one process to write its stacks before the next is asked, so that they do not interleave.
DUMP_SECONDS = 0.1
MOST_DUMPS = 512
# Time for a command's background jobs to end after it, as a `tee` or a server that was told to stop does.
GRACE_SECONDS = 3
PR_SET_CHILD_SUBREAPER = 36
# Of the middle of a long log, the first lines that name a CUDA error are kept too.
_CUDA_ERROR = re.compile(rb"CUDA error|Triton Error|cudaError|CUDA_ERROR")
MOST_RESCUED_LINES = 100


class BoundedLog:
    """A log file that keeps the start and the end of a stream."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._room = KEPT_BYTES
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._dropped = 0
        self._rescued: list[bytes] = []

    def write(self, chunk: bytes) -> None:
        head, rest = chunk[: self._room], chunk[self._room :]
        if head:
            self._file.write(head)
            self._room -= len(head)
        if rest:
            self._tail.append(rest)
            self._tail_size += len(rest)
            while self._tail_size - len(self._tail[0]) >= KEPT_BYTES:
                self._drop(self._tail.popleft())

    def _drop(self, chunk: bytes) -> None:
        self._tail_size -= len(chunk)
        self._dropped += len(chunk)
        if len(self._rescued) < MOST_RESCUED_LINES and (b"rror" in chunk or b"CUDA_" in chunk):
            self._rescued += [line[:1000] + b"\n" for line in chunk.splitlines() if _CUDA_ERROR.search(line)]

    def close(self) -> None:
        with self._file:
            if self._dropped:
                self._file.write(f"\n[lab: {self._dropped:,} bytes left out here]\n".encode())
                self._file.write(b"".join(self._rescued[:MOST_RESCUED_LINES]))
            self._file.write(b"".join(self._tail))


def background_jobs(root: int | None = None) -> list[str]:
    """The names of the living programs that a command's shell started. Those that a Python started are helpers."""
    names = []
    for pid in descendants(root):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            variables = file.read()
            # They are empty for a moment while a program starts.
            if not variables or _is_started_by_the_shell(variables):
                with open(f"/proc/{pid}/comm", errors="replace") as name:
                    names.append(name.read().strip())
    return names


def _is_started_by_the_shell(variables: bytes) -> bool:
    prefix = f"{SETTINGS_VARIABLE}=".encode()
    text = next((each.removeprefix(prefix) for each in variables.split(b"\0") if each.startswith(prefix)), None)
    settings = Settings.from_text(text.decode()) if text else Settings()
    return settings.is_command and settings.parent_rank is None


def dump_stacks() -> None:
    with open(os.path.join(OUTPUT, STACKS_FILE), "ab", buffering=0) as stacks:
        for pid in [each for each in descendants() if treats_signal(each, signal.SIGWINCH, "SigCgt")][:MOST_DUMPS]:
            stacks.write(STACK_HEADING.format(pid=pid).encode())
            send_signal(pid, signal.SIGWINCH)
            time.sleep(DUMP_SECONDS)


def reap() -> dict[int, int]:
    """The exit codes of the children that have ended, adopted ones included."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def copy_output(logs: dict[int, BoundedLog], timeout: float) -> bool:
    """Move one chunk of each stream that has one into its log; False when none had."""
    ready = select.select([sys.stdin.fileno(), *logs], [], [], timeout)[0]
    for stream in ready:
        chunk = os.read(stream, 1 << 16)
        if stream not in logs:
            if not chunk:
                sys.exit("the lab is gone")
        elif chunk:
            logs[stream].write(chunk)
        else:
            del logs[stream]
    return bool(ready)


def adopt_orphans() -> None:
    """Children that start their own session, as torchrun's do, then stay under this process."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


Child = tuple[int, int, int]
"""A process's id, and the descriptors from which its output and its errors are read."""


def supervise(timeout: float, child: Child, started: float, start_again: Callable[[], Child] | None = None) -> None:
    logs = [BoundedLog(os.path.join(OUTPUT, name)) for name in (STDOUT_FILE, STDERR_FILE)]
    compiling = CompileClock(COMPILE_POLL_SECONDS)
    end, relaunches = _follow(child, logs, started, timeout, compiling), Relaunches()
    while end.code is not None and start_again and relaunches.prepare_next():
        again = _follow(start_again(), logs, started, timeout, compiling)
        # A test that is run again alone is expected to fail.
        code = end.code if relaunches.alone and again.code is not None else again.code
        end = replace(again, code=code, left_running=end.left_running + again.left_running)
    for log in logs:
        log.close()
    send(end)


def _follow(child: Child, logs: list[BoundedLog], started: float, timeout: float, compiling: CompileClock) -> Ended:
    """Wait for one launch to end, and kill whatever it leaves."""
    pid, streams = child[0], dict(zip(child[1:], logs))
    code, servers = None, Servers()
    background: list[str] = []
    left_running: list[int] = []
    try:
        while code is None and time.monotonic() - started < time_allowed(timeout, compiling.seconds):
            copy_output(streams, POLL_SECONDS)
            compiling.look(descendants)
            code = reap().get(pid)
            sanitizer = _sanitizer_whose_target_has_ended() if code is None else None
            servers.look(may_ask=code is None)
            if sanitizer:
                # It would wait for every helper that the script has left, and write no summary until then.
                _wait_a_little(partial(descendants, sanitizer), streams)
                background, left_running = background_jobs(sanitizer), descendants(sanitizer)
                kill_all(partial(descendants, sanitizer))
        seconds = time.monotonic() - started
        if code is None:
            dump_stacks()
        if code == 0:
            _wait_a_little(background_jobs, streams)
            background += background_jobs()
        left_running += descendants() + servers.helpers_killed
    finally:
        kill_all(descendants)
        reap()
        remove_leftovers(time.time() - (time.monotonic() - started))
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(OUTPUT, TARGET_FILE))
    while streams and copy_output(streams, 0):
        pass
    for descriptor in child[1:]:
        os.close(descriptor)
    return Ended(code, round(seconds, 3), background, left_running, round(compiling.seconds, 3))


def _wait_a_little(remaining: Callable[[], Sequence[object]], streams: dict[int, BoundedLog]) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    while remaining() and time.monotonic() < deadline:
        copy_output(streams, POLL_SECONDS)


def _sanitizer_whose_target_has_ended() -> int | None:
    """It is named once for each launch."""
    path = os.path.join(OUTPUT, TARGET_FILE)
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        # The script's process, and the sanitizer's that adopts its orphans.
        target, sanitizer = map(int, file.read().split())
        if not os.path.exists(f"/proc/{target}"):
            os.unlink(path)
            return sanitizer if sanitizer in descendants() else None
    return None


def _start(command: tuple[str, ...], started: list[subprocess.Popen[bytes]]) -> Child:
    (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=stdout_end, stderr=stderr_end, start_new_session=True
    )
    # A Popen that is dropped would collect the exit code itself.
    started.append(child)
    os.close(stdout_end)
    os.close(stderr_end)
    return child.pid, stdout, stderr


def main(timeout: str, *command: str) -> None:
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    started, start = time.monotonic(), partial(_start, command, [])
    supervise(float(timeout), start(), started, start)
